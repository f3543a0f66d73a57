"""The shipped descriptions, for stacks that build the observation in code, and what those stacks' own files add."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from g1_flight_recorder.policy.deployments.documents import read_yaml
from g1_flight_recorder.resources import share_dir

# A published policy that comes with no description at all.
_BY_SHA256 = {
    "db2eb258494c1297c43d2b9ffa94cdbde97654c2a44cbab0b40fd4b990752a5b": "mujoco_playground_g1",
    "188aea28fac59adc561b6c5effabc8add608aab3955368755e322831de9af652": "asap_g1",
}


def shipped_descriptions() -> dict[str, Path]:
    """The descriptions that come with the package, by name."""
    return {path.stem: path for path in sorted((share_dir("config") / "deployments").glob("*.yaml"))}


def known_policy(sha256: str, metadata: Mapping[str, str]) -> dict[str, Any] | None:
    """The shipped description of a policy that is known by its hash, or by holosoma's metadata."""
    if {"dof_names", "command_ranges"} <= metadata.keys():
        return _shipped("holosoma_g1") | holosoma_gains(metadata)
    return _shipped(_BY_SHA256[sha256]) if sha256 in _BY_SHA256 else None


def holosoma_gains(metadata: Mapping[str, str]) -> dict[str, Any]:
    """The gains that holosoma's exporter stores, if the model has them."""
    return {key: json.loads(metadata[key]) for key in ("kp", "kd") if key in metadata}


def is_gym_config(document: Mapping[str, Any]) -> bool:
    """Whether a YAML file is one of unitree_rl_gym's, for the robot or for MuJoCo."""
    return {"default_angles", "ang_vel_scale", "num_actions"} <= document.keys()


def read_gym_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config's numbers in the layout of its deploy_real.py. One for MuJoCo has no motors, so it is the G1's."""
    description = _shipped("unitree_rl_gym_g1")
    legs = config.get("leg_joint2motor_idx") or list(range(int(config["num_actions"])))
    if "leg_joint2motor_idx" in config:
        arms = config["arm_waist_joint2motor_idx"]
        description |= {"robot": None, "held": dict(zip(arms, config["arm_waist_target"], strict=True))}
        description |= {key: dict(zip(arms, config[f"arm_waist_{key}s"], strict=True)) for key in ("kp", "kd")}
    elif len(legs) != len(description["joints"]):
        raise ValueError("it has no leg_joint2motor_idx. Give the config from deploy/deploy_real/configs")
    for key in ("kp", "kd"):
        description[key] |= dict(zip(legs, config[f"{key}s"], strict=True))
    scales = {"base_ang_vel": "ang_vel", "velocity_commands": "cmd", "joint_pos_rel": "dof_pos"}
    scales["joint_vel_rel"] = "dof_vel"
    for term in description["terms"]:
        if term["name"] in scales:
            term["scale"] = config[f"{scales[term['name']]}_scale"]
    most = config.get("max_cmd", description["stick_scale"])
    imu = "pelvis" if config.get("imu_type") == "torso" else "base"
    return description | {
        "period_s": config.get("control_dt") or config["simulation_dt"] * config["control_decimation"],
        "joints": legs,
        "default_pose": config["default_angles"],
        "action_scale": config["action_scale"],
        "stick_scale": most,
        "command_ranges": [[-each, each] for each in most],
        "gyro_imu": imu,
        "orientation_imu": imu,
    }


def is_asap_config(document: Mapping[str, Any]) -> bool:
    """Whether a YAML file is ASAP's sim2real config."""
    return {"MOTOR_KP", "DEFAULT_DOF_ANGLES", "history_loco_height_config"} <= document.keys()


def read_asap_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config's numbers in the layout of its walking policy."""
    description = _shipped("asap_g1")
    legs, upper = len(description["action_joints"]), config["loco_upper_body_dof_pos"]
    pose = config["DEFAULT_DOF_ANGLES"]
    for term in description["terms"]:
        if term["name"] == "gait_phase":
            term["params"] = {"period_s": config["GAIT_PERIOD"]}
        elif term["name"] == "constant" and len(term["params"]["values"]) == len(upper):
            term["params"] = {"values": upper}
    limits = zip(config["motor_pos_lower_limit_list"], config["motor_pos_upper_limit_list"], strict=True)
    return description | {
        "default_pose": pose,
        "kp": config["MOTOR_KP"],
        "kd": config["MOTOR_KD"],
        "held": {slot: pose[slot] + angle for slot, angle in enumerate(upper, legs)},
        "target_limits": list(limits)[:legs],
    }


def _shipped(name: str) -> dict[str, Any]:
    return read_yaml(shipped_descriptions()[name])
