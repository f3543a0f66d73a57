"""Carries an incident's start state into another MuJoCo model, by joint name, or under another controller.

The model may have further joints or fewer, but not both, and a name's prefix, as in `robot/`, is ignored. Position
servos get the recorded targets, and a robot that would begin inside the floor is raised.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from g1_common.errors import name_some, require
from g1_state_tools.lanes.backend import LaneError
from g1_state_tools.store.start_state import Scene, StartState

if TYPE_CHECKING:
    import mujoco
else:
    mujoco = require("mujoco", extra="sim")

# A controller's state may have these keys, under which a tap or a recorder is given its memory.
MEMORY = ("controller_state", "recurrent_state")
# The keys that only the state of the simulated robot's own controller has.
SIMULATORS_KEYS = frozenset({"fault", "drive"})
# A foot that lands sinks into MuJoCo's soft floor by less than this.
SUNK_M = 0.015
_FACTS = {"mass_kg": "The total mass in kg", "friction": "The range of friction", "timestep_s": "The time step in s"}


def incident_of(start: StartState) -> Mapping[str, Any] | None:
    """The provenance of the incident's state that this one is, or that a lane reached it from."""
    source = start.provenance
    while isinstance(source, dict) and "incident_id" not in source:
        source = source.get("started_from")  # type: ignore[assignment]
    return source if isinstance(source, dict) else None


def model_facts(model: mujoco.MjModel) -> dict[str, str]:
    """A few numbers by which people can compare two models."""
    friction = model.geom_friction[(model.geom_contype | model.geom_conaffinity) > 0, 0]
    ends = dict.fromkeys(f"{each:.3g}" for each in np.sort(friction)[[0, -1]]) if friction.size else ["none"]
    mass_kg, timestep_s = f"{model.body_mass.sum():.4g}", f"{model.opt.timestep:g}"
    return {"mass_kg": mass_kg, "friction": " to ".join(ends), "timestep_s": timestep_s}


def differing_fields(saved: Scene, own: Scene) -> list[str]:
    """The fields that shape the physics and are not the same in two models."""
    there, here = (scene.identity.get("model", {}) for scene in (saved, own))
    return sorted(name for name in there.keys() | here.keys() if there.get(name) != here.get(name))


def posed(start: StartState, own: Scene, model: mujoco.MjModel, targets: Any) -> tuple[mujoco.MjData, list[str]]:
    """A simulation of `model` with the state's base and joints, and sentences on what differs.

    Args:
        own: The model's scene.
        targets: The angles that the state's motors were driving to, in the order of its actuators, or None.

    Raises:
        LaneError: The model doesn't hold the state's robot.
    """
    if "joints" not in start.scene.recipe:
        raise LaneError(
            "The start state is of another model, and is too old to name its joints. Make it again with: "
            "g1-incident start-state"
        )
    there, here = _single_joints(start.scene), _single_joints(own)
    shared = [name for name in there if name in here]
    roots = model.body_rootid[model.jnt_bodyid]
    root = np.bincount([roots[here[name]["number"]] for name in shared] or [0]).argmax()
    limbs = [name for name, joint in here.items() if roots[joint["number"]] == root]
    lacking, further = [name for name in there if name not in limbs], [name for name in limbs if name not in there]
    # Two robots may share some names, as a G1 and an H1 do. One with hands or with fewer joints is still a G1.
    if not shared or (lacking and further):
        raise LaneError(
            f"The start state is for another robot ({start.scene.name}) than this lane has ({own.name}). The lane's "
            f"model lacks the joints {name_some(lacking)}."
        )
    base = next((joint for joint in start.scene.recipe["joints"] if np.diff(joint["qvel"]) == 6), None)
    free = np.flatnonzero((model.jnt_bodyid == root) & (model.jnt_type == mujoco.mjtJoint.mjJNT_FREE))
    if base and not free.size:
        raise LaneError(f"The robot in this lane's model ({own.name}) has no free joint, so its base can't be placed.")
    pairs = [(there[name], here[name]) for name in shared] + ([(base, own.recipe["joints"][free[0]])] if base else [])
    data = mujoco.MjData(model)
    data.time = start.entries["time"].item()
    for saved, joint in pairs:
        for part in ("qpos", "qvel"):
            getattr(data, part)[slice(*joint[part])] = start.entries[part][slice(*saved[part])]
    _set_controls(start, model, data, targets)
    notes = _compared(start.scene, own)
    if lacking:
        notes.append(f"The model lacks these joints, whose values were dropped: {name_some(lacking)}.")
    if further:
        notes.append(f"The state lacks these joints, which begin as the model has them: {name_some(further)}.")
    if base and (depth_m := _depth_m(model, data, root)) > SUNK_M:
        data.qpos[model.jnt_qposadr[free[0]] + 2] += depth_m
        notes.append(f"The robot was raised by {1000 * depth_m:.0f} mm, since it began inside the floor.")
    return data, notes


def with_recorded_memory(start: StartState, fresh: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The state of a controller that the start state was not saved under, and sentences on what it lacks."""
    state, recorded, taken = dict(fresh), start.provenance.get("memory", {}), []
    for name in MEMORY:
        if name in state and (own := np.asarray(state[name])).size == len(recorded.get(name, ())) > 0:
            state[name] = np.reshape(recorded[name], own.shape).astype(own.dtype)
            taken.append(name)
    note = "The state was saved under another controller, so this lane's begins as it was made"
    return state, [note + (f", but with the recorded {' and '.join(taken)}." if taken else ".")]


def plain_name(name: str) -> str:
    """A joint's name without the prefix that it gets in a scene, as in mjlab's `robot/left_knee_joint`."""
    return name.rpartition("/")[2]


def _single_joints(scene: Scene) -> dict[str, dict[str, Any]]:
    """The hinges and slides by name. Of two robots in a scene, the first has the names."""
    found: dict[str, dict[str, Any]] = {}
    for number, joint in enumerate(scene.recipe["joints"]):
        if joint["name"] and np.diff(joint["qvel"]) == 1:
            found.setdefault(plain_name(joint["name"]), joint | {"number": number})
    return found


def _compared(saved: Scene, own: Scene) -> list[str]:
    there, here = (scene.recipe.get("facts", {}) for scene in (saved, own))
    fields = name_some(differing_fields(saved, own), 8)
    return [
        f"The state was loaded by joint name, since this lane's model differs from the state's in {fields}.",
        *(
            f"{title} is {here[key]} here, and was {there[key]}."
            for key, title in _FACTS.items()
            if there.get(key, here[key]) != here[key]
        ),
    ]


def _set_controls(start: StartState, model: mujoco.MjModel, data: mujoco.MjData, targets: Any) -> None:
    """A position servo gets the state's target, or else holds its angle. A motor gets the state's torque."""
    places = {plain_name(name): at for at, name in enumerate(start.scene.recipe.get("actuated", ()))}
    for motor in np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT):
        joint, gear = model.joint(model.actuator_trnid[motor, 0]), model.actuator_gear[motor, 0]
        gain, at = model.actuator_gainprm[motor, 0], places.get(plain_name(joint.name))
        if model.actuator_biastype[motor] == mujoco.mjtBias.mjBIAS_NONE:
            if at is not None and targets is not None and gain * gear:
                data.ctrl[motor] = start.entries["ctrl"][at] / (gain * gear)
        elif gain and model.actuator_biasprm[motor, 1] == -gain:
            data.ctrl[motor] = gear * (data.qpos[joint.qposadr[0]] if at is None or targets is None else targets[at])


def _depth_m(model: mujoco.MjModel, data: mujoco.MjData, root: Any) -> float:
    """How deep the robot is in anything that doesn't move."""
    mujoco.mj_forward(model, data)
    bodies = model.geom_bodyid[data.contact.geom]
    touching = (model.body_rootid[bodies] == root).any(axis=1) & (model.body_weldid[bodies] == 0).any(axis=1)
    return -float(data.contact.dist[touching].min(initial=0.0))
