"""A real Go2's recordings, from the CSV files in the test data, as `unitree_go` messages and bundles.

The files lack the gains and the tick. The gains are the lab's own, 35 and 0.5, until the robot is damped with 0 and 5.
The messages are written at the offsets that Unitree's definitions give.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.profile import load_profile
from support.bundles import S, bundle_of

START_NS = 100 * S
# From the first state of test_1.
POLICY_FROM_S, DAMPED_FROM_S = 6.0, 9.64
STATE_BYTES, COMMAND_BYTES = 1180, 812


class Recording(NamedTuple):
    """Times count from START_NS. `states` is (rows, q dq tau_est, 12) and `commands` (rows, q dq tau kp kd, 12)."""

    state_ns: np.ndarray
    states: np.ndarray
    imu: np.ndarray
    command_ns: np.ndarray
    commands: np.ndarray


def _table(path):
    return np.loadtxt(path, np.int64, delimiter=",", usecols=0), np.loadtxt(path, delimiter=",")[:, 1:]


@cache
def recording(folder, *, damped=True):
    """`folder` is such as go2/test_1. With `damped` false the gains stay 35 and 0.5, which the robot did not obey."""
    (state_ns, states), (command_ns, sent) = (_table(folder / f"{n}_history.csv.gz") for n in ("state", "command"))
    imu = np.tile([1.0, 0, 0, 0, 0, 0, 0, 0, 0, 9.81], (len(states), 1))
    if (folder / "imu_history.csv.gz").exists():
        imu = _table(folder / "imu_history.csv.gz")[1]
    gains = np.tile(np.repeat([35, 0.5], 12), (len(sent), 1))
    if damped:  # The targets last change when the controller stops.
        gains[np.flatnonzero(np.diff(sent[:, :12], axis=0).any(axis=1))[-1] + 1 :] = np.repeat([0, 5], 12)
    commands, shift_ns = np.hstack([sent, gains]).reshape(-1, 5, 12), START_NS - state_ns[0]
    return Recording(state_ns + shift_ns, states.reshape(-1, 3, 12), imu, command_ns + shift_ns, commands)


def _put(payloads, offset, dtype, values, stride=4):
    values = values.reshape(len(payloads), -1)
    np.ndarray(values.shape, dtype, payloads, offset, (payloads.shape[1], stride))[:] = values


def messages(recorded):
    """Each (topic, payload, time_ns), in the order of time."""
    states = np.zeros((len(recorded.states), STATE_BYTES), np.uint8)
    commands = np.zeros((len(recorded.commands), COMMAND_BYTES), np.uint8)
    states[:, 1] = commands[:, 1] = 1
    _put(states, 28, "<f4", recorded.imu)
    for field, offset in enumerate((84, 88, 96)):
        _put(states, offset, "<f4", recorded.states[:, field], 48)
    _put(states, 1100, "<u4", recorded.state_ns // 10**6)
    _put(commands, 26, "u1", np.ones((len(commands), 1)))
    _put(commands, 60, "u1", np.ones((len(commands), 11)), 36)
    for field in range(5):
        _put(commands, 28 + 4 * field, "<f4", recorded.commands[:, field], 36)
    both = [("/lowstate", row.tobytes(), int(t)) for row, t in zip(states, recorded.state_ns, strict=True)]
    both += [("/lowcmd", row.tobytes(), int(t)) for row, t in zip(commands, recorded.command_ns, strict=True)]
    return sorted(both, key=lambda message: message[2])


def go2_bundle(out, recorded, t0_s, **more):
    """The bundle that the shipped profile gives for a freeze `t0_s` after the first state."""
    t0_ns = START_NS + round(t0_s * S)
    end_ns = min(t0_ns + 2 * S, int(recorded.state_ns[-1]))
    return bundle_of(out, load_profile("go2"), messages(recorded), t0_ns=t0_ns, clock="boot", cut_ns=end_ns, **more)
