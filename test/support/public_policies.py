"""Four public G1 policies driving the MuJoCo G1, each on its own observation, and recorded as policy steps."""

from collections import deque
from typing import NamedTuple

import numpy as np
import onnxruntime

from g1_flight_recorder.sim.records import Command, Drive
from g1_flight_recorder.sim.world import World
from support.g1 import G1

FIRST_TICK, END_TICK = 30, 80
DEFAULT_POSE = np.array(
    [-0.312, 0, 0, 0.669, -0.363, 0] * 2 + [0, 0, 0, 0.2, 0.2, 0, 0.6, 0, 0, 0, 0.2, -0.2, 0, 0.6, 0, 0, 0]
)
COMMAND = np.array([0.3, 0.0, 0.0])
# Isaac Lab lists joints breadth first.
BREADTH_FIRST = [
    0,
    6,
    12,
    1,
    7,
    13,
    2,
    8,
    14,
    3,
    9,
    15,
    22,
    4,
    10,
    16,
    23,
    5,
    11,
    17,
    24,
    18,
    25,
    19,
    26,
    20,
    27,
    21,
    28,
]


class Public(NamedTuple):
    file: str
    terms: str
    slots: list = list(range(29))
    scale: float = 0.25
    history: int = 1
    recurrent_names: tuple = ()

    @property
    def identity(self):
        return {
            "joint_order": [G1.joint_names[slot] for slot in self.slots],
            "action_scale": self.scale,
            "default_pose": DEFAULT_POSE[self.slots],
            "recurrent_names": self.recurrent_names,
        }


_LSTM = "gyro*0.25 gravity command*2 q dq*0.05 last swing", list(range(12)), 0.25, 1
ONNX = {
    "rl_gym": Public("unitree_rl_gym/motion_converted.onnx", *_LSTM, ("h_in", "c_in")),
    "rl_mjlab": Public("unitree_rl_mjlab/policy.onnx", "gyro gravity command q dq last"),
    "rl_lab": Public("unitree_rl_lab/policy.onnx", "gyro*0.2 gravity command q dq*0.05 last", BREADTH_FIRST, history=5),
    "playground": Public("mujoco_playground/g1_policy.onnx", "speed gyro gravity command q dq last gait", scale=0.5),
}
TORCHSCRIPT = Public("unitree_rl_gym/motion.pt", *_LSTM, ("hidden_state", "cell_state"))


def plain_onnx(path):
    """The model as its makers run it: a function from an observation to the action and the state before it."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(path), options)
    state = {each.name: np.zeros(each.shape, np.float32) for each in session.get_inputs()[1:]}

    def act(observation):
        before = np.ravel(list(state.values()))
        action, *after = session.run(None, {"obs": observation[None], **state})
        state.update(zip(list(state), after, strict=True))
        return action[0], before

    return act


def walk(policy, act):
    """The steps from FIRST_TICK on, so that the window starts in mid-run."""
    world, slots, steps = World(), policy.slots, []
    action, frames = np.zeros(len(slots)), deque(maxlen=policy.history)
    for tick in range(END_TICK):
        terms = _terms(world, slots, action)
        frame = [
            terms[name] * float(factor or 1) for name, _, factor in (t.partition("*") for t in policy.terms.split())
        ]
        frames.extend([frame] * (1 if frames else policy.history))
        observation = np.concatenate([np.concatenate(term) for term in zip(*frames, strict=True)]).astype(np.float32)
        action, state = act(observation)
        targets = DEFAULT_POSE.copy()
        targets[slots] += np.float32(policy.scale) * action
        steps.append(
            {"tick": tick, "episode_step": tick, "observation": observation, "recurrent_state": state}
            | {"raw_action": action, "composed_action": targets[slots]}
        )
        for _ in world.run_tick(Command("test", "", tick, Drive.to_pose(targets, world.drive.kp, world.drive.kd))):
            pass
    return steps[FIRST_TICK:]


def _terms(world, slots, last_action):
    (w, x, y, z), joints, time_s = world.imu().quaternion_wxyz, world.joints(), world.now_ns / 1e9
    swing, gait = 2 * np.pi * time_s / 0.8, 2 * np.pi * 1.5 * time_s + np.array([0, np.pi])
    return {
        "speed": world.base_velocity(),
        "gyro": world.imu().gyro,
        "gravity": np.array([2 * (w * y - x * z), -2 * (y * z + w * x), 2 * (x * x + y * y) - 1]),
        "command": COMMAND,
        "q": (joints.position - DEFAULT_POSE)[slots],
        "dq": joints.velocity[slots],
        "last": last_action,
        "swing": np.array([np.sin(swing), np.cos(swing)]),
        "gait": np.concatenate([np.cos(gait), np.sin(gait)]),
    }
