"""The demo's policy under a controller such as a user writes, which steps the physics itself."""

import json

import mujoco
import numpy as np
import onnxruntime

from g1_flight_recorder.sim import assets

LEG, ARM = [-0.312, 0, 0, 0.669, -0.363, 0], np.array([0.2, 0.2, 0, 0.6, 0, 0, 0])
POSE = np.array([*LEG, *LEG, 0, 0, 0, *ARM, *ARM * [1, -1, 1, 1, 1, 1, 1]])


class Walker:
    period_s = 0.02

    def __init__(self, model, policy=None):
        self.policy = onnxruntime.InferenceSession(policy or assets.fetch(assets.POLICY))
        facts = self.policy.get_modelmeta().custom_metadata_map
        self.kp, self.kd = (np.array(json.loads(facts[key])) for key in ("kp", "kd"))
        self.memory = np.zeros(33)

    def step(self, model, data, action=None):
        last_action, tick, command = self.memory[:29], self.memory[29], self.memory[30:]
        w, x, y, z = data.qpos[3:7]
        gravity = [2 * (w * y - x * z), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1]
        phase = 2 * np.pi * (tick * self.period_s + np.array([0, 0.5]))
        terms = [last_action, data.qvel[3:6] * 0.25, command[[2, 0, 1]], np.cos(phase), data.qpos[7:] - POSE]
        observation = np.concatenate([*terms, data.qvel[6:] * 0.05, gravity, np.sin(phase)]).astype(np.float32)
        action = self.policy.run(None, {"actor_obs": observation[None]})[0][0]
        for _ in range(round(self.period_s / model.opt.timestep)):
            data.ctrl[:] = self.kp * (POSE + 0.25 * action - data.qpos[7:]) - self.kd * data.qvel[6:]
            mujoco.mj_step(model, data)
        self.memory = np.concatenate([action, [tick + 1], command])
        return action

    def get_state(self):
        return {"controller_state": self.memory.copy()}

    def set_state(self, state):
        self.memory = state["controller_state"].copy()
