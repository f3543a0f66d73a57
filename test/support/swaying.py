"""The wire of a G1 that sways on the spot, with motors and a recorder whose faults a test chooses."""

import numpy as np

from g1_flight_recorder.bundle.incident import ChannelFacts
from g1_flight_recorder.robots.wire import LOW_CMD, LOW_STATE
from support import unitree
from support.bundles import MS, POSE, T0_NS, bundle_of, definition, wire_profile

KP, KD, DELAY_S = 200.0, 5.0, 0.005
PHASES = np.arange(29)


def targets(time_s):
    """New ones come at 50 Hz, and ask for up to 30 N m."""
    return POSE + 0.15 * np.sin(2 * np.pi * 1.7 * np.floor(time_s * 50 + 1e-6) / 50 + PHASES) * (PHASES < 15)


def swaying(out, motor=None, *, lost=None, mode=5, step_ms=0, delay_s=DELAY_S, tilt=None, state=None, push=0.0, **more):
    """A bundle from -3 s to +0.2 s, with states and commands at 500 Hz and no sequence numbers.

    `motor(time_s, stiffness_nm, damping_nm)` gives the torques, `lost(topic, time_s)` drops a message, and
    `state(time_s)` gives further fields of LowState. `push` is added to the targets.
    """
    messages = []
    for count in range(-1499, 101):
        time_s, time_ns = count / 500, T0_NS + count * 2 * MS
        q, dq = POSE + 0.01 * np.sin(9 * time_s + PHASES), 1.5 * np.cos(9 * time_s + PHASES) * (PHASES < 15)
        terms = KP * (targets(time_s - delay_s) + push - q), -KD * dq
        torque = np.round((motor(time_s, *terms) if motor else sum(terms)) * 16) / 16
        lean = tilt(time_s) if tilt else 0.0
        fields = {"q": q, "dq": dq, "tau_est": torque} | (state(time_s) if state else {})
        low = bytearray(unitree.low_state(9000 + 2 * count, (np.cos(lean / 2), 0, np.sin(lean / 2), 0), **fields))
        low[13] = mode
        command = unitree.low_cmd(q=targets(time_s) + push, kp=[KP] * 29, kd=[KD] * 29)
        receive_ns = -(-time_ns // (step_ms * MS)) * step_ms * MS if step_ms else time_ns
        sent = ("/lowstate", bytes(low), receive_ns), ("/lowcmd", command, receive_ns)
        messages += [message for message in sent if not (lost and lost(message[0], time_s))]
    facts = {
        topic: ChannelFacts(type=name, definition=definition(name), receive_uncertainty_ns=step_ms * MS)
        for topic, name in (("/lowstate", LOW_STATE), ("/lowcmd", LOW_CMD))
    }
    return bundle_of(out, wire_profile(), messages, clock="boot", facts=facts, cut_ns=T0_NS + 200 * MS, **more)
