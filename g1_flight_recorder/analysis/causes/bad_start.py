"""The controller took over a robot that was far from the pose it expects, or tilted, with no ramp."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, Confidence, Detector
from g1_flight_recorder.analysis.diagnosis.commands import JointCommands, commands
from g1_flight_recorder.analysis.diagnosis.series import within
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.sim.disturbances import Disturbance, StartPose

# From the deployment's own pose. Without one, the first targets stand in for it, and those lie further off.
FAR_FROM_POSE_RAD, FAR_FROM_TARGET_RAD = 0.35, 0.6
TILTED_RAD = 0.22
# Training varies the start too, so a robot that stays up must have been this many times as far off.
HARMLESS_FACTOR = 1.6
HELD_S, AT_REST_RAD_S, LURCH_RAD_S = 0.15, 0.3, 3.0
FALLS_WITHIN_S = 3.0


class BadStart(Detector):
    """A start is the first stiffness after none, or a policy's first targets after a held pose."""

    name, title = "bad_start", "a bad start"
    brings = ("slip", "trip", "push", "tether", "imu_offset", "encoder_offset", "joint_friction", "payload")
    follows_a_fall = True
    rests_on_timing, of_the_commands = False, True

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        sent = view.shared(commands)
        found = (_judge(view, sent, row) for row in _starts(view, sent))
        return list(filter(None, found))[:1]

    def explains(self, cause: Cause, other: Cause) -> bool:
        # A robot that starts askew leans on its stops and its gantry, which look like forces and offsets.
        return other.name in self.brings and other.start_s < cause.start_s + 1

    def follows_from(self, cause: Cause, other: Cause) -> bool:
        """A robot only seems tilted, or far from its pose, if that very reading is off by as much."""
        by_tilt = cause.size == cause.details["tilt_rad"]
        misread = ("imu_offset", None) if by_tilt else ("encoder_offset", cause.details["worst_joint"])
        if (other.name, other.joint) != misread or other.confidence == "low":
            return False
        return abs(abs(other.size or 0) / (cause.size or 1) - 1) < 0.25

    def came_too_late(self, cause: Cause, view: IncidentView) -> bool:
        # A tilted start looks like a fall that is under way.
        return (
            bool(view.reading.bundle.fall.time_ns) and view.down_s is not None and cause.start_s > view.down_s + HELD_S
        )

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        return [StartPose(start_s=cause.time_s)]


def _starts(view: IncidentView, sent: JointCommands) -> list[int]:
    starts = []
    ticks_s = sent.time_s[sent.ticks]
    kp = np.nan_to_num(sent.kp[sent.ticks])
    regained = np.append(False, (abs(np.diff(kp, axis=0)) > 0.2 * kp[1:]).any(axis=1))
    for index in np.flatnonzero((np.diff(ticks_s, prepend=-np.inf) > HELD_S) | regained)[:50]:
        row, start_s = int(sent.ticks[index]), float(ticks_s[index])
        if row == 0 and start_s < view.time_s[0] + HELD_S:
            # The recording may begin with the run, or in the middle of it. Only the former finds the robot at rest.
            if np.nanmax(abs(view.by_joint("joint_velocity")[0]), initial=0) > AT_REST_RAD_S:
                continue
        elif sent.policy_ran(start_s - 2, start_s) and sent.stiff[row - 1]:
            continue
        starts.append(row)
    return starts


def _judge(view: IncidentView, sent: JointCommands, row: int) -> Cause | None:
    start_s = float(sent.time_s[row])
    state = max(int(np.searchsorted(view.time_s, start_s, "right")) - 1, 0)
    q, speed = view.by_joint("joint_position"), abs(view.by_joint("joint_velocity"))
    policy, deployment = sent.policy_ran(start_s, start_s + 0.3), view.deployment
    off_rad, limit_rad, pose = abs(sent.targets[row] - q[state]), FAR_FROM_TARGET_RAD, "its first target"
    known = False
    if policy and deployment and not deployment.motion:
        known = True
        rest = view.in_joint_order(deployment.rest_pose[None], deployment.robot.joint_names)[0]
        off_rad, limit_rad, pose = abs(rest - q[state]), FAR_FROM_POSE_RAD, "the policy's default pose"
        off_rad = np.where(np.isnan(sent.targets[row]), np.nan, off_rad)
    column = int(np.nan_to_num(off_rad).argmax())
    far_rad, joint = float(np.nan_to_num(off_rad[column])), view.joints[column]
    tilt_rad = float(view.sampled("tilt")[state]) if policy and view.has("tilt") else 0.0
    lurch = float(np.nanmax(speed[within(view.time_s, start_s, start_s + 0.5)], initial=0))
    far, tilted = far_rad / limit_rad * (lurch > LURCH_RAD_S), tilt_rad / TILTED_RAD
    fell = bool(view.fell) and view.until_s < start_s + FALLS_WITHIN_S
    if not max(far, tilted) >= (1 if fell else HARMLESS_FACTOR):
        return None
    confidence: Confidence = "medium"
    if fell and max(far * known, far / HARMLESS_FACTOR, tilted) >= 1.3:
        confidence = "high"
    elif tilted < 1 and not known and policy and row and sent.stiff[row - 1] and far < HARMLESS_FACTOR:
        confidence = "low"  # It was held in some pose, and the first targets may just as well be wrong.
    by_tilt = tilted > far
    who = "The policy" if policy else "The controller"
    how = f"the robot tilted by {tilt_rad:.2f} rad" if by_tilt else f"{joint} {far_rad:.2f} rad from {pose}"
    lines = {"tilt": view.sampled("tilt")} if by_tilt else {"angle": q[:, column]}
    if not by_tilt:
        lines["target"] = np.where(
            view.time_s < sent.time_s[0], np.nan, sent.targets[sent.rows_at(view.time_s), column]
        )
    return Cause(
        "bad_start",
        f"{who} took over with {how}",
        f"Within half a second, a joint reached {lurch:.1f} rad/s. The worst joint was {far_rad:.2f} rad from {pose}, "
        f"and the tilt was {tilt_rad:.2f} rad.",
        "Ramp to the default pose over a few seconds, stand the robot level on its feet, and then start the policy.",
        confidence,
        time_s=start_s,
        size=tilt_rad if by_tilt else far_rad,
        unit="rad",
        details={"tilt_rad": tilt_rad, "pose_error_rad": far_rad, "worst_joint": joint},
        plot=CausePlot("Tilt" if by_tilt else f"Angle of {joint}", "rad", view.time_s, lines),
    )
