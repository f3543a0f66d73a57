"""The values of a MuJoCo state by joint name, with no simulator."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from g1_common.errors import G1Error
from g1_state_tools.store.start_state import StartState


class JointPlace(NamedTuple):
    """Where one joint's values are in the entries `qpos` and `qvel`."""

    name: str
    qpos: slice
    qvel: slice

    @property
    def is_free(self) -> bool:
        """Its values are a position and a quaternion, a velocity in the world's frame, and rates in its own."""
        return bool(self.qpos.stop - self.qpos.start == 7)

    @property
    def is_scalar(self) -> bool:
        """It is a hinge or a slide."""
        return bool(self.qpos.stop - self.qpos.start == 1)


def joint_places(start: StartState) -> list[JointPlace]:
    """The joints in the model's order. There are none if the state doesn't name them. One with no name is numbered."""
    try:
        places = [
            JointPlace(str(joint["name"] or f"joint_{number}"), slice(*joint["qpos"]), slice(*joint["qvel"]))
            for number, joint in enumerate(start.scene.recipe.get("joints", ()))
        ]
        sizes = {(start.entries["qpos"][each.qpos].size, start.entries["qvel"][each.qvel].size) for each in places}
    except (LookupError, TypeError):
        sizes = {(0, 0)}
    if not sizes <= {(1, 1), (4, 3), (7, 6)}:
        raise G1Error("The state is damaged: its list of joints doesn't fit its qpos and qvel.")
    return places


def by_joint(start: StartState) -> dict[str, dict[str, Any]]:
    """Each joint's position and velocity, as JSON values. A free joint has its orientation and tilt too."""
    found: dict[str, dict[str, Any]] = {}
    for joint in joint_places(start):
        qpos, qvel = start.entries["qpos"][joint.qpos].tolist(), start.entries["qvel"][joint.qvel].tolist()
        if joint.is_free:
            w, x, y, z = qpos[3:]
            found[joint.name] = {
                "position": qpos[:3],
                "orientation": qpos[3:],
                "tilt_rad": 2 * math.atan2(math.hypot(x, y), math.hypot(w, z)),
                "velocity": qvel[:3],
                "angular_velocity": qvel[3:],
            }
        elif joint.is_scalar:
            found[joint.name] = {"position": qpos[0], "velocity": qvel[0]}
        else:
            found[joint.name] = {"orientation": qpos, "angular_velocity": qvel}
    return found
