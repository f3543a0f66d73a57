"""A command asked for what no joint can do: a target far past its range, a negative gain, or too much torque."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.analysis.diagnosis.cause import Array, Cause, CausePlot, Confidence, Detector, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.commands import JointCommands, commands
from g1_flight_recorder.analysis.diagnosis.series import Mask, within
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.robots import Joint
from g1_flight_recorder.sim.disturbances import Disturbance, WrongTarget

# A policy aims past a joint's limit to get torque there, so only this much more is out of range.
MARGIN_RAD = 1.5
# Less will do for a target that leaps there, by this much and by many times its usual step.
LEAP_MARGIN_RAD, LEAP_RAD, LEAP_STEPS = 0.3, 1.0, 6
GAIN_JUMP = 5
# A target that drifts out of range may have left the policy's this much earlier.
DRIFT_S = 2.0


class CommandOutOfRange(Detector):
    """A policy that is losing its balance asks for wild targets too, so this counts only if it came first."""

    name, title = "command_out_of_range", "a command out of range"
    brings = ("slip", "trip", "push", "tether", "joint_friction", "controller_stall")
    follows_a_fall = follows_a_stumble = True
    rests_on_timing, of_the_commands = False, True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        sent, robot = view.shared(commands), view.reading.robot
        joints = [robot.joint.get(name, Joint(name, 0)) if robot else Joint(name, 0) for name in view.joints]
        guard = view.reading.manifest.profile.guards.command_envelope
        lower, upper = np.array([(joint.lower_rad, joint.upper_rad) for joint in joints]).T
        margin_rad = max(guard.margin_rad if guard else 0, MARGIN_RAD)
        own = guard.joints if guard else {}
        bounds = np.array([own.get(j.name, (j.lower_rad - margin_rad, j.upper_rad + margin_rad)) for j in joints]).T
        if not np.isfinite(bounds).any():
            raise NotCheckedError("the joints' ranges are not known")
        out = (sent.targets < bounds[0]) | (sent.targets > bounds[1])
        out |= _leaps(sent, np.maximum(lower - sent.targets, sent.targets - upper))
        found = [
            *_first(view, sent.time_s, sent.targets, out & np.isfinite(sent.targets), "target", "rad", bounds),
            *_refused(view, bounds),
            *_gains_and_torques(view, sent, np.array([joint.torque_limit_nm for joint in joints])),
        ]
        return sorted(found, key=lambda cause: cause.start_s)[:1]

    def explains(self, cause: Cause, other: Cause) -> bool:
        if other.name == "deployment_mismatch":  # The policy didn't give that target.
            return other.confidence != "high" and other.start_s >= cause.start_s - DRIFT_S
        if other.name in ("weak_motor", "motor_fault"):
            return other.joint == cause.joint and other.start_s >= cause.start_s
        return super().explains(cause, other)

    def follows_from(self, cause: Cause, other: Cause) -> bool:
        """A policy answers a reading that jumps with a target that jumps."""
        jumped = other.name in ("encoder_offset", "imu_offset", "sensor_dropout") and other.time_s is not None
        return jumped and 0 <= cause.start_s - other.start_s <= (other.end_s or other.start_s) - other.start_s + 0.3

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        if cause.unit != "rad" or not cause.joint or cause.size is None:
            return []
        size = float(np.clip(cause.size, -1e6, 1e6))
        return [WrongTarget(size=size, joint=cause.joint, absolute=True, **cause.schedule)]


def _leaps(sent: JointCommands, beyond_rad: Array) -> Mask:
    """The targets that leapt out of their joint's range from calm ones, for as long as they stayed there."""
    out, leapt = beyond_rad > LEAP_MARGIN_RAD, np.zeros(beyond_rad.shape, bool)
    steps_rad, ticks_s = abs(np.diff(sent.targets[sent.ticks], axis=0)), sent.time_s[sent.ticks[1:]]
    for tick, column in np.argwhere((steps_rad > LEAP_RAD) & out[sent.ticks[1:]])[:50]:
        before, row = steps_rad[within(ticks_s, ticks_s[tick] - 1, ticks_s[tick]), column], sent.ticks[tick + 1]
        if len(before) >= 10 and steps_rad[tick, column] > LEAP_STEPS * np.nanquantile(before, 0.9) > 0:
            leapt[row:, column] = np.logical_and.accumulate(out[row:, column])
    return leapt


def _refused(view: IncidentView, bounds: Array) -> Iterator[Cause]:
    """An arbiter may have kept the policy's targets from being sent."""
    if view.has("composed_action"):
        composed = view.signal("composed_action")
        targets = view.in_joint_order(np.asarray(composed.values, np.float64), composed.labels)
        out = ((targets < bounds[0]) | (targets > bounds[1])) & np.isfinite(targets)
        yield from _first(view, composed.time_s, targets, out, "target", "rad", bounds)


def _gains_and_torques(view: IncidentView, sent: JointCommands, limit_nm: Array) -> Iterator[Cause]:
    limits = np.array([-limit_nm, limit_nm])
    yield from _first(view, sent.time_s, sent.effort, abs(sent.effort) > 1.5 * limit_nm, "torque", "N m", limits)
    for name, unit, gains in (("kp", "N m/rad", sent.kp), ("kd", "N m s/rad", sent.kd)):
        # Between the ticks of a policy that runs, a gain has no reason to jump above all that it had.
        first = gains[within(sent.time_s, sent.time_s[0], sent.time_s[0] + 0.3)]
        most = GAIN_JUMP * np.nan_to_num(first).max() if sent.policy_ran(-np.inf, sent.time_s[0] + 0.3) else np.inf
        bounds = np.repeat([[0.0], [most or np.inf]], gains.shape[1], axis=1)
        out = (gains < 0) | ((gains > bounds[1]) & np.isfinite(gains) & (sent.kp > 0))
        yield from _first(view, sent.time_s, gains, out, name, unit, bounds)


def _first(
    view: IncidentView, time_s: Array, values: Array, out: Mask, what: str, unit: str, bounds: Array
) -> Iterator[Cause]:
    if not out.any():
        return
    row = int(out.any(axis=1).argmax())
    column = int(np.where(out[row], abs(values[row]), -1).argmax())
    last = row + int(np.logical_and.accumulate(out[row:, column]).sum())
    joint, value = view.joints[column], float(max(values[row:last, column], key=abs))
    others = [view.joints[other] for other in np.flatnonzero(out[row]) if other != column]
    limits = view.robot.joint.get(joint) if view.reading.robot and what == "target" else None
    allowed = f"The joint's range is {limits.lower_rad:.2f} to {limits.upper_rad:.2f} rad." if limits else ""
    if not limits or bounds[1, column] < limits.upper_rad or bounds[0, column] > limits.lower_rad:
        allowed = f"The {what} should lie between {bounds[0, column]:.3g} and {bounds[1, column]:.3g} {unit}."
    leap = abs(values[row, column] - values[max(row - 1, 0), column])
    sudden = what != "target" or leap > LEAP_RAD
    upset = view.upset_before(float(time_s[row]))
    confidence: Confidence = (
        "low" if upset and not leap > 3 * LEAP_RAD else "high" if sudden and not upset else "medium"
    )
    yield Cause(
        "command_out_of_range",
        f"{joint} was sent a {what} of {value:.3g} {unit}",
        f"{allowed} The {what} got there {'in one step' if sudden else 'gradually'}, while the robot was "
        f"{'already off balance' if upset else 'still steady'}."
        + (f" The same happened to {name_some(others, 3)}." if others else ""),
        "Check the policy's inputs at that moment and the action's scale and units, and clip commands before sending.",
        confidence,
        joint,
        float(time_s[row]) if row else None,
        float(time_s[last]) if last < len(time_s) else None,
        value,
        unit,
        plot=CausePlot(
            f"The {what} of {joint}", unit, time_s, {what: values[:, column]}, float(bounds[int(value > 0), column])
        ),
    )
