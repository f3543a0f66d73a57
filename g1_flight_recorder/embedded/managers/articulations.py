"""The robot of a manager-based environment, behind one interface for mjlab, Isaac Lab 2 and Isaac Lab 3."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.embedded.names import RecorderError

Gains = dict[str, tuple[float, float]]
_MANAGERS = ("scene", "action_manager", "observation_manager", "termination_manager")


class Articulation:
    """Isaac Lab 2's robot. Every tensor has a row for each environment, and here a quaternion has w first."""

    def __init__(self, env: Any, asset: Any) -> None:
        self.env, self.asset = env, asset
        self.joint_names: tuple[str, ...] = tuple(asset.joint_names)
        self.is_fixed = bool(asset.is_fixed_base)
        terrain = env.scene.terrain
        self.on_a_plane = terrain is None or terrain.cfg.terrain_type == "plane"

    def field(self, name: str) -> Any:
        """One of its data's tensors."""
        return getattr(self.asset.data, name)

    def joints(self) -> dict[str, Any]:
        """The joints' signals."""
        return {
            "joint_position": self.field("joint_pos"),
            "joint_velocity": self.field("joint_vel"),
            "joint_torque": self._torque(),
        }

    def base(self) -> dict[str, Any]:
        """The base's signals. Its position counts from the environment's own origin."""
        return {
            "orientation": self._orientation(),
            "angular_velocity": self.field("root_link_ang_vel_b"),
            "base_position": self.field("root_link_pos_w") - self.env.scene.env_origins,
            "base_velocity": self.field("root_link_lin_vel_b"),
        }

    def place(self, env_ids: Any, pose: Any, velocity: Any, angles: Any, speeds: Any) -> None:
        """Set the state of some environments. The base's pose and velocity are in the world's frame."""
        self.asset.write_root_link_pose_to_sim(pose, env_ids=env_ids)
        self.asset.write_root_link_velocity_to_sim(velocity, env_ids=env_ids)
        self.asset.write_joint_state_to_sim(angles, speeds, env_ids=env_ids)

    def default_pose(self) -> NDArray[np.float64]:
        """As it was configured. An event may have given each environment its own since."""
        poses = arrays.to_host(self.field("default_joint_pos"))
        if not np.ptp(poses, axis=0).any():
            return np.asarray(poses[0])
        return np.array([_for_joint(self.asset.cfg.init_state.joint_pos, name) for name in self.joint_names])

    def targets(self) -> Any:
        """The position that each joint's motor is told to hold."""
        return self.field("joint_pos_target")

    def gains(self) -> Gains:
        """The kp and kd of each joint that has a motor, as they were configured before any randomisation."""
        found = {}
        for cfg in self.motor_settings():
            for column, name in enumerate(self.joint_names):
                if any(re.fullmatch(pattern, name) for pattern in cfg.joint_names_expr):
                    # None stands for the gain in the robot's USD file.
                    kp, kd = (
                        float(self.field(f"joint_{key}")[0, column]) if given is None else _for_joint(given, name)
                        for key, given in (("stiffness", cfg.stiffness), ("damping", cfg.damping))
                    )
                    found[name] = (kp, kd)
        return found

    def motor_settings(self) -> list[Any]:
        """The configuration of each group of motors."""
        return list(self.asset.cfg.actuators.values())

    def delay_steps(self) -> list[tuple[int, int]]:
        """For each group of motors, the fewest and the most physics steps by which it delays its commands."""
        return [(getattr(cfg, "min_delay", 0), getattr(cfg, "max_delay", 0)) for cfg in self.motor_settings()]

    def masses_kg(self) -> NDArray[np.float64]:
        """The usual mass of each link."""
        return np.asarray(arrays.to_host(self.field("default_mass"))[0])

    def action_joints(self, term: Any) -> Sequence[str]:
        """The joints that an action term drives. There are none if it belongs to another asset."""
        return term._joint_names if term._asset is self.asset else ()

    def _torque(self) -> Any:
        return self.field("applied_torque")

    def _orientation(self) -> Any:
        return self.field("root_link_quat_w")


class IsaacLab3(Articulation):
    """Its data are Warp arrays with a view as a tensor, and its quaternions have w last."""

    def field(self, name: str) -> Any:
        return getattr(self.asset.data, name).torch

    def place(self, env_ids: Any, pose: Any, velocity: Any, angles: Any, speeds: Any) -> None:
        pose = sys.modules["torch"].cat([pose[:, :3], arrays.rolled(pose[:, 3:], -1)], dim=1)
        self.asset.write_root_link_pose_to_sim_index(root_pose=pose, env_ids=env_ids)
        self.asset.write_root_link_velocity_to_sim_index(root_velocity=velocity, env_ids=env_ids)
        self.asset.write_joint_position_to_sim_index(position=angles, env_ids=env_ids)
        self.asset.write_joint_velocity_to_sim_index(velocity=speeds, env_ids=env_ids)

    def targets(self) -> Any:
        return self.asset.actuators.target_command.position.torch

    def masses_kg(self) -> NDArray[np.float64]:
        return np.asarray(arrays.to_host(self.field("body_mass")).mean(axis=0))

    def _torque(self) -> Any:
        return self.asset.actuators.applied_effort.torch

    def _orientation(self) -> Any:
        return arrays.rolled(self.field("root_link_quat_w"), 1)


class Mjlab(Articulation):
    """mjlab's entity."""

    def base(self) -> dict[str, Any]:
        # Until the step's end, its poses are one physics step old, and only qpos and qvel are not.
        sim, places = self.asset.data.data, self.asset.data.indexing
        pose, velocity = sim.qpos[:, places.free_joint_q_adr], sim.qvel[:, places.free_joint_v_adr]
        axis, linear = pose[:, 4:], velocity[:, :3]
        twice = 2 * axis.cross(linear, dim=1)
        return {
            "orientation": pose[:, 3:],
            "angular_velocity": velocity[:, 3:],
            "base_position": pose[:, :3] - self.env.scene.env_origins,
            "base_velocity": linear - pose[:, 3:4] * twice + axis.cross(twice, dim=1),
        }

    def gains(self) -> Gains:
        found, model = {}, self.env.sim.mj_model
        for motors in self.asset.actuators:
            for name, motor in zip(motors.target_names, motors.global_ctrl_ids.tolist(), strict=False):
                if hasattr(motors.cfg, "stiffness"):
                    found[name] = (float(motors.cfg.stiffness), float(motors.cfg.damping))
                else:  # The model's own position actuator.
                    found[name] = (-float(model.actuator_biasprm[motor, 1]), -float(model.actuator_biasprm[motor, 2]))
        return found

    def motor_settings(self) -> list[Any]:
        return [motors.cfg for motors in self.asset.actuators]

    def delay_steps(self) -> list[tuple[int, int]]:
        return [(cfg.delay_min_lag, cfg.delay_max_lag) for cfg in self.motor_settings()]

    def masses_kg(self) -> NDArray[np.float64]:
        return np.asarray(self.env.sim.mj_model.body_mass[self.asset.data.indexing.body_ids.tolist()])

    def action_joints(self, term: Any) -> Sequence[str]:
        return term.target_names if term._entity is self.asset else ()

    def _torque(self) -> Any:
        return self.field("qfrc_actuator")


def find_articulation(env: Any) -> Articulation | None:
    """The asset `robot` of a manager-based environment, or else the first that an action drives.

    Raises:
        RecorderError: Its data are of a kind that no released mjlab or Isaac Lab has.
    """
    if not all(hasattr(env, name) for name in _MANAGERS):
        return None
    assets = [getattr(term, "_entity", None) or getattr(term, "_asset", None) for term in action_terms(env)]
    with suppress(KeyError):
        assets.insert(0, env.scene["robot"])
    if (asset := next((each for each in assets if getattr(each, "joint_names", None)), None)) is None:
        return None
    if hasattr(asset.data, "indexing"):
        return Mjlab(env, asset)
    if arrays.is_tensor(angles := asset.data.joint_pos):
        return Articulation(env, asset)
    if hasattr(angles, "torch"):
        return IsaacLab3(env, asset)
    raise RecorderError(
        f"The robot's joint_pos is a {type(angles).__name__}, so the order of its quaternions is not known. "
        "Use a release of Isaac Lab 2 or 3, or give the signals to a Recorder yourself."
    )


def action_terms(env: Any) -> list[Any]:
    """In the order in which they divide an action among them."""
    return [env.action_manager.get_term(name) for name in env.action_manager.active_terms]


def term_name(function: Any) -> str:
    """The name of a term's function, or of its class."""
    return str(getattr(function, "__name__", type(function).__name__))


def selected(ids: Any, count: int) -> list[int]:
    """The places that a SceneEntityCfg picks, which it gives as a slice, a list or a tensor."""
    return list(range(count))[ids] if isinstance(ids, slice) else [int(place) for place in ids]


def _for_joint(given: float | Mapping[str, float], joint: str) -> float:
    if not isinstance(given, Mapping):
        return float(given)
    return float(next((value for pattern, value in given.items() if re.fullmatch(pattern, joint)), 0.0))
