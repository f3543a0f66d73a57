"""What is particular to the demo: its robot, its policy, and what its named faults do."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.deployments import load_deployment
from g1_flight_recorder.policy.observation import ObservationBuilder, Sensors
from g1_flight_recorder.robots import Robot, shipped_robot
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim import disturbances as kinds
from g1_flight_recorder.sim.faults import Fault

NAME, LAYOUT = "demo", "holosoma_g1"
CONTROLLER = "g1_walk"
REVISION = "mujoco"
START_HEIGHT_M = 0.79
WALK = (0.5, 0.0, 0.0)
# The second controller puts each rotor on a spring of 10 Hz, with a damping ratio of 2.
_RIVAL_RAD_S = 2 * np.pi * 10


@cache
def demo_deployment() -> Deployment:
    """The G1's walking policy that the demo runs."""
    return replace(load_deployment(LAYOUT, shipped_robot("g1_29dof"), policy=assets.fetch(assets.POLICY)), name=NAME)


def is_demo(deployment: object) -> bool:
    """Whether it runs one of the demo's two policies."""
    return getattr(deployment, "policy_sha256", None) in (assets.POLICY.sha256, assets.OTHER_POLICY.sha256)


def deployment_named(
    deploy: str | Path | None, robot: Robot | None = None, policy: str | Path | None = None, **options: Any
) -> Deployment:
    """What `--deploy` names, with `policy` in place of its own file. None and `demo` are the demo's."""
    if deploy and (str(deploy) != NAME or Path(deploy).exists()):
        return load_deployment(deploy, robot, policy=policy, **options)
    if not policy and (robot is None or robot.joint_names == demo_deployment().robot.joint_names):
        return demo_deployment()
    loaded = load_deployment(LAYOUT, robot, policy=policy or assets.fetch(assets.POLICY))
    return replace(loaded, name=Path(policy).stem if policy else NAME)


def with_policy(deployment: Deployment, policy: Path) -> Deployment:
    """A deployment with another checkpoint, which doesn't inherit its normaliser.

    Raises:
        G1Error: The checkpoint doesn't take its observation, or doesn't drive its joints.
    """
    if deployment.policy_sha256 == assets.POLICY.sha256 and deployment.sha256 == demo_deployment().sha256:
        return deployment_named(None, deployment.robot, policy)  # It brings its own gains.
    files: dict[str, Any] = {"policy_path": policy.absolute(), "policy_sha256": checkpoint_sha256(policy)}
    changed = replace(deployment, name=policy.stem, normalizer_path=None, normalizer_sha256="", **files)
    builder, still = ObservationBuilder(changed), np.zeros(3)
    builder.step(Sensors(np.eye(4)[0], still, changed.rest_pose, 0 * changed.rest_pose, still), still, builder.start())
    return changed


def demo_disturbance(fault: Fault, robot: Robot) -> kinds.Disturbance:
    """What one of the named faults does to a robot."""
    rotors = {joint.name: joint.armature_kg_m2 for joint in robot.joints if joint.armature_kg_m2}
    fields: dict[str, dict[str, Any]] = {
        "push": {"kind": "push", "size": abs(fault.size), "direction": (0, np.sign(fault.size), 0)},
        "weak-knee": {"kind": "motor_gains", "size": fault.size, "joint": _first(robot, "left_knee", "calf", "knee")},
        "sensor-delay": {"kind": "sensor_latency", "size": fault.size},
        "sensor-dropout": {"kind": "sensor_dropout"},
        "policy-stall": {"kind": "controller_stall"},
        "nan-action": {"kind": "non_finite_input"},
        "arm-runaway": {"kind": "action_drift", "size": fault.size, "joint": _first(robot, "left_shoulder_pitch")},
        "second-controller": {
            "kind": "second_controller",
            "kp": {name: armature * _RIVAL_RAD_S**2 for name, armature in rotors.items()},
            "kd": {name: 4 * armature * _RIVAL_RAD_S for name, armature in rotors.items()},
        },
        "link-loss": {"kind": "link_loss"},
        "stop-button": {"kind": "stop_button"},
    }
    if fields[fault.name].get("joint", "") is None:
        raise G1Error(f"{robot.name} has no joint that the fault {fault.name} could act on.")
    return kinds.disturbance_from({"start_s": fault.start_s, "duration_s": fault.duration_s, **fields[fault.name]})


def _first(robot: Robot, *parts: str) -> str | None:
    return next((name for part in parts for name in robot.joint_names if part in name), None)
