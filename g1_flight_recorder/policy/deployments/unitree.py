"""Reads the `deploy.yaml` of unitree_rl_lab, unitree_rl_mjlab and their descendants, as their C++ reads it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from g1_flight_recorder.policy.base import PolicyError
from g1_flight_recorder.policy.deployments.documents import read_yaml
from g1_flight_recorder.policy.terms.commands import UNITREE_STANDING_BELOW
from g1_flight_recorder.policy.terms.registry import is_term

_SWITCHES = ("scale_first", "use_gym_history")
_RANGES = ("lin_vel_x", "lin_vel_y", "ang_vel_z")
_JOINT_TERMS = ("joint_pos", "joint_pos_rel", "joint_vel_rel")
_PLAIN_TERMS = ("base_ang_vel", "projected_gravity", "base_lin_vel", "last_action", "velocity_commands")


def is_deploy_yaml(document: Mapping[str, Any]) -> bool:
    """Whether a YAML file is of this kind."""
    return "joint_ids_map" in document and "observations" in document


def read_deploy_yaml(document: Mapping[str, Any], path: Path, inputs: list[str]) -> dict[str, Any]:
    """The same description in our format. `inputs` are the policy's, which give the order of groups of terms."""
    slots = [int(slot) for slot in document["joint_ids_map"]]
    if list(document["actions"]) != ["JointPositionAction"] and len(document["actions"]) != 1:
        raise ValueError(f"actions: only one JointPositionAction is supported, not {', '.join(document['actions'])}")
    ((kind, action),) = document["actions"].items()
    if "velocity" in kind.lower():
        raise ValueError(f"actions: {kind} is not supported, since only targets of position are")
    observed = document["observations"]
    ungrouped = any(isinstance(term, Mapping) and "params" in term for term in observed.values())
    names = [name for name in inputs if name in observed] or list(observed)
    groups = [observed] if ungrouped else [observed[name] for name in names]
    by_time = any(group.get("use_gym_history") for group in groups)
    terms = [term for group in groups for term in _terms(group, by_time)]
    if by_time and len(groups) > 1:
        raise ValueError("observations: use_gym_history is supported for one group of terms only")
    description = {
        "period_s": document["step_dt"],
        "joints": slots,
        "default_pose": document["default_joint_pos"],
        "action_joints": [slots[place] for place in action.get("joint_ids") or range(len(slots))],
        "action_scale": 1.0 if action.get("scale") is None else action["scale"],
        "action_offset": action.get("offset") or 0.0,
        "target_limits": action.get("clip"),
        "kp": _gains(document, "stiffness", slots),
        "kd": _gains(document, "damping", slots),
        "command_source": "other" if any("keyboard_velocity_commands" in group for group in groups) else "remote",
        "terms": terms,
    }
    if ranges := ((document.get("commands") or {}).get("base_velocity") or {}).get("ranges"):
        description["command_ranges"] = [ranges[axis] for axis in _RANGES]
    if any(term["name"].startswith("motion_") for term in terms):
        description |= _motion(path)
    if any("gait_phase" in group for group in groups):
        note = "gait_phase is taken to go on while the robot stands, though some stacks set it to zero then."
        description["notes"] = [*description.get("notes", ()), note]
    return description


def _gains(document: Mapping[str, Any], key: str, slots: list[int]) -> dict[int, Any]:
    """Gains are in the motors' order, unlike all else. A file for a robot with empty slots leaves those out."""
    gains = list(document[key])
    if len(gains) > max(slots):
        return {slot: gains[slot] for slot in slots}
    if len(gains) != len(slots):
        raise ValueError(f"{key} has {len(gains)} values, for {len(slots)} joints")
    return dict(zip(sorted(slots), gains, strict=True))


def _terms(group: Mapping[str, Any], by_time: bool) -> list[dict[str, Any]]:
    terms: list[dict[str, Any]] = []
    scale_first = False
    for name, given in group.items():
        if name == "scale_first":  # It holds for the terms below it.
            scale_first = bool(given)
        if name in _SWITCHES:
            continue
        term = {
            "scale": 1.0 if given.get("scale") is None else given["scale"],
            "clip": given.get("clip"),
            "history": given.get("history_length") or 1,
            "scale_first": scale_first,
            "by_time": by_time,
        }
        terms.append(term | _meaning(str(name), given.get("params") or {}))
    return terms


def _meaning(name: str, params: Mapping[str, Any]) -> dict[str, Any]:
    if name in _JOINT_TERMS:
        return {"name": name, "columns": (params.get("asset_cfg") or {}).get("joint_ids") or None}
    if name == "keyboard_velocity_commands":
        return {"name": "velocity_commands"}
    if name == "gait_phase" or (name == "gait_phase_my" and not is_term(name)):
        # The phase advances before each use, and the reset uses it once.
        standing = {"standing_below": UNITREE_STANDING_BELOW if name == "gait_phase_my" else None}
        return {"name": "gait_phase", "params": {"period_s": params["period"], "first_tick": 2} | standing}
    own = {key: value for key, value in params.items() if key not in ("command_name", "asset_cfg")}
    return {"name": name, "params": {} if name in _PLAIN_TERMS else own}


def _motion(path: Path) -> dict[str, Any]:
    """The controller's own config.yaml names the motion's file and rate. Without it, the one file here is taken."""
    files = sorted(file for file in path.parent.iterdir() if file.suffix.lower() in (".csv", ".npz"))
    for folder in list(path.absolute().parents)[:7]:
        for config in (folder / "config.yaml", *sorted(folder.glob("deploy/robots/*/config/config.yaml"))):
            with suppress(PolicyError, AttributeError):
                for state in read_yaml(config).get("FSM", {}).values():
                    for file in files:
                        if Path(str(state.get("motion_file"))).name == file.name:
                            start_s = state.get("time_start") or 0
                            return {"motion": {"file": file, "fps": state.get("fps", 50), "start_s": start_s}}
    if len(files) != 1:
        return {}
    note = f"{files[0].name} is taken to have 30 rows a second, since no config.yaml gives its fps."
    return {"motion": {"file": files[0]}, "notes": [note] if files[0].suffix.lower() == ".csv" else []}
