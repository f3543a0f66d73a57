"""Publishes a real Go2's recording at its own pace, as messages that rclpy serialises. It needs Unitree's types.

python play_go2.py FOLDER says "ready", plays after a line on standard input, says "done", and waits to be ended.
"""

import sys
import time

import numpy as np
import rclpy
from rclpy.serialization import serialize_message
from unitree_go.msg import LowCmd, LowState

POLICY_ENDS_S = 9.64


def rows(folder, name):
    return np.loadtxt(f"{folder}/{name}_history.csv.gz", delimiter=",")


def main(folder):
    states, commands = rows(folder, "state"), rows(folder, "command")
    first_ns, due = states[0, 0], []
    state, command = LowState(), LowCmd()
    state.imu_state.quaternion[0] = 1
    rclpy.init()
    node = rclpy.create_node("go2")
    publishers = node.create_publisher(LowState, "lowstate", 5000), node.create_publisher(LowCmd, "lowcmd", 5000)
    for time_ns, *values in states.tolist():
        state.tick = 50_000 + round((time_ns - first_ns) / 1e6)
        for slot, motor in enumerate(state.motor_state[:12]):
            motor.q, motor.dq, motor.tau_est = values[slot::12]
        due.append(((time_ns - first_ns) / 1e9, 0, serialize_message(state)))
    for time_ns, *values in commands.tolist():
        time_s = (time_ns - first_ns) / 1e9
        for slot, motor in enumerate(command.motor_cmd[:12]):
            motor.q, motor.dq, motor.tau = values[slot::12]
            motor.kp, motor.kd = (35.0, 0.5) if time_s < POLICY_ENDS_S else (0.0, 5.0)
        due.append((time_s, 1, serialize_message(command)))
    while not all(publisher.get_subscription_count() for publisher in publishers):
        time.sleep(0.01)
    print("ready", flush=True)
    from_s, to_s = map(float, input().split())
    started_s = time.monotonic() - from_s
    for time_s, topic, payload in sorted(due):
        if from_s <= time_s <= to_s:
            time.sleep(max(started_s + time_s - time.monotonic(), 0))
            publishers[topic].publish(payload)
    print("done", flush=True)
    sys.stdin.read()


main(sys.argv[1])
