"""The reference motion of a tracking policy, with a row for each tick."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from g1_flight_recorder.policy.base import PolicyError, Vector
from g1_flight_recorder.policy.onnx_graph import gathered_tables
from g1_flight_recorder.policy.sensors import has_link
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.robots.quaternions import multiply

MAX_MOTION_BYTES = 256 << 20
USUAL_FPS = (30.0, 50.0, 60.0, 120.0)
MAX_TICKS = 1_000_000


@dataclass(frozen=True, eq=False)
class Motion:
    """Joints are in the policy's order, and quaternions are w, x, y, z.

    Attributes:
        anchor_link: The link whose orientation the policy compares with the reference's.
        unrated_file: The .csv file that it was read from, if nothing gave that file's rate.
    """

    joint_position: Vector
    joint_velocity: Vector
    root_orientation: Vector
    anchor_orientation: Vector
    anchor_link: str
    unrated_file: Path | None = None

    def __len__(self) -> int:
        return len(self.joint_position)

    def at(self, table: Vector, tick: Vector) -> Vector:
        """The rows of one of its tables. A tick between two rows blends them, and the last row is held."""
        place = np.clip(tick, 0, len(self) - 1)
        row = place.astype(np.intp)
        share = (place - row)[:, None]
        return np.asarray(table[row] * (1 - share) + table[np.minimum(row + 1, len(self) - 1)] * share)

    def tables(self) -> dict[str, Vector]:
        """What `read_motion` reads back from an .npz file."""
        return {
            "joint_pos": self.joint_position,
            "joint_vel": self.joint_velocity,
            "body_quat_w": self.root_orientation[:, None],
            "anchor_quat_w": self.anchor_orientation,
        }


def read_motion(
    path: Path,
    robot: Robot,
    joints: Sequence[str],
    anchor_link: str,
    period_s: float,
    fps: float | None,
    start_s: float,
) -> Motion:
    """A motion from Unitree's .csv, from mjlab's .npz, or from the tables inside an exported ONNX model.

    Args:
        fps: The rows a second of a .csv file, or None for the likeliest. The other two have a row for each tick.
    """
    try:
        _check_size(path.stat().st_size)
        if path.suffix.lower() == ".csv":
            tables = _from_csv(path, robot, joints, period_s, fps or USUAL_FPS[0], start_s)
        else:
            stored = _from_npz(path) if path.suffix.lower() == ".npz" else gathered_tables(path)
            tables = {name: table[round(start_s / period_s) :] for name, table in stored.items()}
        position, velocity, root = tables["joint_pos"], tables["joint_vel"], tables["body_quat_w"][:, 0]
        if not (position.shape == velocity.shape == (len(root), len(joints)) and root.shape[1:] == (4,) and len(root)):
            raise ValueError(f"its joint_pos has the shape {position.shape}, and the policy has {len(joints)} joints")
        if not all(np.isfinite(table).all() for table in tables.values()):
            raise ValueError("it holds a number that is not finite")
    except KeyError as error:
        raise PolicyError(f"The motion in {path} has no table {error.args[0]}.") from None
    except (OSError, ValueError, IndexError, EOFError, zipfile.BadZipFile) as error:
        raise PolicyError(f"The motion in {path} can't be read: {error}") from None
    if (anchor := tables.get("anchor_quat_w")) is None or anchor.shape != root.shape:
        if not (robot.kinematics and has_link(robot, anchor_link)):
            raise PolicyError(f"The motion's anchor is {anchor_link}, and the robot {robot.name} has no such link.")
        anchor = multiply(root, robot.kinematics.pose_of(anchor_link, robot.in_joint_order(position, joints))[1])
    # A quaternion and its negative are one orientation, but a blend of the two is none.
    flips = np.cumprod(np.where((anchor[1:] * anchor[:-1]).sum(axis=1) < 0, -1, 1))
    unrated = path if fps is None and not start_s and path.suffix.lower() == ".csv" else None
    return Motion(position, velocity, root, anchor * np.append(1, flips)[:, None], anchor_link, unrated)


def _from_npz(path: Path) -> dict[str, Vector]:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        wanted = ("joint_pos", "joint_vel", "body_quat_w", "anchor_quat_w")
        return {name: np.asarray(arrays[name], np.float64) for name in wanted if name in arrays}


def _from_csv(
    path: Path, robot: Robot, joints: Sequence[str], period_s: float, fps: float, start_s: float
) -> dict[str, Vector]:
    """Each row is the root's position, its quaternion x, y, z, w, and the joints in the robot's order."""
    lines = [line.rstrip(", \t") for line in path.read_text("utf-8-sig").splitlines() if line.strip(", \t")]
    if len(lines) < 2 or any(line.count(",") != 6 + len(robot.joints) for line in lines):
        raise ValueError(f"it needs two or more rows, each of {7 + len(robot.joints)} numbers with commas between them")
    rows = np.loadtxt(lines, np.float32, comments=None, delimiter=",", quotechar='"').astype(np.float64)
    position = rows[:, 7:][:, [robot.joint_names.index(name) for name in joints]]
    velocity = np.diff(position, axis=0)[np.minimum(np.arange(len(rows)), len(rows) - 2)] * fps
    duration_s = len(rows) / fps
    if not 0 < (count := int((duration_s - start_s) / period_s) + 1) <= MAX_TICKS:
        raise ValueError(f"it lasts {duration_s:g} s, which gives {count} ticks from {start_s:g} s on")
    # Unitree's loader starts from the nearest row, not from the one before, so its blend can be negative.
    time_s = start_s + np.arange(count) * period_s
    first = np.floor(time_s / duration_s * (len(rows) - 1) + 0.5).astype(np.intp)
    second, blend = np.minimum(first + 1, len(rows) - 1), (time_s * fps - first)[:, None]
    root = rows[:, [6, 3, 4, 5]]
    return {
        "joint_pos": position[first] * (1 - blend) + position[second] * blend,
        "joint_vel": velocity[first] * (1 - blend) + velocity[second] * blend,
        "body_quat_w": _slerp(root[first], root[second], blend)[:, None],
    }


def _slerp(first: Vector, second: Vector, share: Vector) -> Vector:
    cosine = (first * second).sum(axis=1, keepdims=True)
    angle = np.maximum(np.arccos(np.minimum(np.abs(cosine), 1)), 1e-6)
    blend = np.sin((1 - share) * angle) * first + np.sin(share * angle) * np.sign(cosine) * second
    return np.asarray(blend / np.sin(angle))


def _check_size(size: int) -> None:
    if size > MAX_MOTION_BYTES:
        raise ValueError(f"it holds {size} bytes, and at most {MAX_MOTION_BYTES} are read")
