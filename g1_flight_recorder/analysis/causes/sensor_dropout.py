"""A sensor sent nothing, kept sending one reading, or sent zeros."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.analysis.causes._delays import OF_A_LATE_LOOP
from g1_flight_recorder.analysis.causes._policy_inputs import held_readings, sensor_ages
from g1_flight_recorder.analysis.diagnosis.cause import Array, Cause, CausePlot, Confidence, Detector, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.commands import commands
from g1_flight_recorder.analysis.diagnosis.series import runs, usual_step_s, within
from g1_flight_recorder.analysis.diagnosis.view import UNSEEN_S, IncidentView
from g1_flight_recorder.sim.disturbances import Disturbance, FrozenSensor

# A healthy Go2 leaves 13 ms between two states at worst, and repeats a reading now and then.
LEAST_OUT_S, LEAST_OUT_PERIODS = 0.06, 4
# A reading that stands still is wrong once its own speed, or its jump afterwards, shows this much motion.
LEAST_MOTION_RAD = 0.03
WHAT = {"all": "The robot's state", "imu": "The IMU", "joints": "The joints' readings"}
ADVICE = (
    "Check the cable and the network between that sensor and the controller, and make the controller stop when its "
    "readings are stale."
)


class SensorDropout(Detector):
    """A silence counts only if the controller went without too: the recorder alone may have lost the messages."""

    name, title = "sensor_dropout", "a sensor that dropped out"
    brings = (
        *OF_A_LATE_LOOP,
        *("controller_stall", "second_controller", "weak_motor"),
        *("imu_offset", "encoder_offset", "joint_friction", "push", "tether", "payload"),
    )
    rests_on_timing = False

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        found = [*_silent(view), *_frozen(view)] or list(_unread(view))
        if not found and not (view.has("orientation") or view.has("angular_velocity")):
            raise NotCheckedError("the IMU was not recorded; the joints' readings did not drop out")
        found = [cause for cause in found if cause.start_s < view.until_s] or found
        found = [cause for cause in found if cause.confidence != "low"] or found
        if not found:
            return []
        longest = max(found, key=lambda cause: (round(cause.size or 0, 2), cause.joint is None))
        alike = sorted((c for c in found if _sensor(c) == _sensor(longest)), key=lambda cause: cause.start_s)
        spans = [[cause.time_s, cause.size if cause.end_s is not None else None] for cause in alike]
        again = f" It happened {len(alike)} times." if len(alike) > 1 else ""
        told = replace(longest, evidence=longest.evidence + again, details={**longest.details, "spans": spans})
        return [replace(told, time_s=alike[0].time_s, end_s=alike[-1].end_s)]

    def explains(self, cause: Cause, other: Cause) -> bool:
        if other.name == "deployment_mismatch":
            return other.confidence != "high"
        if other.name in ("sensor_latency", "actuator_latency"):  # Unless that delay outlasted the dropout.
            over_s = np.inf if cause.end_s is None else cause.end_s + 0.5
            blind = other.name == "sensor_latency" or cause.details["sensor"] != "imu"
            return (
                blind
                and other.start_s >= cause.start_s - 0.15
                and (np.inf if other.end_s is None else other.end_s) <= over_s
            )
        if other.name == "weak_motor" and cause.details["sensor"] == "imu":
            return False
        return super().explains(cause, other)

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        return [
            FrozenSensor(sensor=cause.details["sensor"], joint=cause.joint, start_s=start_s, duration_s=length_s)
            for start_s, length_s in cause.details["spans"]
        ]


def _sensor(cause: Cause) -> tuple[str, str | None]:
    return cause.details["sensor"], cause.joint


def _cause(
    view: IncidentView,
    sensor: str,
    how: str,
    span_s: tuple[float, float],
    judged: tuple[Confidence, str],
    plot: CausePlot,
) -> Cause:
    start_s, end_s = map(float, span_s)
    return Cause(
        "sensor_dropout",
        f"{WHAT.get(sensor, f'The reading of {sensor}')} {how} for {end_s - start_s:.2f} s",
        judged[1],
        ADVICE,
        judged[0],
        None if sensor in WHAT else sensor,
        start_s if start_s > view.time_s[0] else None,
        end_s if end_s < view.end_s - LEAST_OUT_S else None,
        end_s - start_s,
        "s",
        {"sensor": sensor if sensor in WHAT else "joints"},
        plot,
    )


def _silent(view: IncidentView) -> Iterator[Cause]:
    topics = {view.signal(name).topic: name for name in ("orientation", "joint_position") if view.has(name)}
    for topic, name in topics.items():
        time_s = view.signal(name).time_s
        steps_s = np.diff(time_s, append=view.end_s)
        sensor = "imu" if name == "orientation" else "all" if len(topics) == 1 else "joints"
        plot = CausePlot(f"Time to the next message on {topic}", "ms", time_s, {"silence": 1e3 * steps_s})
        for row in np.flatnonzero(steps_s >= max(LEAST_OUT_S, LEAST_OUT_PERIODS * usual_step_s(time_s)))[:200]:
            span_s = float(time_s[row]), float(time_s[row] + steps_s[row])
            if judged := _missed_by_controller(view, name, *span_s):
                yield _cause(
                    view, sensor, "went missing", span_s, (judged[0], f"Nothing came on {topic}. {judged[1]}"), plot
                )


def _missed_by_controller(view: IncidentView, name: str, start_s: float, end_s: float) -> tuple[Confidence, str] | None:
    """How sure it is that the controller had no readings either, and why. None if it had them."""
    lost = view.lost_between(name, start_s, end_s)
    try:
        time_s, ages_s = view.shared(sensor_ages)
        rows = within(time_s, start_s + LEAST_OUT_S / 2, end_s)
        if (stale := ages_s[rows] > 0.8 * (time_s[rows] - start_s)).sum() >= min(2, len(stale)) > 0:
            return "high", "The policy kept using the last reading, so it was not only the recorder that missed them."
    except NotCheckedError:
        pass
    if lost is not None:
        return None if lost else ("high", "The sequence numbers show that nothing was sent.")
    try:
        sent = view.shared(commands)
    except NotCheckedError:
        return "low", "It may be the recorder that missed them."
    sent_s, ticks_s = (times[within(times, start_s, end_s)] for times in (sent.time_s, sent.time_s[sent.ticks]))
    if np.diff([start_s, *sent_s, end_s]).max() > 0.5 * (end_s - start_s):
        return "low", "No command came either, so it may be the recorder that paused."
    if (
        len(ticks_s) <= 2 < len(sent_s) / 2
        and sent.policy_ran(start_s - 0.3, start_s)
        and end_s - start_s > 2 * LEAST_OUT_S
    ):
        return "high", "The controller repeated its last targets meanwhile, so it had no readings either."
    if end_s >= view.end_s and end_s - start_s > UNSEEN_S:
        return "medium", "The readings never came back, though the recorder went on receiving commands."
    unsure = "Commands kept coming. The recording can't show whether the controller missed these readings too."
    return "medium" if view.fell_soon_after(end_s) else "low", unsure


def _unread(view: IncidentView) -> Iterator[Cause]:
    """The states were on the wire, but the policy kept using one of them."""
    try:
        time_s, ages_s = view.shared(sensor_ages)
    except NotCheckedError:
        return
    plot = CausePlot("Age of the policy's readings", "ms", time_s, {"age": 1e3 * ages_s})
    for first, last in held_readings(time_s, ages_s):
        peak_s, after_s = ages_s[last], ages_s[last + 1 : last + 6]
        # A delay that sets in also begins with a hold, but the readings then stay old.
        if peak_s >= 1.5 * LEAST_OUT_S and not (after_s > peak_s / 2).sum() > len(after_s) / 2:
            fresh = last + 1 + np.flatnonzero(ages_s[last + 1 :] < peak_s / 2)
            span_s = time_s[first] - ages_s[first], time_s[fresh[0]] if len(fresh) else view.end_s
            evidence = "States kept coming on the wire, but the policy's targets follow from one old state."
            yield _cause(view, "all", "did not reach the policy", span_s, ("high", evidence), plot)


def _frozen(view: IncidentView) -> Iterator[Cause]:
    time_s, q = view.time_s, view.by_joint("joint_position")
    dq = view.by_joint("joint_velocity") if view.has("joint_velocity") else np.zeros_like(q)
    joints = {joint: list(_stuck(time_s, q[:, [i]], dq[:, [i]])) for i, joint in enumerate(view.joints)}
    imu = list(_frozen_imu(view, dq))
    stuck = [(joint, span_s) for joint, spans_s in joints.items() for span_s in spans_s]
    whole = list(_stuck(time_s, q, dq))
    for span_s in whole:
        both = any(abs(cause.start_s - span_s[0]) < LEAST_OUT_S for cause in imu)
        evidence = (
            "Messages kept coming with the same angles, though the speeds or a later jump show that joints moved."
        )
        plot = CausePlot(
            "Fastest joint's angle", "rad", time_s, {"angle": q[:, np.nan_to_num(dq).std(axis=0).argmax()]}
        )
        yield _cause(view, "all" if both else "joints", "froze", span_s, ("high", evidence), plot)
    if whole:
        return
    yield from imu
    for joint, span_s in stuck:
        others = [other for other, each in stuck if other != joint and abs(each[0] - span_s[0]) < LEAST_OUT_S]
        evidence = "Its angle stayed exactly the same, though its speed or its next jump shows that the joint moved."
        evidence += f" The same happened to {name_some(others, 3)}." if others else ""
        plot = CausePlot(f"Angle of {joint}", "rad", time_s, {"angle": q[:, view.joints.index(joint)]})
        yield _cause(view, joint, "froze", span_s, ("high", evidence), plot)


def _still(time_s: Array, values: Array) -> list[tuple[int, int]]:
    """The first and last rows of the long stretches in which no value changes at all."""
    least_s = max(LEAST_OUT_S, LEAST_OUT_PERIODS * usual_step_s(time_s))
    found = runs(~np.asarray(np.diff(values, axis=0).any(axis=1)))
    return [(a, b + 1) for a, b in found if b - a >= LEAST_OUT_PERIODS - 1 and time_s[b + 1] - time_s[a] >= least_s]


def _stuck(time_s: Array, q: Array, dq: Array) -> Iterator[tuple[float, float]]:
    """A joint that is locked, or at rest, has no speed and doesn't jump. One whose reading is stuck does."""
    for first, last in _still(time_s, q):
        rows = slice(first, last + 1)
        moved_rad = abs(np.median(dq[rows], axis=0) * (time_s[last] - time_s[first])).max()
        if np.ptp(dq[rows], axis=0).any():  # The speed is alive. Its noise alone adds up to little.
            moved_rad = np.ptp((dq[rows][1:] * np.diff(time_s[rows])[:, None]).cumsum(axis=0), axis=0).max()
            moved_rad -= 0.03 * (time_s[last] - time_s[first])
        for row in (row for row in (first - 1, last) if 0 <= row < len(time_s) - 1):
            explained_rad = 1.5 * abs(dq[row : row + 2]).max(axis=0) * (time_s[row + 1] - time_s[row])
            if time_s[row + 1] - time_s[row] < LEAST_OUT_S / 2:
                moved_rad = max(moved_rad, (abs(q[row + 1] - q[row]) - explained_rad).max())
        if moved_rad > LEAST_MOTION_RAD:
            yield time_s[first], time_s[min(last + 1, len(time_s) - 1)]


def _frozen_imu(view: IncidentView, dq: Array) -> Iterator[Cause]:
    """No gyro that has noise, and no IMU on a robot whose joints move, gives the very same values for long."""
    spans: list[tuple[float, float]] = []
    for name in filter(view.has, ("angular_velocity", "orientation")):
        signal = view.signal(name)
        values = np.asarray(signal.values, np.float64)
        for first, last in _still(signal.time_s, values):
            span_s = float(signal.time_s[first]), float(signal.time_s[min(last + 1, len(values) - 1)])
            moving = np.nan_to_num(abs(dq[within(view.time_s, *span_s)])).max(axis=1, initial=0)
            changed = np.delete(np.diff(values, axis=0).any(axis=1), np.s_[first:last])
            noisy = name == "angular_velocity" and len(changed) > 20 and changed.mean() > 0.5
            if not (noisy or (len(moving) and np.median(moving) > 0.3)):
                continue
            if any(abs(span_s[0] - each[0]) < LEAST_OUT_S for each in spans):
                continue
            if last - first == len(values) - 1:
                raise NotCheckedError("the IMU's values never change, as if it was not recorded")
            spans.append(span_s)
            how = "froze" if values[first].any() else "read zero"
            evidence = f"Its {name} stayed exactly the same in {last - first + 1} messages in a row."
            plot = CausePlot(
                f"The IMU's {name}", signal.unit, signal.time_s, dict(zip(signal.labels, values.T, strict=False))
            )
            yield _cause(view, "imu", how, span_s, ("high", evidence), plot)
