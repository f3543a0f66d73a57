"""Policies as their makers' own deploy programs run them, each with the mistakes that a port of it may have.

`UnitreeStack` follows deploy/include/isaaclab in unitree_rl_lab, which unitree_rl_mjlab shares.
"""

from collections import deque
from functools import cache

import numpy as np
import onnxruntime
import yaml

from g1_flight_recorder.sim import assets

F32 = np.float32


class _IgnoringTags(yaml.SafeLoader):
    """yaml-cpp passes over Python's tags."""


_IgnoringTags.add_multi_constructor("tag:yaml.org,2002:python/", lambda *_: None)


def read_deploy_yaml(folder):
    return yaml.load((folder / "deploy.yaml").read_text(), _IgnoringTags)


@cache
def _session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options)


def _infer(session, observation):
    return session.run(None, {session.get_inputs()[0].name: observation.astype(F32)[None]})[0][0]


def _gravity(w, x, y, z):
    """The conjugate of the quaternion times (0, 0, -1), as Eigen works it out."""
    return np.array([2 * (w * y - x * z), -2 * (w * x + y * z), 2 * (x * x + y * y) - 1], F32)


class UnitreeStack:
    """`step` takes one state's values and the smoothed sticks, and gives targets in the motors' order."""

    def __init__(self, folder, softness=1.0, mistake=None):
        config, self.session = read_deploy_yaml(folder), _session(folder / "policy.onnx")
        action = config["actions"]["JointPositionAction"]
        self.ids, self.period_s = np.array(config["joint_ids_map"]), config["step_dt"]
        self.kp, self.kd = np.array(config["stiffness"]) * softness, np.array(config["damping"])
        self.default, self.terms = np.array(config["default_joint_pos"], F32), config["observations"]
        self.scale, self.offset = np.array(action["scale"], F32), np.array(action["offset"], F32)
        ranges = config["commands"]["base_velocity"]["ranges"]
        self.ranges = np.array([ranges[name] for name in ("lin_vel_x", "lin_vel_y", "ang_vel_z")]).T
        self.pose = np.zeros(len(self.ids))
        self.pose[self.ids] = self.default
        self.last_action, self.history = np.zeros(len(self.ids), F32), None
        self.kind, size = (mistake.form, mistake.size) if mistake else (None, 0)
        if self.kind == "joint_order":
            self.ids = np.arange(29) if (self.ids != np.arange(29)).any() else np.r_[6:12, 0:6, 12:29]
        elif self.kind == "action_scale":
            self.scale = self.scale * F32(size)
        elif self.kind == "default_pose":
            self.default = self.offset = self.default + F32(size) * np.isin(self.ids, (3, 9)).astype(F32)
        elif self.kind == "gains":
            self.kp = self.kp * size
        elif self.kind == "rate":
            self.period_s *= size
        elif self.kind == "term_scale":
            term = self.terms["base_ang_vel" if size < 0 else "joint_vel_rel"]
            term["scale"] = [size * each for each in term["scale"]]
        elif self.kind == "term_order":
            names = list(self.terms)
            self.terms = {name: self.terms[name] for name in (names[1], names[0], *names[2:])}

    def _values(self, state, command):
        imu = "torso_" if self.kind == "imu_source" else ""
        turn = state[f"{imu}quaternion"]
        self.command = np.clip(command, *self.ranges)
        return {
            "base_ang_vel": state[f"{imu}gyro"],
            "projected_gravity": _gravity(*(np.roll(turn, 1) if self.kind == "quaternion_order" else turn)),
            "velocity_commands": self.command.astype(F32),
            "joint_pos_rel": state["q"][self.ids] - self.default,
            "joint_vel_rel": state["dq"][self.ids],
            "last_action": self.last_action,
        }

    def step(self, state, command):
        values = self._values(state, command)
        if self.history is None:
            lengths = {name: term["history_length"] for name, term in self.terms.items()}
            self.history = {name: deque([values[name]] * length, length) for name, length in lengths.items()}
        parts = []
        for name, term in self.terms.items():
            self.history[name].append(values[name])
            frames = np.array(self.history[name], F32)[:: -1 if self.kind == "history_order" else 1]
            parts.append((np.clip(frames, *term["clip"]) if term["clip"] else frames) * np.array(term["scale"], F32))
        self.observation = np.concatenate(parts, axis=None)
        self.last_action = _infer(self.session, self.observation)
        if self.kind == "other_policy":  # As a later checkpoint of the same training would differ.
            self.last_action = self.last_action + 1.5 * np.sin(3 * np.roll(self.last_action, 1) + self.observation[:29])
        targets = np.zeros(len(self.ids), F32)
        targets[self.ids] = self.last_action * self.scale + self.offset
        return targets


class Holosoma:
    """The walking policy of holosoma: terms sorted by name, and a gait phase that restarts after a stand."""

    period_s = 0.02
    pose = np.array(
        [-0.312, 0, 0, 0.669, -0.363, 0] * 2 + [0] * 3 + [0.2, 0.2, 0, 0.6, 0, 0, 0, 0.2, -0.2, 0, 0.6, 0, 0, 0]
    )

    def __init__(self):
        self.session = _session(assets.fetch(assets.POLICY))
        metadata = self.session.get_modelmeta().custom_metadata_map
        self.kp, self.kd = (np.array(yaml.safe_load(metadata[name])) for name in ("kp", "kd"))
        self.last_action, self.ticks = np.zeros(29, F32), 0

    def step(self, state, command):
        phase, self.command = np.array([0, np.pi]) + 2 * np.pi * self.period_s * self.ticks, np.array(command)
        self.ticks += 1
        if np.linalg.norm(command[:2]) < 0.01 and abs(command[2]) < 0.01:
            phase, self.ticks = np.full(2, np.pi), 0
        terms = [self.last_action, state["gyro"] * 0.25, command[2], command[:2], np.cos(phase), state["q"] - self.pose]
        terms += [state["dq"] * 0.05, _gravity(*state["quaternion"]), np.sin(phase)]
        self.observation = np.concatenate(terms, axis=None)
        self.last_action = _infer(self.session, self.observation)
        return (self.pose + 0.25 * self.last_action).astype(F32)
