"""Whether the robot fell, from its tilt, its height, or the height that its legs give."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.bundle.manifest import Fall
from g1_flight_recorder.robots.kinematics import Kinematics
from g1_flight_recorder.robots.quaternions import Array, rotate
from g1_flight_recorder.signals import Signal, Signals

Times = NDArray[np.int64]

STEP_NS = 20_000_000
# A jump or a flip is over sooner than this.
DOWN_NS = 300_000_000
FALLEN_TILT_RAD = 0.8
# The base is down below this share of the straight legs' length. A quadruped stands on bent legs.
DOWN_SHARE_BIPED, DOWN_SHARE_OTHER = 0.45, 0.33
# A robot that is lowered sinks more slowly than this share of sqrt(g * leg length), at which it would drop.
DROP_SHARE = 0.25
# A fall began when tilt or height last left this much around its earlier level.
STEADY_TILT_RAD, STEADY_HEIGHT_SHARE = 0.15, 0.1
# A foot that seems this far under the floor stands on a lower floor.
FLOOR_STEP_M = 0.05


class Heights(NamedTuple):
    """The base's height at some times, the straight legs' length, and the height below which the robot is down."""

    height_m: Array
    length_m: float
    down_m: float
    source: Literal["height", "legs"]


def base_heights(signals: Signals, times_ns: Times) -> Heights:
    """As recorded, or else over the lowest foot. For an unknown robot its greatest height stands in for its legs."""
    recorded, body = signals.get("base_height"), signals.robot.kinematics if signals.robot else None
    height_m = _sampled(recorded, times_ns) if recorded else _leg_height_m(signals, "joint_position", times_ns)
    if recorded and signals.get("orientation"):
        # Odometry counts from where the robot started. Down a stair it is less than the legs show, which no height is.
        legs_m = _leg_height_m(signals, "joint_position", times_ns)
        height_m = np.where(legs_m > height_m + FLOOR_STEP_M, legs_m, height_m)
    if body and body.feet:
        length_m = float(_above_feet_m(body, np.zeros((1, len(body.joint_names))))[0])
    else:
        length_m = float(recorded.values[np.isfinite(recorded.values)].max(initial=0)) if recorded else 0.0
    share = DOWN_SHARE_OTHER if body and len(body.feet) > 2 else DOWN_SHARE_BIPED
    return Heights(height_m, length_m, share * length_m, "height" if recorded else "legs")


def find_fall(signals: Signals) -> Fall:
    """A robot that lies down because it is told to, or that is lowered gently by damping, has not fallen."""
    spans = [signal.time_ns for name in ("tilt", "base_height", "joint_position") if (signal := signals.get(name))]
    if not spans:
        return Fall(fell=None, detail="Neither tilt, height nor joint positions were recorded.")
    first_ns, last_ns = min(int(span.min()) for span in spans), max(int(span.max()) for span in spans)
    times_ns = np.arange(last_ns, first_ns - 1, -max(STEP_NS, (last_ns - first_ns) // 5000))[::-1]
    tilt, (height_m, length_m, down_m, source) = (
        _sampled(signals.get("tilt"), times_ns),
        base_heights(signals, times_ns),
    )
    judged_by = [name for name, values in (("tilt", tilt), (source, height_m)) if np.isfinite(values).any()]
    tipped, low = _lasting(tilt, tilt > FALLEN_TILT_RAD, times_ns), _lasting(height_m, height_m < down_m, times_ns)
    collapsed = [row for row in low if row and _gave_way(signals, times_ns, height_m, row, length_m, down_m)]
    if tipped[:1] == [0]:
        detail = "The robot was already down when the window opened."
        return Fall(fell=True, down=True, judged_by=judged_by, detail=detail)
    if tipped or collapsed:
        row = min(tipped + collapsed)
        began = min(
            _left_level(tilt[:row], STEADY_TILT_RAD), _left_level(-height_m[:row], STEADY_HEIGHT_SHARE * length_m)
        )
        how = f"tilted by {np.nanmax(tilt):.2f} rad" if tipped else f"sank to {np.nanmin(height_m):.2f} m"
        times = {"time_ns": int(times_ns[row]), "began_ns": int(times_ns[began])}
        return Fall(fell=True, down=True, judged_by=judged_by, detail=f"The robot {how}.", **times)
    if low:
        how = "lay down gently or as it was told to" if low[0] else "was lying level when the window opened"
        return Fall(fell=False, down=True, judged_by=judged_by, detail=f"The robot {how}.")
    # Straight legs don't show that a robot is upright, and an early end doesn't show that it stayed so.
    seen_ns = times_ns[np.isfinite(tilt) | (np.isfinite(height_m) & (source == "height"))]
    if not len(seen_ns) or seen_ns[-1] < min(last_ns, signals.t0_ns) - DOWN_NS:
        return Fall(fell=None, judged_by=judged_by, detail="Neither tilt nor height was recorded up to the trigger.")
    last_s = (seen_ns[-1] - signals.t0_ns) / 1e9
    return Fall(fell=False, judged_by=judged_by, detail=f"The robot was up at {last_s:+.2f} s.")


def _sampled(signal: Signal | None, times_ns: Times) -> Array:
    """NaN where the signal has no recent sample."""
    if not signal:
        return np.full(len(times_ns), np.nan)
    values = signal.at(times_ns)
    values[times_ns - signal.time_ns[signal.rows_at(times_ns)] > DOWN_NS] = np.nan
    return values


def _leg_height_m(signals: Signals, name: str, times_ns: Times) -> Array:
    """The base's height over the lowest foot, if the joints are as this signal says."""
    robot, joints = signals.robot, signals.get(name)
    if not (robot and joints and (body := robot.kinematics) and body.feet):
        return np.full(len(times_ns), np.nan)
    # A linkage's joints, which mode_pr 1 hides, move a sole by 2 cm at most. Any other that is missing leaves NaN.
    missing = [0.0 if joint.linkage_motor else np.nan for joint in robot.joints]
    angles_rad = robot.in_joint_order(_sampled(joints, times_ns), joints.labels, missing)
    imu_turn = _sampled(signals.get("orientation"), times_ns)
    if imu_turn.ndim == 1 or not np.nan_to_num(imu_turn).any():
        return _above_feet_m(body, angles_rad)
    with np.errstate(invalid="ignore"):
        imu_turn /= np.linalg.norm(imu_turn, axis=1, keepdims=True)
    return _above_feet_m(body, angles_rad, body.root_turn(angles_rad, imu_turn))


def _above_feet_m(body: Kinematics, angles_rad: Array, turn: Array | None = None) -> Array:
    with np.errstate(invalid="ignore"):
        soles_m = [body.pose_of(foot.link, angles_rad, foot.sole_m)[0] for foot in body.feet]
    turned_m = soles_m if turn is None else [rotate(turn, sole_m) for sole_m in soles_m]
    return np.asarray(np.max([foot.radius_m - m[:, 2] for foot, m in zip(body.feet, turned_m, strict=True)], axis=0))


def _lasting(values: Array, down: NDArray[np.bool_], times_ns: Times) -> list[int]:
    """The first rows of the stretches in which the robot stays down, or is down when the signal ends."""
    known = np.flatnonzero(np.isfinite(values))
    edges = np.flatnonzero(np.diff(down[known], prepend=False, append=False))
    return [
        int(known[first]) if first else 0
        for first, after in edges.reshape(-1, 2).tolist()
        if after == len(known) or times_ns[known[after]] - times_ns[known[first]] >= DOWN_NS
    ]


def _gave_way(signals: Signals, times_ns: Times, height_m: Array, row: int, length_m: float, down_m: float) -> bool:
    """Whether a robot that is low from `row` on came down against its commands, or dropped."""
    around_ns = times_ns[row : row + DOWN_NS // STEP_NS]
    kp = signals.get("commanded_kp")
    if kp and np.mean(kp.at(around_ns) > 0) > 0.5:
        asked_m = _leg_height_m(signals, "commanded_position", around_ns)
        if np.isfinite(asked_m).any() and np.nanmedian(asked_m) < 1.3 * down_m:
            return False
        if np.isfinite(asked_m).any():
            return True
    body = signals.robot.kinematics if signals.robot else None
    if body and len(body.feet) == 2:
        return True  # No biped comes down well without being told how.
    near = slice(max(row - 25, 0), row + 5)
    speeds_m_s = (height_m[near][:-4] - height_m[near][4:]) / (times_ns[near][4:] - times_ns[near][:-4]) * 1e9
    return bool((speeds_m_s > DROP_SHARE * np.sqrt(9.81 * length_m)).any())


def _left_level(values: Array, margin: float) -> int:
    """The row after the last one at which a rising signal was still near its earlier level."""
    known = values[np.isfinite(values)]
    if not len(known):
        return len(values)
    return int(np.flatnonzero(values <= np.median(known[: len(known) // 2 + 1]) + margin)[-1]) + 1
