"""Describes how a manager-based environment runs its policy, in the format of docs/deployments.md."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.embedded.managers.articulations import Articulation, action_terms, selected, term_name
from g1_flight_recorder.embedded.names import RecorderError
from g1_flight_recorder.policy.sensors import TORSO_LINK

NAME = "training"

_JOINT_TERMS = {
    "joint_pos": "joint_pos",
    "joint_pos_rel": "joint_pos_rel",
    "joint_vel": "joint_vel_rel",
    "joint_vel_rel": "joint_vel_rel",
}
# By the number of mjtSensor.
_GYRO = 3
_SENSOR_TERMS = {2: "base_lin_vel", _GYRO: "base_ang_vel"}
_USUAL = {"scale": 1.0, "history": 1, "by_time": False, "params": {}}
_AXES = ("lin_vel_x", "lin_vel_y", "ang_vel_z")


def position_terms(robot: Articulation) -> list[Any]:
    """The action terms, if each sets position targets of the robot's joints. Otherwise none."""
    terms = action_terms(robot.env)
    kinds = ({kind.__name__ for kind in type(term).__mro__} for term in terms)
    fit = all("JointPositionAction" in each for each in kinds) and all(map(robot.action_joints, terms))
    return terms if fit else []


def action_layout(robot: Articulation) -> dict[str, list[Any]]:
    """The joint, scale and offset of each action, by their names in a PolicyIdentity. Empty for other actions."""
    if not (terms := position_terms(robot)):
        return {}
    joints = [name for term in terms for name in robot.action_joints(term)]
    pose = robot.default_pose()[[robot.joint_names.index(name) for name in joints]]
    by_default = np.concatenate([np.full(term.action_dim, term.cfg.use_default_offset) for term in terms])
    scale, offset = (
        np.concatenate([_first_row(getattr(term, key), term.action_dim) for term in terms])
        for key in ("_scale", "_offset")
    )
    offset = np.where(by_default, pose, offset)
    return {"joint_order": joints, "action_scale": _plain(scale), "default_pose": _plain(offset)}


def observation_terms(env: Any, groups: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """The group and the configuration of each term of these groups, in order."""
    return ((group, cfg) for group in groups for cfg in env.observation_manager._group_obs_term_cfgs[group])


def describe(robot: Articulation, groups: Sequence[str], action_clip: float | None) -> dict[str, Any]:
    """The description. A term that this program doesn't know keeps the name of its function.

    Raises:
        RecorderError: The format can't describe the environment.
    """
    if not (layout := action_layout(robot)):
        raise RecorderError("its actions are not all position targets of the robot's joints (JointPositionAction)")
    if not groups:
        raise RecorderError("what is recorded as the observation is not a list of its observation groups")
    env, gains, driven = robot.env, robot.gains(), layout["joint_order"]
    targets = dict(zip(robot.joint_names, _plain(arrays.to_host(robot.targets())[0]), strict=True))
    limits = [pair for term in position_terms(robot) for pair in _target_limits(term)]
    document = {
        "name": NAME,
        "period_s": float(env.step_dt),
        "joints": list(robot.joint_names),
        "default_pose": _plain(robot.default_pose()),
        "action_joints": driven,
        "action_scale": layout["action_scale"],
        "action_offset": layout["default_pose"],
        "action_clip": action_clip and float(action_clip),
        "target_limits": limits if np.isfinite(limits).any() else None,
        "held": {name: targets[name] for name in gains if name not in driven},
        "kp": {name: kp for name, (kp, _) in gains.items()},
        "kd": {name: kd for name, (_, kd) in gains.items()},
        "command_source": "other",
    }
    terms = [_meaning(robot, cfg, document) | _layout(env, group, cfg) for group, cfg in observation_terms(env, groups)]
    plain = [{key: value for key, value in term.items() if value != _USUAL.get(key)} for term in terms]
    return {key: value for key, value in document.items() if value not in (None, {})} | {"terms": plain}


def observation_noise(robot: Articulation, groups: Sequence[str], terms: Sequence[Any]) -> dict[str, float | None]:
    """By the name of each described term that training alters, its largest error before scaling. None is any."""
    found: dict[str, float | None] = {}
    poses = arrays.to_host(robot.field("default_joint_pos"))
    for (_, cfg), term in zip(observation_terms(robot.env, groups), terms, strict=True):
        name, bound = term["name"], _noise_bound(cfg)
        if name == "joint_pos_rel":
            bound += np.abs(poses - robot.default_pose()).max()
        if cfg.params.get("biased"):
            bound += _encoder_bias_rad(robot)
        if bound:
            found[name] = None if np.isinf(bound) or found.get(name, 0) is None else max(bound, found.get(name) or 0)
    return found


def _encoder_bias_rad(robot: Articulation) -> float:
    """The largest now, or that an event can still draw."""
    events = robot.env.event_manager
    params = [events.get_term_cfg(name).params for names in events.active_terms.values() for name in names]
    ends = [end for each in params for end in each.get("bias_range", ())]
    return float(np.abs([*ends, *arrays.to_host(robot.field("encoder_bias")).ravel()]).max())


def _noise_bound(cfg: Any) -> float:
    noise = cfg.noise
    if getattr(cfg, "modifiers", None) or (noise and not (hasattr(noise, "n_max") and noise.operation == "add")):
        return np.inf
    return max(float(np.abs(arrays.to_host(end)).max()) for end in (noise.n_min, noise.n_max)) if noise else 0.0


def _layout(env: Any, group: str, cfg: Any) -> dict[str, Any]:
    time_major = getattr(env.observation_manager, "_group_obs_time_major", {}).get(group, False)
    scale = [1.0] if cfg.scale is None else _plain(np.atleast_2d(arrays.to_host(cfg.scale))[0])
    return {
        "scale": scale if len(scale) > 1 else scale[0],
        "clip": [float(end) for end in cfg.clip] if cfg.clip else None,
        "history": max(cfg.history_length, 1),
        "by_time": bool(cfg.history_length and (time_major or not cfg.flatten_history_dim)),
    }


def _meaning(robot: Articulation, cfg: Any, document: dict[str, Any]) -> dict[str, Any]:
    """Which of our terms a function is. What it tells of the whole deployment goes into `document`."""
    env, name, params = robot.env, term_name(cfg.func), cfg.params
    asset = params.get("asset_cfg")
    if name in _JOINT_TERMS and (asset is None or env.scene[asset.name] is robot.asset):
        everything = list(range(len(robot.joint_names)))
        columns = selected(asset.joint_ids, len(everything)) if asset else everything
        return {"name": _JOINT_TERMS[name], "columns": None if columns == everything else columns}
    if name in _JOINT_TERMS:
        return {"name": f"{asset.name}_{name}"}
    if name == "last_action" and params.get("action_name"):
        driven = robot.action_joints(env.action_manager.get_term(params["action_name"]))
        columns = [document["action_joints"].index(joint) for joint in driven]
        return {"name": name, "columns": None if len(columns) == len(document["action_joints"]) else columns}
    if name == "generated_commands":
        return _command(env.command_manager.get_term(params["command_name"]).cfg, params["command_name"], document)
    if name == "builtin_sensor":
        return _sensor(env.sim.mj_model, params["sensor_name"], document)
    if name in ("gait_phase", "phase") and "period" in params:  # Unitree's, for Isaac Lab and for mjlab.
        standing = {"standing_below": params.get("command_threshold", 0.1)} if name == "phase" else {}
        return {"name": "gait_phase", "params": {"period_s": params["period"]} | standing}
    own = {key: value for key, value in params.items() if isinstance(value, (int, float)) and key != "biased"}
    return {"name": name, "params": own}


def _command(cfg: Any, name: str, document: dict[str, Any]) -> dict[str, Any]:
    if hasattr(cfg, "motion_file"):
        document["motion"] = {"file": str(Path(cfg.motion_file).absolute()), "anchor": cfg.anchor_body_name}
        return {"name": "motion_command"}
    # A curriculum widens `ranges` up to `limit_ranges`, in Unitree's tasks.
    ranges = getattr(cfg, "limit_ranges", None) or getattr(cfg, "ranges", None)
    if not all(hasattr(ranges, axis) for axis in _AXES):
        return {"name": f"{name}_command"}
    document["command_ranges"] = [[float(end) for end in getattr(ranges, axis)] for axis in _AXES]
    return {"name": "velocity_commands"}


def _sensor(model: Any, name: str, document: dict[str, Any]) -> dict[str, Any]:
    sensor = model.sensor(name)
    if (kind := int(sensor.type[0])) in _SENSOR_TERMS:
        site = model.site(int(sensor.objid[0]))
        body = model.body(int(site.bodyid[0]))
        on_torso = kind == _GYRO and body.name.endswith(f"/{TORSO_LINK}")
        if abs(site.quat[0]) > 1 - 1e-9 and (body.rootid[0] == body.id or on_torso):
            document |= {"gyro_imu": "torso"} if body.rootid[0] != body.id else {}
            return {"name": _SENSOR_TERMS[kind]}
    return {"name": name.rpartition("/")[2]}


def _target_limits(term: Any) -> list[Any]:
    unlimited = np.full((term.action_dim, 2), [-np.inf, np.inf])
    return _plain(unlimited if term.cfg.clip is None else arrays.to_host(term._clip[0]))


def _first_row(value: Any, width: int) -> Any:
    return np.broadcast_to(np.atleast_2d(arrays.to_host(value))[0], width)


def _plain(values: Any) -> list[Any]:
    """The shortest decimals that are the same in float32, so that 0.3 isn't written as 0.30000001192."""
    return list(np.asarray(values, np.float32).astype(str).astype(np.float64).tolist())
