"""A stand-in for a manager-based Go2 environment of Isaac Lab 2 or 3, which need a GPU.

It has the attributes, calls and order of a step of Isaac Lab 2.3.2 and 3.0.0, and no physics: every robot turns on the
spot, and environment 1 also rolls over.
"""

import math
from types import SimpleNamespace as Fields

import gymnasium
import torch

ENVS = 3
JOINTS = [f"{leg}_{part}_joint" for part in ("hip", "thigh", "calf") for leg in ("FL", "FR", "RL", "RR")]
POSE = [0.1, -0.1, 0.1, -0.1, 0.8, 0.8, 1.0, 1.0, -1.5, -1.5, -1.5, -1.5]
GO2_LIMITS = [(-1.0472, 1.0472)] * 4 + [(-1.5708, 3.4907)] * 2 + [(-0.5236, 4.5379)] * 2 + [(-2.7227, -0.8378)] * 4
GO1_LIMITS = [(-0.863, 0.863)] * 4 + [(-0.686, 4.501)] * 4 + [(-2.818, -0.888)] * 4


class Robot:
    """Its own quaternions have w first. `data` shows them as its version does."""

    joint_names, is_fixed_base = JOINTS, False

    def __init__(self, version, limits):
        self.version, self.written = version, {}
        legs = Fields(joint_names_expr=[".*_hip_joint", ".*_thigh_joint", ".*_calf_joint"], min_delay=1, max_delay=4)
        legs.stiffness, legs.damping = {".*_calf_joint": 40.0, ".*_(hip|thigh)_joint": 25.0}, None
        self.cfg = Fields(actuators={"legs": legs})
        self.values = {
            "default_joint_pos": torch.tensor([POSE] * ENVS),
            "joint_pos": torch.tensor([POSE] * ENVS),
            "joint_pos_limits": torch.tensor([limits] * ENVS),
            "joint_damping": torch.full((ENVS, 12), 0.5),
            "default_mass" if version == 2 else "body_mass": torch.tensor([[7.0, 1.0]] * ENVS),
            "root_link_quat_w": torch.tensor([[1.0, 0, 0, 0]] * ENVS),
            "joint_vel": torch.zeros(ENVS, 12),
            **{f"root_link_{name}": torch.zeros(ENVS, 3) for name in ("pos_w", "lin_vel_b", "ang_vel_b")},
        }
        zeros = torch.zeros(ENVS, 12)
        if version == 2:
            self.values |= {"applied_torque": zeros, "joint_pos_target": zeros}
            self.write_root_link_pose_to_sim = lambda root_pose, env_ids: self._note(env_ids, root_pose=root_pose)
            self.write_root_link_velocity_to_sim = lambda velocity, env_ids: self._note(env_ids, root_velocity=velocity)
            self.write_joint_state_to_sim = lambda q, dq, env_ids: self._note(env_ids, position=q, velocity=dq)
        else:
            self.actuators = Fields(
                applied_effort=Fields(torch=zeros), target_command=Fields(position=Fields(torch=zeros))
            )
            for name in ("root_link_pose", "root_link_velocity", "joint_position", "joint_velocity"):
                setattr(self, f"write_{name}_to_sim_index", lambda *, env_ids, **one: self._note(env_ids, **one))

    @property
    def data(self):
        if self.version == 2:
            return Fields(**self.values)
        w, x, y, z = self.values["root_link_quat_w"].T
        values = self.values | {"root_link_quat_w": torch.stack([x, y, z, w], dim=1)}
        return Fields(**{name: Fields(torch=value) for name, value in values.items()})

    def _note(self, env_ids, **values):
        self.written |= {"env_ids": env_ids, **values}


class JointPositionAction:
    """It drives the joints in the reverse of the simulator's order."""

    action_dim, _scale, _joint_names = 12, 0.25, JOINTS[::-1]
    cfg = Fields(use_default_offset=True, clip=None)

    def __init__(self, robot):
        self._asset, self._offset = robot, torch.tensor([POSE[::-1]] * ENVS)
        self.action = torch.zeros(ENVS, 12)


def joint_pos_rel(env, asset_cfg):
    values = env.scene["robot"].values
    return (values["joint_pos"] - values["default_joint_pos"])[:, asset_cfg.joint_ids]


def projected_gravity(env):
    return torch.stack([0 * env.roll, -env.roll.sin(), -env.roll.cos()], dim=1)


def last_action(env):
    return env.term.action


def height_scan(env):
    return torch.zeros(ENVS, 2)


def randomize_rigid_body_mass(env, env_ids, asset_cfg, mass_distribution_params, operation, distribution="uniform"):
    pass


def randomize_actuator_gains(
    env, env_ids, stiffness_distribution_params=None, damping_distribution_params=None, operation="abs"
):
    pass


def observation_term(func, scale=None, noise=None, **params):
    fields = {"clip": None, "modifiers": None, "history_length": 0, "flatten_history_dim": True}
    return Fields(func=func, params=params, scale=scale and torch.tensor(scale), noise=noise, **fields)


class Scene(dict):
    env_origins = torch.tensor([[0.0, 0, 0], [5, 0, 2], [10, 0, 0]])
    terrain = Fields(cfg=Fields(terrain_type="plane"))
    floor_m = 0.0  # Under the robots, from their origins.


class Observations:
    def __init__(self, env, terms):
        self._env, self._obs_buffer = env, None
        self._group_obs_term_cfgs = {"critic": [observation_term(height_scan)], "policy": terms}

    def compute(self):
        self._obs_buffer = {
            group: torch.cat([self._term(cfg) for cfg in terms], dim=1)
            for group, terms in self._group_obs_term_cfgs.items()
        }
        return self._obs_buffer

    def _term(self, cfg):
        values = cfg.func(self._env, **cfg.params).clone()
        if cfg.noise:
            values.add_(torch.empty_like(values).uniform_(cfg.noise.n_min, cfg.noise.n_max))
        return values if cfg.scale is None else values * cfg.scale


def manager(terms):
    return Fields(active_terms=list(terms), get_term=terms.__getitem__)


class ManagerBasedRLEnv(gymnasium.Env):
    is_vector_env, num_envs, step_dt, physics_dt = True, ENVS, 0.02, 0.005
    cfg = Fields(seed=7)

    def __init__(self, version, limits=GO2_LIMITS, more_terms=(), resets=None):
        robot = Robot(version, limits)
        self.scene, self.term, self.version = Scene(robot=robot), JointPositionAction(robot), version
        self.roll, self.yaw, self.fell = torch.zeros(ENVS), torch.zeros(ENVS), torch.zeros(ENVS, dtype=torch.bool)
        calves = Fields(name="robot", joint_ids=[8, 9, 10, 11] if version == 2 else torch.arange(8, 12))
        terms = [
            observation_term(projected_gravity, noise=Fields(operation="add", n_min=-0.05, n_max=0.05)),
            observation_term(joint_pos_rel, scale=2.0, asset_cfg=calves),
            observation_term(last_action),
            *more_terms,
        ]
        self.observation_manager, self.action_manager = Observations(self, terms), manager({"legs": self.term})
        self.termination_manager, self.command_manager = manager({"base_contact": self.fell}), manager({})
        self.termination_manager.compute = lambda: self.fell.copy_(self.roll > 1)
        mass = {"asset_cfg": Fields(name="robot", body_ids=[0]), "mass_distribution_params": (0.9, 1.2)}
        gains = {"stiffness_distribution_params": (0.8, 1.2), "operation": "scale"}
        startup = {
            "mass": Fields(func=randomize_rigid_body_mass, params=mass | {"operation": "scale"}),
            "gains": Fields(func=randomize_actuator_gains, params=gains),
        }
        self._resets = resets or {}
        modes = {"startup": list(startup), "reset": list(self._resets)}
        self.event_manager = Fields(active_terms=modes, get_term_cfg=(startup | self._resets).__getitem__)

    def reset(self, *, seed=None, options=None):
        self._reset_idx(torch.arange(ENVS) if self.version == 2 else slice(None))
        return self.observation_manager.compute(), {}

    def step(self, action):
        self.term.action[:] = action
        self.term._processed_actions = action * self.term._scale + self.term._offset
        self.scene["robot"].values["joint_pos"][:] = self.term._processed_actions.flip(1)
        self.yaw += 0.3
        self.roll[1] += 0.11
        self._move()
        if self.termination_manager.compute().any():
            self._reset_idx(self.fell.nonzero()[:, 0].to(torch.int64 if self.version == 2 else torch.int32))
        return self.observation_manager.compute(), torch.zeros(ENVS), self.fell, self.fell & False, {}

    def _reset_idx(self, env_ids):
        self.roll[env_ids], self.yaw[env_ids], self.term.action[env_ids] = 0, math.pi, 0
        self.scene["robot"].values["joint_pos"][env_ids] = torch.tensor(POSE)
        self._move()
        for cfg in self._resets.values():
            cfg.func(self, env_ids, **cfg.params)

    def _move(self):
        (cr, cy), (sr, sy) = (f(torch.stack([self.roll, self.yaw]) / 2) for f in (torch.cos, torch.sin))
        values = self.scene["robot"].values
        values["root_link_quat_w"][:] = torch.stack([cy * cr, cy * sr, sy * sr, sy * cr], dim=1)
        values["root_link_pos_w"][:] = self.scene.env_origins + torch.tensor([0, 0, self.scene.floor_m + 0.3])


class RslRlVecEnvWrapper:
    def __init__(self, env, clip_actions):
        self.env, self.clip_actions, self.num_actions = env, clip_actions, 12
        self.env.reset()

    def get_observations(self):
        manager = self.env.unwrapped.observation_manager
        return manager.compute() if self.env.unwrapped.version == 2 else manager._obs_buffer

    def step(self, actions):
        observation, reward, terminated, truncated, extras = self.env.step(
            actions.clamp(-self.clip_actions, self.clip_actions)
        )
        return observation, reward, terminated | truncated, extras
