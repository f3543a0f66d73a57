"""Plays a run of the MuJoCo G1 as a real one would send it: rt/lowstate at 1 kHz and rt/lowcmd at 500 Hz.

It walks in a loop. Each line of JSON on standard input may change `settings`, and is answered with counts.
The writers are reliable and keep everything, so a reliable reader that stops does hold them back.
"""

import json
import select
import struct
import sys
import time

import numpy as np
from cyclonedds.builtin import BuiltinDataReader, BuiltinTopicDcpsPublication
from cyclonedds.core import DDSException, Policy, Qos
from cyclonedds.pub import DataWriter
from cyclonedds.topic import Topic
from cyclonedds.util import duration
from g1_dds import Hand, ImuState, LowCmd, LowState, MotorCmd, MotorState, participant

QOS = Qos(Policy.Reliability.Reliable(duration(seconds=1)), Policy.History.KeepAll)
OTHER_TOPICS = ("rt/hand/state", "rt/head/depth")


def slots(values):
    return np.pad(values, ((0, 0), (0, 6))).T.tolist()


def low_state(imu, joints):
    motors = [MotorState(1, q, dq, 0, torque, [40, 50], 48, [0, 0], 0, [0] * 4) for q, dq, torque in slots(joints)]
    sensor = ImuState(imu[:4], imu[4:7], imu[7:], [0] * 3, 35)
    return LowState([0, 0], 0, 5, 0, sensor, motors, bytes(40), [0] * 4, 0)


def low_cmd(drive):
    return LowCmd(0, 5, [MotorCmd(1, *values, 0) for values in slots(drive)], [0] * 4, 0)


class Writer:
    """Writes bytes that Cyclone serialised beforehand. Python is too slow to do that at 1 kHz."""

    def __init__(self, member, name, sample):
        self.writer = DataWriter(member, Topic(member, name, type(sample)), QOS)
        self.sample = sample
        self.sent = self.held_back = 0

    def write(self, payload):
        self.sample.serialize = lambda **_: bytes(payload)
        try:
            self.writer.write(self.sample)
            self.sent += 1
        except DDSException as error:
            if error.code != DDSException.DDS_RETCODE_TIMEOUT:
                raise
            self.held_back += 1


def main():
    run = dict(np.load(sys.argv[1]))
    states = [bytearray(low_state(*row).serialize()) for row in zip(run["imu"].tolist(), run["joints"], strict=True)]
    commands = [low_cmd(drive).serialize() for drive in run["drive"]]
    member = participant()
    state = Writer(member, "rt/lowstate", LowState.deserialize(bytes(states[0])))
    command = Writer(member, "rt/lowcmd", LowCmd.deserialize(commands[0]))
    settings = {"fall": False, "buttons": 0, "tick": 1_000_000, "ticking": True, "others": False}
    others = []
    row, started, elapsed_ms = 0, time.monotonic(), 0
    while True:
        if select.select([sys.stdin], [], [], max(started + elapsed_ms / 1000 - time.monotonic(), 0))[0]:
            if not (line := sys.stdin.readline()):
                return
            settings.update(json.loads(line))
            if settings["others"] and not others:  # A second controller, and two topics that no profile lists.
                others = [(Writer(member, "rt/lowcmd", command.sample), commands[0])]
                others += [(Writer(member, name, Hand(7)), Hand(7).serialize()) for name in OTHER_TOPICS]
            counts = {"sent": state.sent, "held_back": state.held_back + command.held_back}
            if settings.pop("graph", False):
                found = BuiltinDataReader(member, BuiltinTopicDcpsPublication).take(1000)
                counts["written_by_others"] = [each.topic_name for each in found if each.participant_key != member.guid]
            print(json.dumps(counts), flush=True)
        # The tick follows the clock, so a process that was kept waiting skips some, and never bursts.
        late_ms = max(int((time.monotonic() - started) * 1000) - elapsed_ms, 0)
        settings["tick"] = (settings["tick"] + settings["ticking"] * (late_ms + 1)) % 2**32
        elapsed_ms += late_ms + 1
        if row % 2 == 0:
            command.write(commands[row // 20])
        for writer, payload in others if row % 20 == 0 else ():
            writer.write(payload)
        payload = states[row // 2]
        struct.pack_into("<I", payload, 16, settings["tick"])
        struct.pack_into("<H", payload, 2034, settings["buttons"])
        state.write(payload)
        row += 1
        if row == 2 * run["walking_steps"] and not settings["fall"]:
            row = 0
        elif row == 2 * len(states):
            row -= 400


main()
