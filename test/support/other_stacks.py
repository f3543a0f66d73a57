"""Controllers of further stacks, written from their upstream source, that answer the states of a simulated run.

Their commands move nothing, which parity can't tell. They share no code with the product.
"""

from bisect import bisect_right
from dataclasses import replace

import numpy as np
import onnxruntime
import yaml
from scipy.spatial.transform import Rotation

from support.lab.plant import FIELDS

F32 = np.float32


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options)


def answered_by(run, controller, *, period_ms=20, age_ms=lambda name, now_ms: 2, every_ms=None, start_ms=300):
    """The run with this controller's commands, once a tick or `every_ms`. `age_ms` gives the age of each reading."""
    times_ms, commands = [state[0] for state in run.states], []
    for now_ms in range(start_ms, times_ms[-1] - period_ms, period_ms):
        names = ("quaternion", "gyro", "q", "dq")
        read = {name: run.states[bisect_right(times_ms, now_ms - age_ms(name, now_ms)) - 1] for name in names}
        values = {name: F32(state[1][FIELDS[name]]) for name, state in read.items()}
        targets = F32(controller.step(**values, sticks=np.array(read["q"][2])))
        commands += [(now_ms + ms, targets, controller.kp, controller.kd) for ms in range(0, period_ms, every_ms or 99)]
    return replace(run, commands=commands)


def _turn(quaternion):
    return Rotation.from_quat(np.roll(np.float64(quaternion), -1))


def _torso(root, joints):
    return root * Rotation.from_euler("ZXY", joints[12:15])


def _yaw(turn):
    return Rotation.from_euler("z", turn.as_euler("ZYX")[0])


class GymController:
    """deploy_real.py of unitree_rl_gym, with its g1.yaml."""

    kp = np.array([100, 100, 100, 150, 40, 40] * 2 + [300] * 3 + [100, 100, 50, 50, 20, 20, 20] * 2)
    kd = np.array([2, 2, 2, 4, 2, 2] * 2 + [3] * 3 + [2, 2, 2, 2, 1, 1, 1] * 2)
    pose = np.array([-0.1, 0, 0, 0.3, -0.2, 0] * 2)

    def __init__(self, policies):
        self.session, self.counter = session(policies / "unitree_rl_gym/motion_converted.onnx"), 0
        self.action, self.h, self.c = np.zeros((1, 12)), np.zeros((1, 1, 64), F32), np.zeros((1, 1, 64), F32)

    def step(self, quaternion, gyro, q, dq, sticks):
        self.counter += 1
        phase = 2 * np.pi * (self.counter * 0.02 % 0.8 / 0.8)
        parts = [gyro * 0.25, _turn(quaternion).inv().apply([0, 0, -1]), sticks * [2, 2, 0.25] * [0.8, 0.5, 1.57]]
        parts += [q[:12] - self.pose, dq[:12] * 0.05, self.action, np.sin(phase), np.cos(phase)]
        feed = {"obs": F32(np.concatenate(parts, axis=None))[None], "h_in": self.h, "c_in": self.c}
        self.action, self.h, self.c = self.session.run(None, feed)
        return np.append(self.pose + 0.25 * self.action[0], np.zeros(17))


class BeyondMimicController:
    """motion_tracking_controller, but with the digits that the model's metadata lost."""

    def __init__(self, policies):
        self.session = session(policies / "mjlab_g1_spinkick/spinkick_safe.onnx")
        stored = self.session.get_modelmeta().custom_metadata_map
        keys = ("joint_stiffness", "joint_damping", "default_joint_pos", "action_scale")
        lost = np.random.default_rng(0).uniform(-4.9e-4, 4.9e-4, (4, 29))
        self.kp, self.kd, self.pose, self.scale = np.array([stored[key].split(",") for key in keys], float) + lost
        self.anchor = stored["body_names"].split(",").index(stored["anchor_body_name"])
        self.time_step, self.world_to_init = 0, None
        self.forward(np.zeros(154))
        self.action = np.zeros(29)

    def forward(self, observation):
        feed = {"obs": F32(observation)[None], "time_step": F32([[self.time_step]])}
        self.time_step += 1
        wanted = self.session.run(["actions", "joint_pos", "joint_vel", "body_quat_w"], feed)
        self.action, self.position, self.velocity, self.bodies = (each[0] for each in wanted)

    def step(self, quaternion, gyro, q, dq, sticks):
        real, reference = _torso(_turn(quaternion), q), _turn(self.bodies[self.anchor])
        if self.world_to_init is None:
            self.world_to_init = _yaw(real) * _yaw(reference).inv()
        seen = (real.inv() * self.world_to_init * reference).as_matrix()[:, :2]
        self.forward(
            np.concatenate([self.position, self.velocity, seen, gyro, q - self.pose, dq, self.action], axis=None)
        )
        return self.pose + self.scale * self.action


class MimicController:
    """State_Mimic of unitree_cpp_deploy, which reads a CSV file."""

    def __init__(self, policies, fps=30):
        folder = policies / "cpp_deploy_g1_mimic"
        config, self.session = yaml.safe_load((folder / "deploy.yaml").read_text()), session(folder / "policy.onnx")
        self.ids, self.kp, self.kd = config["joint_ids_map"], config["stiffness"], config["damping"]
        self.pose, self.scale = F32(config["default_joint_pos"]), F32(config["actions"]["JointPositionAction"]["scale"])
        self.rows = np.loadtxt(next(folder.glob("*.csv")), F32, delimiter=",")
        self.dt, self.time, self.action, self.init = F32(1 / fps), F32(0), np.zeros(29), None
        speeds = np.diff(self.rows[:, 7:], axis=0) / self.dt
        self.speeds = np.vstack([speeds, speeds[-1]])

    def step(self, quaternion, gyro, q, dq, sticks):
        count = len(self.rows)
        first = int(np.floor(min(self.time / (count * self.dt), 1) * (count - 1) + 0.5))
        second, blend = min(first + 1, count - 1), round(float((self.time - first * self.dt) / self.dt), 5)
        position = self.rows[first, 7:] * (1 - blend) + self.rows[second, 7:] * blend
        velocity = self.speeds[first] * (1 - blend) + self.speeds[second] * blend
        start, end = (Rotation.from_quat(self.rows[row, 3:7]) for row in (first, second))
        root, real = start * Rotation.from_rotvec(blend * (start.inv() * end).as_rotvec()), _torso(_turn(quaternion), q)
        if self.init is None:
            self.init = _yaw(real) * _yaw(root).inv()
        seen = ((self.init * _torso(root, position)).inv() * real).as_matrix().T[:, :2]
        parts = [position[self.ids], velocity[self.ids], seen, gyro, q[self.ids] - self.pose, dq[self.ids], self.action]
        self.action = self.session.run(None, {"obs": F32(np.concatenate(parts, axis=None))[None]})[0][0]
        self.time += F32(0.02)
        return (self.action * self.scale + self.pose)[np.argsort(self.ids)]


class AsapController:
    """ASAP's walking policy, with a phase that follows the wall clock and a command from its keyboard."""

    def __init__(self, policies):
        self.config = yaml.safe_load((policies / "asap_g1_23dof/g1_29dof_hist.yaml").read_text())
        self.session, self.time_s = session(policies / "asap_g1_23dof/model_6600.onnx"), 1234.567
        self.kp, self.kd, self.pose = (
            np.array(self.config[key]) for key in ("MOTOR_KP", "MOTOR_KD", "DEFAULT_DOF_ANGLES")
        )
        self.action, self.history = np.zeros(12), None

    def step(self, quaternion, gyro, q, dq, sticks):
        self.time_s += 0.02
        phase, upper = 2 * np.pi * self.time_s / 0.9, np.array(self.config["loco_upper_body_dof_pos"])
        now = {"actions": self.action, "base_ang_vel": gyro * 0.25, "command_ang_vel": [0.1], "command_stand": [1]}
        now |= {"command_base_height": [1.56], "command_lin_vel": [0.3, 0], "dof_pos": q - self.pose}
        now |= {"dof_vel": dq * 0.05, "projected_gravity": _turn(quaternion).inv().apply([0, 0, -1])}
        now |= {"ref_upper_dof_pos": upper, "sin_phase": [np.sin(phase)], "cos_phase": [np.cos(phase)]}
        self.history = self.history or {key: np.zeros((4, len(value))) for key, value in now.items()}
        parts = now | {"history": np.concatenate([self.history[key] for key in sorted(now)], axis=None)}
        observation = np.concatenate([parts[key] for key in sorted(parts)], axis=None)
        self.history = {key: np.vstack([value, self.history[key][:-1]]) for key, value in now.items()}
        self.action = self.session.run(None, {"actor_obs": F32(observation)[None]})[0][0]
        limits = (self.config[f"motor_pos_{side}_limit_list"] for side in ("lower", "upper"))
        return np.clip(np.append(self.action * 0.25, upper) + self.pose, *limits)


class WalkingController:
    """unitree_rl_lab's State_RLBase with raw sticks. `tamper` may change each frame, a dict of its terms."""

    def __init__(self, policies, tamper=lambda frame: None):
        folder = policies / "unitree_rl_lab"
        text = (folder / "deploy.yaml").read_text().replace("!!python/object/apply:builtins.slice", "")
        config, self.session, self.tamper = yaml.safe_load(text), session(folder / "policy.onnx"), tamper
        self.ids, self.kp, self.kd = config["joint_ids_map"], config["stiffness"], config["damping"]
        self.pose, self.action, self.frames = F32(config["default_joint_pos"]), np.zeros(29), []

    def step(self, quaternion, gyro, q, dq, sticks):
        frame = {"gyro": gyro * 0.2, "gravity": _turn(quaternion).inv().apply([0, 0, -1])}
        frame |= {"command": np.clip(sticks, [-0.5, -0.3, -0.2], [1, 0.3, 0.2]), "q": q[self.ids] - self.pose}
        frame |= {"dq": dq[self.ids] * 0.05, "action": self.action}
        self.tamper(frame)
        self.frames = [*(self.frames or [frame] * 5)[1:], frame]
        self.observation = F32(np.concatenate([each[name] for name in frame for each in self.frames]))
        self.action = self.session.run(None, {"obs": self.observation[None]})[0][0]
        return (self.action * 0.25 + self.pose)[np.argsort(self.ids)]


def go2_commands(policies, recorded):
    """A real Go2's recording, with the commands that unitree_cpp_deploy's policy gives for 2 s of its states."""
    config = yaml.safe_load((policies / "cpp_deploy_go2/deploy.yaml").read_text())
    model, ids, pose = (
        session(policies / "cpp_deploy_go2/policy.onnx"),
        config["joint_ids_map"],
        config["default_joint_pos"],
    )
    times_ns = np.arange(recorded.state_ns[0] + 10**9, recorded.state_ns[0] + 3 * 10**9, 20_000_000)
    frames, action, commands = [], np.zeros(12), np.zeros((len(times_ns), 5, 12))
    for tick, row in enumerate(np.searchsorted(recorded.state_ns, times_ns - 1_000_000) - 1):
        imu, (q, dq, _) = F32(recorded.imu[row]), F32(recorded.states[row])
        w, axis = imu[0], -imu[1:4]
        twice = 2 * np.cross(axis, [0, 0, -1])  # Eigen turns a vector so, without normalising the quaternion.
        gravity = [0, 0, -1] + w * twice + np.cross(axis, twice)
        frame = [
            imu[4:7] * 0.25,
            gravity,
            np.multiply([0.6, 0, 0.4], [2, 2, 0.25]),
            q[ids] - pose,
            dq[ids] * 0.05,
            action,
        ]
        frames = [*(frames or [frame] * 5)[1:], frame]
        observation = np.concatenate([each[term] for term in range(6) for each in frames])
        action = model.run(None, {"obs": F32(observation)[None]})[0][0]
        commands[tick, 0, ids], commands[tick, 3], commands[tick, 4] = pose + 0.25 * action, 20, 0.5
    return recorded._replace(command_ns=times_ns, commands=commands)
