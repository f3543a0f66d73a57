"""Reads the robot of a Gymnasium MuJoCo environment from its model."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.embedded.env_window import EnvWindow
from g1_flight_recorder.embedded.names import MUJOCO_STATE
from g1_flight_recorder.embedded.reader import EnvReader
from g1_flight_recorder.embedded.recorder import Recorder
from g1_flight_recorder.robots.quaternions import Array, multiply, rotate

# The values of mjtJoint.
_FREE, _SLIDE, _HINGE = 0, 2, 3
_INVERSE = np.array([1.0, -1, -1, -1])


def mujoco_reader(env: Any) -> MujocoReader | None:
    """A reader for an unwrapped environment, single or vector, if it has a MuJoCo model with hinges."""
    if hasattr(env, "processes"):
        simulations = []
        model = env.get_attr("model")[0] if all(env.call("has_wrapper_attr", "state_vector")) else None
    else:
        simulations = [each.unwrapped for each in getattr(env, "envs", [env])]
        local = all(hasattr(getattr(each, "data", None), "qpos") for each in simulations)
        model = getattr(simulations[0], "model", None) if local else None
    fits = type(model).__name__ == "MjModel" and (model.jnt_type == _HINGE).any()  # type: ignore[union-attr]
    return MujocoReader(env, model, simulations) if fits else None


class MujocoReader(EnvReader):
    """The robot is the tree of bodies with the most hinges. It has a base if its root is free, or slides in a plane.

    An `AsyncVectorEnv` gives only positions and velocities: no torques, and no terminal state under `same_step`.

    Args:
        simulations: The environments with their `model` and `data`. There are none if they are in other processes.
    """

    def __init__(self, env: Any, model: Any, simulations: Sequence[Any]) -> None:
        from g1_state_tools.lanes.mujoco_backend import MuJoCoBackend
        from g1_state_tools.lanes.mujoco_state import save_state

        super().__init__()
        self._env, self._model, self._simulations, self._save = env, model, simulations, save_state
        self.sees_terminal = bool(simulations)
        self._before_reset: dict[int, Array] = {}
        hinges = np.flatnonzero(model.jnt_type == _HINGE)
        roots = model.body_rootid[model.jnt_bodyid[hinges]]
        self._root = int(np.bincount(roots).argmax())
        placing = np.flatnonzero(model.jnt_bodyid == self._root)
        kinds = model.jnt_type[placing].tolist()
        self._placing = placing if kinds == [_FREE] or kinds == [_SLIDE, _SLIDE, _HINGE] else placing[:0]
        self._joints = np.setdiff1d(hinges[roots == self._root], self._placing)
        self.joint_names = tuple(model.joint(joint).name or f"joint_{joint}" for joint in self._joints)
        at_rest = MuJoCoBackend(model)
        self._at_rest = save_state(model, at_rest.data)
        self._sizes = {name: part.size for name, part in at_rest.read().items()}
        # The state begins with the time, qpos and qvel.
        self._qpos, self._qvel = slice(1, 1 + model.nq), slice(1 + model.nq, 1 + model.nq + model.nv)

    def attach(self, recorder: Recorder, pick: Callable[[Any], Any]) -> None:
        super().attach(recorder, pick)
        if recorder._feed._autoreset == "same_step":
            for place, env in enumerate(getattr(self._env, "envs", ())):
                env.reset = partial(self._read_then_reset, place, env.reset)

    def joint_limits_rad(self) -> NDArray[np.float64]:
        limited = self._model.jnt_limited[self._joints, None].astype(bool)
        return np.where(limited, self._model.jnt_range[self._joints], [-np.inf, np.inf])

    def robot_description(self) -> dict[str, Any]:
        from g1_flight_recorder.robots.model_file import describe_model

        return describe_model(self._model) if len(self._placing) else super().robot_description()

    def before_step(self, action_clip: float | None) -> None:
        self._before_reset.clear()

    def after_step(self) -> None:
        if self._simulations:
            rows = np.array([self._before_reset.get(at, self._row(at)) for at in range(len(self._simulations))])
            states, torques = np.hsplit(rows, [len(self._at_rest)])
        else:
            states, torques = np.tile(self._at_rest, (self._env.num_envs, 1)), None
            states[:, self._qpos.start : self._qvel.stop] = self._env.call("state_vector")
        qpos, qvel, signals = states[:, self._qpos], states[:, self._qvel], {}
        if self.joint_columns:
            angles, speeds = self._addresses
            signals = {"joint_position": qpos[:, angles], "joint_velocity": qvel[:, speeds]}
            signals |= {} if torques is None else {"joint_torque": torques[:, speeds]}
        if len(self._placing):
            with np.errstate(all="ignore"):
                signals |= self._base(qpos, qvel)
        self.add(signals | {MUJOCO_STATE: states})

    def before_write(self, window: EnvWindow) -> None:
        from g1_state_tools.lanes.mujoco_backend import scene_of

        model = self._simulations[window.env].model if self._simulations else self._model
        scene = scene_of(model).model_dump(mode="json")
        window.mujoco_model = json.dumps({"scene": scene, "parts": self._sizes, "whole": bool(self._simulations)})

    @cached_property
    def _addresses(self) -> tuple[Any, Any]:
        joints = self._joints[self.joint_columns]
        return self._model.jnt_qposadr[joints], self._model.jnt_dofadr[joints]

    def _row(self, place: int) -> Array:
        simulation = self._simulations[place]
        return np.concatenate([self._save(simulation.model, simulation.data), simulation.data.qfrc_actuator])

    def _read_then_reset(self, place: int, reset: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._before_reset[place] = self._row(place)
        return reset(*args, **kwargs)

    def _base(self, qpos: Array, qvel: Array) -> dict[str, Array]:
        model, first = self._model, self._placing[0]
        qpos, qvel = qpos[:, model.jnt_qposadr[first] :], qvel[:, model.jnt_dofadr[first] :]
        if len(self._placing) == 1:
            position, turn, linear, angular = qpos[:, :3], qpos[:, 3:7], qvel[:, :3], qvel[:, 3:6]
        else:  # Two slides, and then a hinge about a point that need not be the body's origin.
            mounted, axes, anchor = model.body_quat[self._root], model.jnt_axis[self._placing], model.jnt_pos[first + 2]
            moved = qpos[:, :3] - model.qpos0[model.jnt_qposadr[self._placing]]
            turn = multiply(mounted, np.column_stack([np.cos(moved[:, 2] / 2), np.sin(moved[:, 2:] / 2) * axes[2]]))
            slides, angular = rotate(mounted, axes[:2]), qvel[:, 2:3] * axes[2]
            position = (
                model.body_pos[self._root] + moved[:, :2] @ slides + rotate(mounted, anchor) - rotate(turn, anchor)
            )
            linear = qvel[:, :2] @ slides - rotate(turn, np.cross(angular, anchor))
        return {
            "orientation": turn,
            "angular_velocity": angular,
            "base_position": position,
            "base_velocity": rotate(turn * _INVERSE, linear),
        }
