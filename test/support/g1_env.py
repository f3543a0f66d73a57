"""The MuJoCo G1 as a Gymnasium environment that ends when the robot is down."""

from functools import cache

import gymnasium
import numpy as np

from g1_flight_recorder.embedded import Policy
from g1_flight_recorder.policy.observation import Sensors
from g1_flight_recorder.robots.quaternions import tilt_rad
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.controller import SimController
from g1_flight_recorder.sim.faults import NO_FAULT
from g1_flight_recorder.sim.model import load_model
from g1_flight_recorder.sim.records import Command, Drive
from g1_flight_recorder.sim.world import World
from support.g1 import G1

_model = cache(load_model)


@cache
def controller():
    return SimController()


def _gains():
    return controller().deployment.kp, controller().deployment.kd


def walking_policy():
    pose = controller().deployment.rest_pose
    return Policy(assets.fetch(assets.POLICY), joint_order=G1.joint_names, action_scale=0.25, default_pose=pose)


class G1Env(gymnasium.Env):
    dt = 0.02
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (100,), np.float32)
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (29,), np.float32)

    def __init__(self, fault=NO_FAULT, keyframes=False):
        self._fault, self._keyframes = fault, keyframes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.world = World(self._fault, _model(G1))
        self._before = self._memory = controller().builder.start()
        return self._observe(), {}

    def step(self, action):
        world, action = self.world, np.array(action, np.float64)
        self._targets = controller().builder.targets(action)
        list(world.run_tick(Command("env", "", world.tick, Drive.to_pose(self._targets, *_gains()))))
        self._before, self._memory = self._memory, self._memory._replace(tick=self._memory.tick + 1, last_action=action)
        fallen = bool(tilt_rad(world.data.qpos[3:7]) > 1.0 or world.data.qpos[2] < 0.3)
        return self._observe(), float(world.base_velocity()[0]), fallen, False, self.signals() if fallen else {}

    def signals(self):
        world, data = self.world, self.world.data
        targets = getattr(self, "_targets", controller().deployment.rest_pose)
        named = {
            "composed_action": targets,
            "applied_action": targets,
            "base_position": data.qpos[:3],
            "orientation": data.qpos[3:7],
            "base_velocity": world.base_velocity(),
            "angular_velocity": data.qvel[3:6],
            "joint_position": data.qpos[7:],
            "joint_velocity": data.qvel[6:],
            "joint_torque": data.ctrl,
        }
        if self._keyframes:
            named |= {f"acked_{name}": values for name, values in world.drive._asdict().items()}
            named["controller_state"] = controller().memory_vector(self._before)
            named["keyframe"] = world.keyframe() if world.tick % 5 == 0 else None
        return named

    def _observe(self):
        sensors = Sensors(*self.world.imu()[1:3], *self.world.joints()[1:3])
        return controller().builder.observe(sensors, controller().velocity, self._memory).astype(np.float32)
