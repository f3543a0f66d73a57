"""Each robot's joints from day to day, and which of them really change."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Literal, NamedTuple

import numpy as np

from g1_flight_recorder.analysis.summary.entries import Entry
from g1_flight_recorder.analysis.summary.trends import FALSE_ALARM_CHANCE, Array, Trend, fit_trend, holm

Verdict = Literal["worse", "better", "steady", "unclear", "too_few_days"]
# A computer without a clock battery starts in 1970.
EARLIEST_DAY = (date(2020, 1, 1) - date(1970, 1, 1)).days


class Measure(NamedTuple):
    """Something that is followed from day to day.

    Attributes:
        scale: Turns a value into `unit`.
        bad: 1 if more is worse, and -1 if less is.
        least_change: A smaller change is not reported, however sure it is.
        by_gait: The gait moves its estimate, so only days under the same policy are compared.
        beyond_the_rest: A joint is judged by how it differs from the robot's other joints.
    """

    key: str
    title: str
    unit: str
    scale: float
    digits: int
    bad: int
    least_change: float
    by_gait: bool = False
    beyond_the_rest: bool = False

    def text(self, value: float) -> str:
        """A value with its unit."""
        return f"{round(value * self.scale, self.digits) + 0.0:.{self.digits}f} {self.unit}"


OF_A_JOINT = (
    Measure("torque_share", "torque delivered", "%", 100, 0, -1, 0.05),
    Measure("output_share", "torque that reaches the link", "%", 100, 0, -1, 0.15, by_gait=True),
    Measure("delay_s", "delay", "ms", 1000, 1, 1, 0.003, beyond_the_rest=True),
    Measure("friction_nm", "friction", "N m", 1, 1, 1, 0.8, by_gait=True),
    Measure("temperature_c", "temperature at equal load", "°C", 1, 0, 1, 5.0, beyond_the_rest=True),
)
OF_THE_ROBOT = (
    Measure("actuator_delay_s", "delay from command to torque", "ms", 1000, 1, 1, 0.003),
    Measure("sensor_age_s", "age of the policy's readings", "ms", 1000, 1, 1, 0.003, by_gait=True),
)


@dataclass(eq=False)
class Series:
    """One measure of one joint, or of the whole robot if `joint` is None.

    Attributes:
        days: Since 1970, in UTC. `values` has the median of each.
        latest: The median over the bundles of the last three days.
        loads_nm: For a temperature, each day's load.
        chance: That noise alone shows such a change in any of the summary's series.
    """

    robot: str
    joint: str | None
    measure: Measure
    days: Array
    values: Array
    latest: float
    loads_nm: Array | None
    trend: Trend | None
    chance: float | None = None
    verdict: Verdict = "too_few_days"

    def as_json(self) -> dict[str, Any]:
        """Plain values, as docs/summary.md lists them."""
        fitted = self.trend.fitted[[0, -1]].tolist() if self.trend else [None, None]
        changed = self.trend and self.verdict in ("worse", "better")
        return {
            "verdict": self.verdict,
            "first": fitted[0],
            "last": fitted[1],
            "since": day_text(self.trend.since) if self.trend and changed else None,
            "p": self.chance,
            "by_day": dict(zip(map(day_text, self.days), self.values.round(5).tolist(), strict=True)),
        }


def day_text(day: float) -> str:
    """Such as 2026-12-25."""
    return (date(1970, 1, 1) + timedelta(days=float(day))).isoformat()


def is_dated(entry: Entry) -> bool:
    """Whether the recording computer knew the date."""
    return entry.findings.moment_s >= EARLIEST_DAY * 86400


def all_series(entries: Sequence[Entry]) -> list[Series]:
    """By robot, joint and measure, each with its verdict. Robots in training are drawn afresh, so they have none."""
    by_robot: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.findings.origin != "embedded" and is_dated(entry):
            by_robot[entry.robot].append(entry)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # A median of no values is NaN, as it should be.
        found = [series for robot in sorted(by_robot) for series in _of_one_robot(robot, by_robot[robot])]
    fitted = [(series, series.trend) for series in found if series.trend]
    for (series, trend), chance in zip(fitted, holm([trend.chance for _, trend in fitted]), strict=True):
        series.chance, series.verdict = chance, _verdict(series.measure, trend, chance)
    return found


def _verdict(measure: Measure, trend: Trend, chance: float) -> Verdict:
    """Steady is said only where a change that matters would have shown."""
    large = (
        abs(trend.change) >= measure.least_change and trend.lasting * np.sign(trend.change) >= measure.least_change / 2
    )
    if large and chance < FALSE_ALARM_CHANCE:
        return "worse" if trend.change * measure.bad > 0 else "better"
    return (
        "steady"
        if max(abs(trend.change) + 2 * trend.error, abs(trend.lasting)) < 2 * measure.least_change
        else "unclear"
    )


def _of_one_robot(robot: str, entries: Sequence[Entry]) -> Iterator[Series]:
    found = [entry.findings for entry in entries]
    joints = list(
        dict.fromkeys(
            joint for each in found for key in ("load_nm", *each.by_joint) for joint in each.by_joint.get(key, ())
        )
    )
    days = np.array([each.moment_s // 86400 for each in found])
    policies = np.unique([each.policy.key if each.policy else "" for each in found], return_inverse=True)[1]

    def table(key: str) -> Array:
        return np.array([[each.by_joint.get(key, {}).get(joint, np.nan) for joint in joints] for each in found])

    for measure in OF_THE_ROBOT:
        values = np.array([[each.of_the_robot.get(measure.key, np.nan)] for each in found])
        yield from _series(robot, [None], measure, days, policies, values, None)
    of_joints: list[Series] = []
    for measure in OF_A_JOINT if joints else ():
        values = table(measure.key)
        if measure.beyond_the_rest:  # A warm room or a slow network moves every joint.
            common = np.nanmedian(values - np.nanmedian(values, axis=0), axis=1, keepdims=True)
            values = values - np.where(np.isfinite(values).sum(axis=1, keepdims=True) > 2, common, 0)
        loads_nm = table("load_nm") if measure.key == "temperature_c" else None
        of_joints += _series(robot, joints, measure, days, policies, values, loads_nm)
    yield from sorted(of_joints, key=lambda series: joints.index(series.joint or ""))


def _series(
    robot: str,
    joints: Sequence[str | None],
    measure: Measure,
    days: Array,
    policies: Any,
    values: Array,
    loads_nm: Array | None,
) -> Iterator[Series]:
    """`values` has a row for each bundle and a column for each joint."""
    each_day, groups = np.unique(days), policies * measure.by_gait
    medians = np.full((len(each_day), groups.max() + 1, len(joints)), np.nan)
    squares = np.zeros((len(each_day), len(joints)))
    for row, day in enumerate(each_day):
        for group in np.unique(groups[days == day]):
            medians[row, group] = np.nanmedian(values[(days == day) & (groups == group)], axis=0)
        if loads_nm is not None:
            squares[row] = np.nan_to_num(np.nanmedian(loads_nm[days == day] ** 2, axis=0))
    seen, daily = np.isfinite(medians), np.nanmean(medians, axis=1)
    for column, joint in enumerate(joints):
        if (rows := seen[:, :, column].any(axis=1)).any():
            shares = seen[rows, :, column] / seen[rows, :, column].sum(axis=1, keepdims=True)
            others = np.column_stack([shares, squares[rows, column]])
            trend = fit_trend(each_day[rows], daily[rows, column], others, measure.least_change / 30)
            loads = None if loads_nm is None else np.sqrt(squares[rows, column])
            latest = float(np.nanmedian(values[np.isin(days, each_day[rows][-3:]), column]))
            yield Series(robot, joint, measure, each_day[rows], daily[rows, column], latest, loads, trend)
