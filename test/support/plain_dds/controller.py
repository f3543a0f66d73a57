"""A controller as Unitree's SDK would have it: Cyclone DDS, the tap and the arbiter, and no ROS.

It takes its observations and actions from a run of the MuJoCo G1. Each line of JSON on standard input may set
`nan`, and is answered with the last decision.
"""

import importlib.util
import json
import select
import sys
import time

import numpy as np
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic
from g1_dds import LowState, participant

from g1_flight_recorder.robots import shipped_robot
from g1_flight_recorder.safety.arbiter import Arbiter
from g1_flight_recorder.safety.tap import Input, Policy, Tap

assert not any(importlib.util.find_spec(name) for name in ("rclpy", "pydantic", "yaml", "onnx", "rosbags"))

G1 = shipped_robot("g1_29dof")
run = dict(np.load(sys.argv[1]))
member = participant()
reader = DataReader(member, Topic(member, "rt/lowstate", LowState))
pose = run["default_pose"]
policy = Policy(sys.argv[2], name="walk", joint_order=G1.joint_names, action_scale=0.25, default_pose=pose)
arbiter = Arbiter(G1.lower_rad - 2, G1.upper_rad + 2, G1.joint_names, "sdk_walk")
settings, inputs = {"nan": False}, []

with Tap("sdk_walk", policy, arbiter=arbiter, robot="g1_29dof", control_period_s=0.02) as tap:
    while True:
        start_ns = time.monotonic_ns()
        for state in reader.take():
            inputs = [Input.low_state(state.tick, start_ns)] if isinstance(state, LowState) else inputs
        row = tap.tick % len(run["action"])
        target = pose + 0.25 * run["action"][row] + (np.nan if settings["nan"] else 0)
        decision = tap.decide(pose, target)
        tap.step(run["observation"][row], run["action"][row], composed_action=target, inputs=inputs, start_ns=start_ns)
        if select.select([sys.stdin], [], [], 0.02)[0]:
            if not (line := sys.stdin.readline()):
                break
            settings.update(json.loads(line))
            answer = {"source": decision.source, "epoch": decision.epoch, "tick": tap.tick, "run_id": tap.run_id}
            print(json.dumps({**answer, "has_state": bool(inputs)}), flush=True)
