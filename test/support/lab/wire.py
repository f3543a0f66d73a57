"""A run as the bytes of Unitree's messages, and those as a bundle or a bag."""

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer

from g1_flight_recorder.cdr.encode import encode, header
from g1_flight_recorder.profile import load_profile
from support.bundles import WALL_NS, bundle_of, definition
from support.lab.plant import FIELDS

MS, BOOT_NS = 10**6, 1000 * 10**9
TYPES = {"/lowstate": "LowState", "/lowcmd": "LowCmd", "/secondary_imu": "IMUState", "/lf/bmsstate": "BmsState"}


class _Payloads:
    """Many messages of one size, filled a field at a time."""

    def __init__(self, count, size):
        self.bytes = np.zeros((count, size), np.uint8)
        self.bytes[:, 1] = 1

    def put(self, offset, dtype, values, stride=None):
        values = np.reshape(values, (len(self.bytes), -1))
        strides = self.bytes.shape[1], stride or np.dtype(dtype).itemsize
        np.ndarray(values.shape, dtype, self.bytes, offset, strides)[:] = values


def time_ns(ms):
    """When the robot's millisecond `ms` was, on the recorder's clock."""
    return BOOT_NS + ms * MS


def messages(run):
    """Topic, payload and receive time of each message that the recorder got, in order."""
    case, random = run.case, np.random.default_rng([run.case.seed, 2])
    state_ms, rows, sticks, casing, winding, codes, volts = map(np.array, zip(*run.states, strict=True))
    states, torso, count = _Payloads(len(rows), 2092), _Payloads(len(rows), 58), len(rows)
    states.put(13, "u1", [case.mode_machine] * count)
    states.put(16, "<u4", 600_000 + state_ms)
    for offset, name in ((0, "quaternion"), (16, "gyro"), (28, "accelerometer")):
        states.put(20 + offset, "<f4", rows[:, FIELDS[name]])
        torso.put(4 + offset, "<f4", rows[:, FIELDS[f"torso_{name}"]])
    for offset, name in ((0, "q"), (4, "dq"), (12, "tau")):
        states.put(76 + offset, "<f4", rows[:, FIELDS[name]], 56)
    states.put(76 + 16, "<i2", casing, 56)
    states.put(76 + 18, "<i2", winding, 56)
    states.put(76 + 20, "<f4", np.round(2 * volts[:, None] + random.normal(0, 0.3, (count, 29))) / 2, 56)
    states.put(76 + 32, "<u4", codes, 56)
    for offset, values in ((20, sticks[:, 0]), (4, -sticks[:, 1]), (8, -sticks[:, 2])):  # ly, lx and rx
        states.put(2032 + offset, "<f4", values)

    command_ms, *fields = map(np.array, zip(*run.commands, strict=True))
    commands = _Payloads(len(command_ms), 1004)
    commands.put(5, "u1", [case.mode_machine] * len(command_ms))
    commands.put(6, "u1", [1] * len(command_ms))
    commands.put(32, "u1", np.ones((len(command_ms), 28)), 28)
    for offset, values in zip((0, 12, 16), fields, strict=True):
        commands.put(8 + offset, "<f4", values, 28)

    battery_ms = np.arange(0, state_ms[-1], 50)
    battery = _Payloads(len(battery_ms), 168)
    battery.put(88, "<u4", 1000 * np.interp(battery_ms, state_ms, volts))
    battery.put(104, "u1", [run.charge] * len(battery_ms))

    received = []
    streams = zip(TYPES, (states, commands, torso, battery), (state_ms, command_ms, state_ms, battery_ms), strict=True)
    for topic, payloads, sent_ms in streams:
        transit_ns = (0.15 * MS + random.exponential(0.12 * MS, len(sent_ms))).astype(np.int64)
        times_ns = np.maximum.accumulate(time_ns(sent_ms) + transit_ns) + np.arange(len(sent_ms)) % 1000
        kept = np.flatnonzero(random.random(len(sent_ms)) >= case.lost)
        received += [(topic, payloads.bytes[row].tobytes(), int(times_ns[row])) for row in kept]
    return sorted(received, key=lambda message: message[2])


def write_bundle(run, out):
    """What the recorder would commit with the shipped profile. Nothing of the truth is in it."""
    shipped, t0_ns = load_profile("g1_29dof"), time_ns(run.t0_ms)
    state = shipped.channels[0].model_copy(update={"rate_hz": run.case.state_hz})
    profile = shipped.model_copy(update={"channels": (state, *shipped.channels[1:]), "post_window_s": run.case.post_s})
    received, reason = messages(run), None
    if run.tilted:
        event = encode("GuardEvent", header=header(t0_ns), clock_id="boot", guard="base_tilt", bit=5, state=2)
        received, reason = [*received, ("/guard_event", event, t0_ns)], {"reason": "base_tilt", "guard_bits": 1 << 5}
    return bundle_of(out, profile, received, t0_ns=t0_ns, clock="boot", reason=reason)


def write_bag(run, path):
    """What `ros2 bag record` would leave of the whole run."""
    with Writer(path, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
        connections = {}
        for topic, name in TYPES.items():
            kind = f"unitree_hg/msg/{name}"
            connections[topic] = bag.add_connection(topic, kind, msgdef=definition(kind), rihs01="RIHS01_" + "0" * 64)
        for topic, payload, received_ns in messages(run):
            bag.write(connections[topic], WALL_NS + received_ns, payload)
    return path
