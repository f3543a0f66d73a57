"""The robot and its cause in a viewer's 3D panel, as standard ROS messages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.analysis.pose import CausePlace, PoseFrames, sides, size_m
from g1_flight_recorder.cdr.encode import by_letter, header

_MARKERS = "visualization_msgs/msg/MarkerArray"
_ARROW, _SPHERE, _CYLINDER, _TEXT = 0, 2, 3, 9  # visualization_msgs/Marker's types
_DELETE_ALL = 3  # Its action
_RED = (0.81, 0.18, 0.18)
_COLOURS = {"left": (0.15, 0.39, 0.79), "right": (0.6, 0.64, 0.7), "middle": (0.36, 0.41, 0.47)}
_UNTURNED = {"w": 1.0}


class RobotTopic(NamedTuple):
    """Messages that are still to be encoded. Times are on the window clock."""

    name: str
    type: str
    times_ns: NDArray[np.int64]
    messages: Sequence[dict[str, Any]]


def topics(moving: PoseFrames, place: CausePlace | None, stamps_ns: Sequence[int], t0_ns: int) -> list[RobotTopic]:
    """`stamps_ns` are the frames' times on the file's clock."""
    body, (root, *limbs) = moving.body, moving.body.links
    turns = [body.link_turn(link, moving.angles_rad).tolist() for link in limbs]
    transforms, states = [], []
    for frame, stamp_ns in enumerate(stamps_ns):
        links = [("world", root.name, moving.poses.position_m[frame, 0], moving.poses.quaternion[frame, 0])]
        links += [(str(k.parent), k.name, k.offset_m, turn[frame]) for k, turn in zip(limbs, turns, strict=True)]
        placed = [
            {
                "header": header(stamp_ns, parent),
                "child_frame_id": name,
                "transform": {"translation": by_letter("xyz", offset_m), "rotation": by_letter("wxyz", turn)},
            }
            for parent, name, offset_m, turn in links
        ]
        transforms.append({"transforms": placed})
        states.append({"header": header(stamp_ns), "name": body.joint_names, "position": moving.angles_rad[frame]})
    bones = [marker | {"id": number} for number, marker in enumerate(_bones(moving, place, stamps_ns[0]))]
    found = [
        RobotTopic("/derived/tf", "tf2_msgs/msg/TFMessage", moving.time_ns, transforms),
        RobotTopic("/derived/joint_states", "sensor_msgs/msg/JointState", moving.time_ns, states),
        RobotTopic("/derived/robot", _MARKERS, moving.time_ns[:1], [{"markers": bones}]),
    ]
    if place:
        marks = [{"markers": each} for each in _marks(moving, place, stamps_ns, (moving.time_ns - t0_ns) / 1e9)]
        found.append(RobotTopic("/derived/cause", _MARKERS, moving.time_ns, marks))
    return found


def scene(moving: PoseFrames, marker_topics: Sequence[str]) -> dict[str, Any]:
    """The 3D panel's settings, with the camera far enough away for the robot's whole path."""
    path_m = moving.poses.position_m[:, 0]
    camera = {
        "distance": round(2.4 * size_m(moving.body) + float(np.ptp(path_m[:, :2], axis=0).max()) / 2, 2),
        "targetOffset": np.median(path_m, axis=0).round(2).tolist(),
        "phi": 70,
        "thetaOffset": 120,
        "perspective": True,
        "near": 0.05,
    }
    grid = {"layerId": "foxglove.Grid", "instanceId": "grid", "visible": True, "size": 20, "divisions": 40}
    return {
        "followTf": "world",
        "cameraState": camera,
        "topics": {topic: {"visible": True} for topic in marker_topics},
        "layers": {"grid": grid},
        "scene": {"transforms": {"showLabel": False, "axisScale": 0, "lineWidth": 0, "enablePreloading": True}},
    }


def _bones(moving: PoseFrames, place: CausePlace | None, stamp_ns: int) -> Iterator[dict[str, Any]]:
    """Each bone as a cylinder and two spheres. They are locked to their links, so one message serves throughout."""
    for number, (bone, side) in enumerate(zip(moving.body.bones, sides(moving.body), strict=True)):
        start, end, width_m = np.array(bone.start_m), np.array(bone.end_m), 2 * bone.radius_m
        x, y, z = end - start
        length_m = float(np.linalg.norm(end - start))
        # The shortest turn from a cylinder's own axis, z, to the bone's, with the bone taken from its lower end.
        turn = np.array([length_m + abs(z) or 1, *np.copysign(1, z) * np.array([-y, x]), 0])
        rgb = _RED if place and number in place.bones else _COLOURS[side]
        for kind, centre, height_m in (
            (_CYLINDER, (start + end) / 2, length_m),
            (_SPHERE, start, width_m),
            (_SPHERE, end, width_m),
        ):
            yield {
                "header": header(stamp_ns, bone.link),
                "ns": "robot",
                "type": kind,
                "pose": {
                    "position": by_letter("xyz", centre),
                    "orientation": by_letter("wxyz", turn / np.linalg.norm(turn)),
                },
                "scale": by_letter("xyz", (width_m, width_m, height_m)),
                "color": by_letter("rgba", (*rgb, 1)),
                "frame_locked": True,
            }


def _marks(
    moving: PoseFrames, place: CausePlace, stamps_ns: Sequence[int], times_s: NDArray[np.float64]
) -> Iterator[list[dict[str, Any]]]:
    """For each frame, the cause's label with its force or a ball around its joint, or else an order to clear them."""
    size = size_m(moving.body)
    points_m = moving.body.point_on(moving.poses, place.link, place.point_m)
    for stamp_ns, time_s, point_m in zip(stamps_ns, times_s, points_m, strict=True):
        common = {"header": header(stamp_ns, "world"), "ns": "cause", "color": by_letter("rgba", (*_RED, 1))}
        if not place.span_s[0] <= time_s <= place.span_s[1]:
            yield [common | {"action": _DELETE_ALL}]
            continue
        if place.direction is None:
            mark = _at(point_m, _SPHERE, np.full(3, 0.16 * size)) | {"color": by_letter("rgba", (*_RED, 0.4))}
        else:
            ends_m = point_m + 0.45 * size * np.outer((0, 1) if place.pulls else (-1, 0), place.direction)
            mark = _at(np.zeros(3), _ARROW, size * np.array([0.025, 0.06, 0.08]))
            mark["points"] = [by_letter("xyz", end_m) for end_m in ends_m]
        label = _at(np.array([*point_m[:2], 1.15 * size]), _TEXT, np.full(3, 0.07 * size))
        yield [common | mark, common | label | {"id": 1, "text": place.label}]


def _at(point_m: NDArray[np.float64], kind: int, scale_m: NDArray[np.float64]) -> dict[str, Any]:
    pose = {"position": by_letter("xyz", point_m), "orientation": _UNTURNED}
    return {"type": kind, "pose": pose, "scale": by_letter("xyz", scale_m)}
