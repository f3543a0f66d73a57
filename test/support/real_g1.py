"""A bundle such as a real G1 gives, made from a simulated fall: LowState and LowCmd, and no keyframes."""

import numpy as np

from g1_flight_recorder.bundle.incident import Reason
from g1_flight_recorder.robots.quaternions import tilt_rad
from g1_flight_recorder.robots.wire import LOW_CMD, LOW_STATE
from g1_flight_recorder.sim import assets
from support import unitree
from support.g1 import G1
from support.g1_run import g1_run
from support.policy_runs import PERIOD_NS, bundle_of, policy_channels
from support.unitree_types import definition

START_NS, STEP_NS = 10**9, 2_000_000


def real_bundle(out, *, commands=True, tap=False, kind="recorder"):
    """It walks for two seconds and is then pushed over. t0 is where the tilt passes 1 rad."""
    run = g1_run()
    states = [
        (
            START_NS + STEP_NS * (row + 1),
            unitree.low_state(2 * row, imu[:4], imu[4:7], imu[7:], q=q, dq=dq, tau_est=tau),
        )
        for row, (imu, (q, dq, tau)) in enumerate(zip(run["imu"], run["joints"], strict=True))
    ]
    channels = {"/lowstate": (LOW_STATE, definition(LOW_STATE), states)}
    if commands:
        sent = [unitree.low_cmd(**dict(zip(unitree.COMMAND_FIELDS, drive, strict=True))) for drive in run["drive"]]
        channels["/lowcmd"] = LOW_CMD, definition(LOW_CMD), [(START_NS + k * PERIOD_NS, c) for k, c in enumerate(sent)]
    if tap:
        pairs = enumerate(zip(run["observation"], run["action"], strict=True))
        steps = [{"tick": tick, "observation": seen, "raw_action": action} for tick, (seen, action) in pairs]
        identity = {"joint_order": G1.joint_names, "action_scale": 0.25, "default_pose": run["default_pose"]}
        channels |= policy_channels(assets.fetch(assets.POLICY), steps, **identity)
    t0_ns = states[np.argmax(tilt_rad(run["imu"][:, :4]) > 1.0)][0]
    reasons = [
        Reason(reason="base_tilt", time_ns=t0_ns, guard_bits=1 << 5),
        Reason(reason="human_stop", time_ns=t0_ns + 10**8, guard_bits=1 << 9),
    ]
    profile = {"robot": {"name": "g1_29dof"}, "guards": {"base_tilt": {"limit": 1.0}, "human_stop": {"chord": "L2+B"}}}
    return bundle_of(out, channels, t0_ns, profile=profile, reasons=reasons, kind=kind)
