"""Checks how a tap's recorded observations were built, term by term, against a deployment and the recorded sensors."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from g1_flight_recorder.policy.base import PolicyError, Vector
from g1_flight_recorder.policy.changes import term_labels
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.deployments.description import resting_inputs
from g1_flight_recorder.policy.mistakes import Mistake
from g1_flight_recorder.policy.observation import ObservationBuilder, scaled_values
from g1_flight_recorder.policy.terms.registry import TermInputs
from g1_flight_recorder.replay.parity.policy_spans import Part
from g1_flight_recorder.replay.parity.tap_settings import wrong_settings
from g1_flight_recorder.replay.parity.ticks import Indices
from g1_flight_recorder.replay.parity.wire import hypotheses
from g1_flight_recorder.replay.parity.wire.first_guess import cycle_ticks
from g1_flight_recorder.replay.parity.wire.hypotheses import Hypothesis
from g1_flight_recorder.replay.parity.wire.judgement import MIN_TICKS
from g1_flight_recorder.replay.parity.wire.recording import NotOnTheWireError, States, read_states
from g1_flight_recorder.replay.parity.wire.settings import RATE_SHARE, UNPACED_SHARE
from g1_flight_recorder.signals import Signals

ATOL = 2e-5
OLDEST_NS, NEWEST_NS = 300_000_000, 30_000_000
PHASES = 1440
MAX_STEPS, SEARCH_STEPS = 400, 16
# A term passes if this share of the steps is exact. The others may have used a state that was lost.
EXACT_SHARE = 0.5


class TermCheck(NamedTuple):
    """`status` is pass, fail or not_checked. `error` is the median of the steps that differ, or else the largest."""

    term: str
    status: str
    error: float | None = None
    detail: str = ""


@dataclass
class BuiltAs:
    """How the observations were built. `sensor_age_s` is the median time from the oldest state to the step."""

    terms: list[TermCheck] = field(default_factory=list)
    mistake: Mistake | None = None
    sensor_age_s: float | None = None

    @property
    def not_checked(self) -> list[str]:
        """The terms that couldn't be checked, and why."""
        return [f"The term {each.term}, because {each.detail}." for each in self.terms if each.status == "not_checked"]


def check_terms(signals: Signals, part: Part, deployment: Deployment) -> BuiltAs:
    """Compare one policy's recorded steps with what the deployment makes of the recorded sensors."""
    sizes = {len(step.observation) for step in part.steps}
    if sizes != {deployment.observation_size}:
        what = f"the observation has {min(sizes)} values, and the terms add up to {deployment.observation_size}"
        return BuiltAs(mistake=Mistake("other_policy", what, {}, None))
    steps = _Steps(signals, part)
    view = _View(steps, deployment, MAX_STEPS)
    result = BuiltAs(view.checks(), None, view.sensor_age_s())
    found = wrong_settings(signals, part, deployment)
    if wrong := [each for each in result.terms if each.status == "fail"]:
        found.insert(0, _explain(steps, view, wrong))
    if found:
        changes = {key: value for each in found[::-1] for key, value in each.changes.items()}
        changed = None if found[0].kind == "other_policy" else deployment.changed(changes)
        result.mistake = Mistake(found[0].kind, ". Also, ".join(each.what for each in found), changes, changed)
    return result


class _Steps:
    def __init__(self, signals: Signals, part: Part) -> None:
        self.signals, self.steps = signals, part.steps
        self.seen = np.array([step.observation for step in part.steps], np.float64)
        self.time_ns = signals.t0_ns + (np.array(part.time_s) * 1e9).astype(np.int64)
        self._rows = {(step.env_id, step.episode_id, step.tick): row for row, step in enumerate(part.steps)}
        self._states: dict[bool, States] = {}
        self.noise = _observation_noise(part.run)

    def earlier(self, rows: Indices, lag: int) -> Indices:
        """The step that many ticks before each, or -1."""
        steps = [self.steps[row] for row in rows]
        return np.array(
            [self._rows.get((each.env_id, each.episode_id, each.tick - lag), -1) for each in steps], np.intp
        )

    def states_for(self, deployment: Deployment) -> States:
        torso = "torso" in (deployment.gyro_imu, deployment.orientation_imu)
        if torso not in self._states:
            self._states[torso] = read_states(self.signals, deployment, torso)
        return self._states[torso]


class _View:
    """The recorded observations, cut up as one deployment lays them out."""

    def __init__(self, steps: _Steps, deployment: Deployment, count: int) -> None:
        self.steps, self.deployment, self.builder = steps, deployment, ObservationBuilder(deployment)
        self.rows = np.unique(np.linspace(0, len(steps.seen) - 1, count).astype(np.intp))
        self.state_rows: dict[int, Indices] = {}

    def checks(self) -> list[TermCheck]:
        return [self.check(place) for place in range(len(self.deployment.terms))]

    def check(self, place: int) -> TermCheck:
        label, term = term_labels(self.deployment)[place], self.deployment.terms[place]
        if not np.isfinite(noise := self.steps.noise.get(term.name, 0.0)):
            return TermCheck(label, "not_checked", None, "training adds noise of no known bound to it")
        slack = ATOL + (2 * self.deployment.rounding + noise) * np.abs(term.scale).max()
        # Each frame of its history must be what the newest was that many ticks before.
        for lag in sorted(set(term.lags))[1:]:
            earlier = self.steps.earlier(self.rows, lag - min(term.lags))
            old, then = self.values(place, self.rows[earlier >= 0], lag), self.values(place, earlier[earlier >= 0])
            if len(old) and np.mean((errors := _distance(old, then)) <= slack) < EXACT_SHARE:
                return TermCheck(label, "fail", float(np.median(errors)), "its history is not that of earlier ticks")
        try:
            errors, allowed = self._errors(place)
        except NotOnTheWireError as error:
            return TermCheck(label, "not_checked", None, str(error))
        exact = errors <= slack
        wrong = ~exact & (errors > allowed + slack)
        if wrong.mean() > (0.1 if exact.mean() >= EXACT_SHARE else 0):
            return TermCheck(label, "fail", float(np.median(errors[wrong])), f"{wrong.mean():.0%} of the steps differ")
        if exact.mean() < EXACT_SHARE:
            return TermCheck(label, "not_checked", float(errors.max()), "it is near the recorded states, but not equal")
        return TermCheck(label, "pass", float(errors[exact].max()))

    def values(self, place: int, rows: Indices, lag: int | None = None) -> Vector:
        """A term's recorded values in one frame, by default its newest."""
        columns, lag = self.builder.term_columns[place], min(self.deployment.terms[place].lags) if lag is None else lag
        own = (self.builder.columns >= columns.start) & (self.builder.columns < columns.stop)
        return np.asarray(self.steps.seen[rows][:, own & (self.builder.lags == lag)][:, : columns.stop - columns.start])

    def expected(self, place: int, **inputs: Any) -> Vector:
        """A term's values for rows of some inputs. The others are at rest."""
        count, each = len(next(iter(inputs.values()))), self.deployment
        sensors = resting_inputs(each).sensors.take(np.zeros(count, np.intp))
        if "rows" in inputs:
            sensors = self.steps.states_for(each).read(np.repeat(inputs.pop("rows")[:, None], 4, axis=1))
        rest: dict[str, Any] = {"command": np.ones((count, 3)), "last_action": np.zeros((count, each.action_size))}
        rest |= {"tick": np.zeros(count), "heading_rad": np.zeros(count)}
        return scaled_values(each.terms[place], TermInputs(each, sensors, **rest | inputs))

    def sensor_age_s(self) -> float | None:
        rows = [rows for place, rows in self.state_rows.items() if self.check(place).status == "pass"]
        if not rows:
            return None
        oldest_ns = self.steps.states_for(self.deployment).time_ns[np.min(rows, axis=0)]
        return float(np.median(self.steps.time_ns[self.rows] - oldest_ns)) / 1e9

    @cached_property
    def _clocks(self) -> Vector:
        if self.deployment.motion:
            return np.arange(len(self.deployment.motion), dtype=np.float64)
        if not (cycle := cycle_ticks(self.deployment)):
            raise NotOnTheWireError("it depends on a clock that was not recorded")
        return np.arange(PHASES) * cycle / PHASES

    def _errors(self, place: int) -> tuple[Vector, Vector | float]:
        """Each step's distance from the nearest value that the term could have had, and what is still near."""
        term, recorded = self.deployment.terms[place], self.values(place, self.rows)
        if not term.reads:
            return _distance(recorded, self.expected(place, tick=np.zeros(1))), 0.0
        if term.reads == {"action"}:
            return self._action_errors(place, recorded), 0.0
        if term.reads == {"clock"}:
            return self._clock_errors(place, recorded), 0.0
        if not term.reads <= {"imu", "joints"}:
            hidden = sorted(term.reads - {"imu", "joints", "clock"}) or ["clock"]
            raise NotOnTheWireError(f"it depends on the {hidden[0].replace('_', ' ')}, which was not recorded")
        states = self.steps.states_for(self.deployment)
        table = self.expected(place, rows=np.arange(len(states.time_ns)))
        read_ns = self.steps.time_ns[self.rows] - min(term.lags) * self.deployment.period_ns
        spans = zip(recorded, states.rows_at(read_ns - OLDEST_NS), states.rows_at(read_ns + NEWEST_NS), strict=True)
        rows = np.array([last - _distance(row, table[first : last + 1])[::-1].argmin() for row, first, last in spans])
        if not (min(term.lags) or self.steps.noise.get(term.name)):  # Noise hides which state was read.
            self.state_rows[place] = rows
        steps = [_distance(table[rows], table[(rows + shift).clip(0, len(table) - 1)]) for shift in (-1, 1)]
        early = read_ns - OLDEST_NS < states.time_ns[0]
        return _distance(recorded, table[rows]), np.where(early, np.inf, 2 * np.maximum(*steps))

    def _clock_errors(self, place: int, recorded: Vector) -> Vector:
        table, standing = self.expected(place, tick=self._clocks), self.expected(place, command=np.zeros((1, 3)))
        grid = 0 if self.deployment.motion else _distance(table[1:], table[:-1]).max()
        errors = np.array([_distance(row, np.vstack([table, standing])).min() - grid for row in recorded]).clip(0)
        # Any phase is one that the gait could have had, so its pace is checked too.
        off = abs(self.gait_pace - 1) if self.deployment.terms[place].name == "gait_phase" else 0
        return np.asarray(errors + off * (off > (RATE_SHARE if self.deployment.paced else UNPACED_SHARE)))

    @cached_property
    def gait_pace(self) -> float:
        """How many ticks the gait's phase advances from one step to the next while the robot walks. 1 if not known."""
        terms = self.deployment.terms
        places = [place for place, term in enumerate(terms) if term.name == "gait_phase" and not min(term.lags)]
        if not (places and (cycle := cycle_ticks(self.deployment))):
            return 1.0
        table = np.hstack([self.expected(place, tick=self._clocks) for place in places])
        if np.linalg.matrix_rank(table, 1e-3) < 2:  # A sine without its cosine doesn't tell the phase.
            return 1.0
        earlier = self.steps.earlier(self.rows, 1)
        then, now = (
            np.hstack([self.values(place, rows[earlier >= 0]) for place in places]) for rows in (earlier, self.rows)
        )
        if terms[places[0]].params.get("standing_below", 0) != 0:
            walking = _distance(then, now) > ATOL
            then, now = then[walking], now[walking]
        before, after = (self._clocks[[_distance(row, table).argmin() for row in each]] for each in (then, now))
        return float(np.median((after - before + cycle / 2) % cycle - cycle / 2)) if len(now) >= MIN_TICKS else 1.0

    def _action_errors(self, place: int, recorded: Vector) -> Vector:
        """Where an arbiter blends two policies, the last action is the one behind the targets that were applied."""
        each, earlier = self.deployment, self.steps.earlier(self.rows, 1 + min(self.deployment.terms[place].lags))
        errors = []
        for row, before in zip(
            recorded[earlier >= 0], (self.steps.steps[at] for at in earlier[earlier >= 0]), strict=True
        ):
            actions = [before.raw_action]
            if len(before.applied_action) == each.action_size:
                actions.append(
                    (before.applied_action - each.action_offset) / np.where(each.action_scale, each.action_scale, 1)
                )
            if len(before.raw_action) == each.action_size:
                errors.append(
                    _distance(row, self.expected(place, last_action=self.builder.clipped(np.array(actions)))).min()
                )
        if not errors:
            raise NotOnTheWireError("no two recorded steps follow each other")
        return np.array(errors)


def _observation_noise(run: Any) -> dict[str, float]:
    """By a term's name, the most that a training run added to its values before scaling them."""
    try:
        bounds = json.loads(next((pair.value for pair in run.extra if pair.key == "observation_noise"), "{}"))
        return {name: np.inf if bound is None else float(bound) for name, bound in bounds.items()}
    except (ValueError, TypeError, AttributeError, RecursionError):
        return {}


def _distance(first: Vector, second: Vector) -> Vector:
    """The largest difference of each pair of rows, counting less in large values, which float32 rounds more."""
    with np.errstate(invalid="ignore"):
        apart = np.where(np.isnan(first) & np.isnan(second), 0, np.abs(first - second) / (1 + np.abs(first) / 10))
    return np.asarray(np.nan_to_num(apart, nan=1e9, posinf=1e9).max(axis=-1))


def _explain(steps: _Steps, view: _View, wrong: list[TermCheck]) -> Hypothesis:
    deployment, labels = view.deployment, term_labels(view.deployment)
    error = max(each.error or 0 for each in wrong)
    for hypothesis in (*hypotheses.single_changes(deployment), *_fitted(view, wrong)):
        try:
            changed = deployment.changed(hypothesis.changes)
        except PolicyError:
            continue
        quick, places = _View(steps, changed, SEARCH_STEPS), term_labels(changed)
        if all(quick.check(places.index(each.term)).status == "pass" for each in wrong):
            checks = _View(steps, changed, MAX_STEPS).checks()
            if all(each.status != "fail" for each in checks):
                left = max(each.error or 0 for each in checks if each.term in labels and each.status == "pass")
                return hypothesis._replace(what=f"{hypothesis.what}: the error falls from {error:.2g} to {left:.1g}")
    names = ", ".join(each.term for each in wrong)
    what = f"the observation's {names} is typically off by {error:.2g}, and no known mistake explains that"
    return Hypothesis("other_policy", what, {})


def _fitted(view: _View, wrong: list[TermCheck]) -> Iterator[Hypothesis]:
    """A term's pace, order, factors or shifts, by the states that the other terms were built from."""
    deployment, labels = view.deployment, term_labels(view.deployment)
    place = labels.index(wrong[0].term)
    term, recorded = deployment.terms[place], view.values(place, view.rows)
    if term.name == "gait_phase" and (pace := view.gait_pace) != 1:
        what = f"the gait's phase advanced {pace:.2g} times as fast as described"
        yield Hypothesis("rate", what, {"phase_rate_factor": round(pace, 2)})
    sources = [view.expected(place, rows=rows) for other, rows in view.state_rows.items() if other != place]
    if term.reads == {"action"}:
        actions = [view.steps.steps[row].raw_action for row in view.steps.earlier(view.rows, 1)]
        sources = [view.expected(place, last_action=np.array(actions))]
    for expected in sources:
        with np.errstate(all="ignore"):
            factors = np.nan_to_num(np.median(recorded / expected, axis=0), nan=1, posinf=1, neginf=1)
            shifts = np.nan_to_num(np.median((expected - recorded) / term.scale, axis=0))
        for each in (np.full(len(factors), np.median(factors)), factors):
            yield hypotheses.term_scale(deployment, labels[place], each.round(5))
        if term.name == "joint_pos_rel" and term.columns is None:
            yield hypotheses.pose_family(deployment, "observed_pose_shift").make(shifts.round(5))
        if term.name.startswith("joint_") and term.columns is None:
            # How a joint moves tells which it is, whatever pose was taken from it.
            ours, theirs = (each - np.median(each, axis=0) for each in (recorded, expected))
            read = np.abs(ours[:, :, None] - theirs[:, None]).mean(axis=0).argmin(axis=1)
            moved = {deployment.joints[old]: deployment.joints[new] for old, new in enumerate(read) if old != new}
            if moved and len(set(read)) == len(read):
                what = hypotheses.moves_in_words(moved)
                yield from hypotheses.rewired(deployment, what, "observed_joint_order", moved)
