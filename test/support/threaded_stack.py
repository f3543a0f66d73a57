"""Unitree's C++ controller as its threads run it, on a simulated G1. It shares no code with the product.

It follows deploy/include in unitree_rl_lab and unitree_rl_mjlab, apart from the lab's controller and with other habits:
its threads keep their own jittery clocks, it goes through Passive and FixStand, it sends the action manager's zeros
until the first step is done, and its stick never rests.
"""

import re
import struct
from bisect import bisect_right
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import yaml
from onnx import numpy_helper
from scipy.spatial.transform import Rotation

from g1_flight_recorder.profile import load_profile
from support.bundles import bundle_of
from support.lab.plant import FIELDS, Plant
from support.unitree import HEADER, low_cmd, low_state

F32 = np.float32
BOOT_NS = 500 * 10**9
MIRRORED = np.r_[6:12, 0:6, 12:15, 22:29, 15:22]
STAND_KP = [100, 100, 100, 150, 40, 40] * 2 + [200] * 3 + [40] * 14
STAND_KD = [2, 2, 2, 4, 2, 2] * 2 + [5] * 3 + [10] * 14
KEYS = ((1, 0, 0), (0, 0, 0), (0, 0, 1), (0, -1, 0), (1, 0, 0), (0, 0, 0))
NOISE = {"q": 2e-4, "dq": 0.03, "gyro": 0.01, "torso_gyro": 0.01}


@dataclass(frozen=True)
class Habits:
    """Times are in ms.

    Attributes:
        command_hz: The publishing thread's rate, or None to publish once after each step.
        age_ms: The least and the greatest age of the state that a step reads.
        command: `smoothed` or `raw` sticks that keep moving, a `steady` stick, or the `keyboard`.
        lost: The share of messages that the recorder misses, `burst` in a row.
        noise: A factor on the sensors' noise.
        start_ms: Before this it is passive, and then stands up.
        hung: A gantry holds the pelvis, so that no mistake ends the run.
    """

    stack: str = "unitree_rl_lab"
    mistake: str | None = None
    seed: int = 0
    state_hz: int = 1000
    command_hz: int | None = 1000
    age_ms: tuple[float, float] = (0.2, 6)
    jitter_ms: float = 1.5
    command: str = "smoothed"
    lost: float = 0.0
    burst: int = 1
    noise: float = 1.0
    torso_recorded: bool = True
    start_ms: int = 500
    policy_ms: int = 2000
    hung: bool = False


def _swapped(values, first, second):
    values = list(values)
    values[first], values[second] = values[second], values[first]
    return values


def _term_scale(name, factor):
    return lambda env: env.terms[name].update(scale=np.multiply(env.terms[name]["scale"], factor))


def _set(**fields):
    return lambda env: vars(env).update({key: new(env) if callable(new) else new for key, new in fields.items()})


def _by_motor(env, motors, amount):
    return F32(amount) * np.isin(env.read_ids, motors)


def _retrained(share):
    def change(env):
        model, random = onnx.load(env.model), np.random.default_rng(0)
        for tensor in (each for each in model.graph.initializer if "weight" in each.name):
            values = numpy_helper.to_array(tensor)
            values = F32(values + share * values.std() * random.standard_normal(values.shape))
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        env.model = model.SerializeToString()

    return change


def _other_ids(env):
    """The motors' order for a policy in Isaac Lab's, and the reverse."""
    isaac = np.r_[
        0, 6, 12, 1, 7, 13, 2, 8, 14, 3, 9, 15, 22, 4, 10, 16, 23, 5, 11, 17, 24, 18, 25, 19, 26, 20, 27, 21, 28
    ]
    return np.arange(29) if (env.read_ids == isaac).all() else isaac


def _ankles(ids):
    return np.array(_swapped(_swapped(range(29), 4, 5), 10, 11))[ids]


# By "kind/form": what is wrong with the environment.
MISTAKES = {
    "joint_order/other": _set(read_ids=_other_ids, write_ids=_other_ids),
    "joint_order/other_observed": _set(read_ids=_other_ids),
    "joint_order/mirrored_action": _set(write_ids=lambda env: MIRRORED[env.write_ids]),
    "joint_order/ankles": _set(
        read_ids=lambda env: _ankles(env.read_ids), write_ids=lambda env: _ankles(env.write_ids)
    ),
    "joint_order/shifted": _set(write_ids=lambda env: np.roll(env.write_ids, 1)),
    "joint_order/three_in_a_ring": _set(write_ids=lambda env: np.r_[0:15, 18, 15, 17, 16, 19:29][env.write_ids]),
    "action_scale/doubled": _set(scale=lambda env: 2 * env.scale),
    "action_scale/none": _set(scale=np.ones(29, F32)),
    "action_scale/waist": _set(scale=lambda env: env.scale + _by_motor(env, [12], 0.2)),
    "default_pose/zero": _set(default=np.zeros(29, F32), offset=np.zeros(29, F32)),
    "default_pose/not_subtracted": _set(default=np.zeros(29, F32)),
    "default_pose/not_added": _set(offset=np.zeros(29, F32)),
    "default_pose/hips": _set(
        default=lambda env: env.default - _by_motor(env, [0, 6], 0.05),
        offset=lambda env: env.offset - _by_motor(env, [0, 6], 0.05),
    ),
    "gains/policy_order": _set(
        kp=lambda env: env.kp[np.argsort(_other_ids(env) if env.read_ids[1] == 1 else env.read_ids)]
    ),
    "gains/damping": _set(kd=lambda env: env.kd * 0.5),
    "rate/half": _set(period_ms=40),
    "rate/double": _set(period_ms=10),
    "rate/slow": _set(period_ms=23),
    "imu_source/torso": _set(gyro="torso_gyro", quaternion="torso_quaternion"),
    "imu_source/gyro": _set(gyro="torso_gyro"),
    "quaternion_order/xyzw": _set(parts=[0, 1, 2, 3]),
    "quaternion_order/rolled": _set(parts=[2, 3, 0, 1]),
    "term_scale/speeds": _term_scale("joint_vel_rel", 20),
    "term_scale/gyro": _term_scale("base_ang_vel", 0.25),
    "term_scale/gravity_sign": _term_scale("projected_gravity", -1),
    "term_scale/pitch_sign": _term_scale("base_ang_vel", [1, -1, 1]),
    "term_scale/command": _term_scale("velocity_commands", [2, 2, 0.25]),
    "term_scale/scaled_action": lambda env: _term_scale("last_action", env.scale)(env),
    "term_scale/no_action": _term_scale("last_action", 0),
    "term_order/joints": _set(order=lambda env: _swapped(env.order, 3, 4)),
    "term_order/command_first": _set(order=lambda env: [env.order[at] for at in (2, 0, 1, 3, 4, 5)]),
    "term_order/gravity_command": _set(order=lambda env: _swapped(env.order, 1, 2)),
    "history_order/newest_first": _set(newest_first=True),
    "history_order/by_time": _set(by_time=True),
    "other_policy/retrained": _retrained(0.3),
    "other_policy/next_checkpoint": _retrained(0.01),
}


class Env:
    """ManagerBasedRLEnv, with its observation and action managers."""

    def __init__(self, folder, mistake):
        config = yaml.safe_load(re.sub(r"!!python\S+", "", (folder / "deploy.yaml").read_text()))
        action, self.model = config["actions"]["JointPositionAction"], str(folder / "policy.onnx")
        self.read_ids = self.write_ids = np.array(config["joint_ids_map"])
        self.kp, self.kd, self.period_ms = F32(config["stiffness"]), F32(config["damping"]), 1000 * config["step_dt"]
        self.default, self.scale, self.offset = map(
            F32, (config["default_joint_pos"], action["scale"], action["offset"])
        )
        self.terms, self.order = config["observations"], list(config["observations"])
        self.limits = np.array(list(config["commands"]["base_velocity"]["ranges"].values())[:3]).T
        self.gyro, self.quaternion, self.parts = "gyro", "quaternion", [1, 2, 3, 0]
        self.newest_first, self.by_time, self.phase = False, False, 0.0
        self.pose = self.default[np.argsort(self.read_ids)]
        if mistake:
            MISTAKES[mistake](self)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session, self.raw, self.buffer = onnxruntime.InferenceSession(self.model, options), np.zeros(29, F32), []

    def frame(self, state, command):
        turn = Rotation.from_quat(state[FIELDS[self.quaternion]][self.parts])
        values = {
            "base_ang_vel": state[FIELDS[self.gyro]],
            "projected_gravity": turn.apply([0, 0, -1], inverse=True),
            "velocity_commands": command,
            "joint_pos_rel": state[FIELDS["q"]][self.read_ids] - self.default,
            "joint_vel_rel": state[FIELDS["dq"]][self.read_ids],
            "last_action": self.raw,
            "gait_phase": self.gait_phase(command),
        }
        return [F32(values[name]) * F32(self.terms[name]["scale"]) for name in self.order]

    def gait_phase(self, command):
        """As many descendants of unitree_rl_mjlab have it, with zeros while the robot is to stand."""
        if "gait_phase" not in self.terms:
            return None
        self.phase = (self.phase + 0.02 / self.terms["gait_phase"]["params"]["period"]) % 1
        return np.sin(2 * np.pi * self.phase + np.array([0, np.pi / 2])) * (np.linalg.norm(command) >= 0.1)

    def reset(self, state, command):
        self.buffer = [self.frame(state, command)] * self.terms["last_action"]["history_length"]

    def step(self, state, command):
        self.buffer = [*self.buffer[1:], self.frame(state, command)]
        frames = self.buffer[::-1] if self.newest_first else self.buffer
        self.observation = np.concatenate(
            [part for row in (frames if self.by_time else zip(*frames, strict=True)) for part in row]
        )
        self.raw = self.session.run(None, {self.session.get_inputs()[0].name: self.observation[None]})[0][0]
        return (self.raw * self.scale + self.offset)[np.argsort(self.write_ids)]


def _stick(habits, ms):
    """The remote sends 50 times a second."""
    time_s = ms // 20 * 0.02
    moving = [0.3 + 0.35 * np.sin(2.5 * time_s), 0.35 * np.sin(3.1 * time_s + 1), 0.4 * np.sin(4 * time_s)]
    return F32({"keyboard": [0, 0, 0], "steady": [0.4, 0.1, -0.15]}.get(habits.command, moving))


def run(habits, policies):
    """The states, the commands, and each step's time of reading, command and observation."""
    env, random = Env(policies / habits.stack, habits.mistake), np.random.default_rng(habits.seed)
    plant = Plant(policies / "unitree_rl_mjlab/g1.xml", SimpleNamespace(quirks=False, mode_machine=5), env.pose, random)
    noise, held = np.zeros(len(plant.measure())), plant.data.qpos[:7].copy()
    for name, spread in NOISE.items():
        noise[FIELDS[name]] = habits.noise * spread
    made = SimpleNamespace(states=[], commands=[], steps=[], end_ms=habits.start_ms + habits.policy_ms)
    times_ms, stick, targets, pending = [], np.zeros(3), np.zeros(29), None
    due_ms, step_ms, publish_ms = habits.start_ms + 0.3, habits.start_ms + 0.3, random.uniform(0, 1)
    for ms in range(made.end_ms + 200):
        if ms % (1000 // habits.state_hz) == 0:
            made.states.append(
                (ms, F32(plant.measure() + noise * random.standard_normal(len(noise))), _stick(habits, ms))
            )
            times_ms.append(ms)
        _, state, raw = made.states[-1]
        stick = raw if habits.command == "raw" else 0.97 * stick + 0.03 * np.where(np.abs(raw) < 0.01, 0, raw)
        if plant.tilt_rad > 1:
            made.end_ms = min(made.end_ms, ms)
        if step_ms < ms + 1 and ms < made.end_ms:
            command = KEYS[ms // 370 % len(KEYS)] if habits.command == "keyboard" else np.clip(stick, *env.limits)
            read = made.states[bisect_right(times_ms, step_ms - random.uniform(*habits.age_ms)) - 1]
            if not made.steps:
                env.reset(made.states[-8][1], command)
            targets = pending[1] if pending else targets
            pending = step_ms + random.uniform(0.2, 0.9), env.step(read[1], command)
            made.steps.append((read[0], command, env.observation))
            due_ms += env.period_ms
            step_ms = due_ms + random.uniform(0, habits.jitter_ms)
        running = habits.start_ms <= ms < made.end_ms
        if running and habits.command_hz is None:
            publish_ms = pending[0] if pending else ms + 1
        while publish_ms < ms + 1:
            if pending and pending[0] <= publish_ms:
                targets, pending = pending[1], None
            if running:
                sent = targets, env.kp, env.kd
            elif 100 <= ms < habits.start_ms:
                sent = env.pose + 0.1 * max(1 - (ms - 100) / (0.6 * habits.start_ms), 0), STAND_KP, STAND_KD
            else:
                sent = state[FIELDS["q"]], np.zeros(29), np.full(29, 3)
            made.commands.append((publish_ms, *sent))
            plant.drive(*map(np.array, sent))
            publish_ms += 1000 / (habits.command_hz or 50) + random.uniform(-0.1, 0.1)
        if ms < habits.start_ms or habits.hung:
            plant.data.qpos[:7], plant.data.qvel[:6] = held + np.eye(7)[2] * 0.2 * habits.hung, 0
        plant.step()
    return made


def messages(habits, made):
    """Topic, payload and receive time of each message that the recorder got."""
    random, streams = np.random.default_rng([habits.seed, 1]), {"/lowstate": [], "/lowcmd": [], "/secondary_imu": []}
    for ms, state, (forward, left, turn) in made.states:
        part = {name: state[place] for name, place in FIELDS.items()}
        payload = bytearray(
            low_state(ms + 9000, part["quaternion"], part["gyro"], part["accelerometer"], q=part["q"], dq=part["dq"])
        )
        struct.pack_into("<5f", payload, 2036, -left, -turn, 0, 0, forward)
        streams["/lowstate"].append((ms, bytes(payload)))
        if habits.torso_recorded:
            torso = np.r_[part["torso_quaternion"], part["torso_gyro"], part["torso_accelerometer"]]
            streams["/secondary_imu"].append((ms, (HEADER + torso.astype("<f4").tobytes()).ljust(58, b"\0")))
    streams["/lowcmd"] = [(ms, low_cmd(q=q, kp=kp, kd=kd)) for ms, q, kp, kd in made.commands]
    received = []
    for topic, stream in streams.items():
        starts, last_ns = random.random(len(stream)) < habits.lost / habits.burst, 0
        for row, (ms, payload) in enumerate(stream):
            last_ns = max(last_ns + 1000, BOOT_NS + round(1e6 * (ms + random.uniform(0.1, 0.7))))
            if not starts[max(row - habits.burst + 1, 0) : row + 1].any():
                received.append((topic, payload, last_ns))
    return sorted(received, key=lambda message: message[2])


def write_bundle(habits, made, out):
    """The bundle of a freeze at the moment when the policy stopped, with all that came before."""
    profile = load_profile("g1_29dof").model_copy(update={"pre_window_s": 6.0, "post_window_s": 0.2})
    return bundle_of(out, profile, messages(habits, made), t0_ns=BOOT_NS + made.end_ms * 10**6, clock="boot")
