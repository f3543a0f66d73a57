"""Bundles for analysis, made straight from messages: a scripted G1, and the real robot's wire."""

from collections import defaultdict

import numpy as np

from g1_flight_recorder.bundle.evidence import Evidence, plain_rows
from g1_flight_recorder.bundle.ids import IdSource
from g1_flight_recorder.bundle.incident import ChannelFacts, Incident, Reason, Run
from g1_flight_recorder.bundle.writer import commit
from g1_flight_recorder.cdr.encode import definition_text, encode, header
from g1_flight_recorder.profile import load_profile, parse_profile
from support import unitree, unitree_types
from support.g1 import G1

MS, S = 10**6, 10**9
TICK_NS, T0_NS, WALL_NS = 20 * MS, 10 * S, 1_798_000_000 * S
POSE = np.array(
    [-0.312, 0, 0, 0.669, -0.363, 0] * 2 + [0] * 3 + [0.2, 0.2, 0, 0.6, 0, 0, 0, 0.2, -0.2, 0, 0.6, 0, 0, 0]
)
CHANNELS = [
    {"topic": "/imu", "type": "sensor_msgs/Imu", "rate_hz": 50},
    {"topic": "/joint_states", "type": "sensor_msgs/JointState", "rate_hz": 50},
    {"topic": "/policy_step", "type": "g1_flight_recorder/PolicyStep", "rate_hz": 50},
]
slot = G1.joint_names.index


def definition(type_name):
    return unitree_types.definition(type_name) if type_name.startswith("unitree") else definition_text(type_name)


def bundle_of(out, profile, messages, *, t0_ns=T0_NS, clock="sim", reason=None, facts=(), publishers=(), **incident):
    """Commit those of `messages`, each (topic, payload, time_ns), that are in the window. An identity is always in.

    `publishers` gives a message's publisher by its time.
    """
    known = {
        c.topic: ChannelFacts(type=c.type, definition=definition(c.type))
        for c in profile.recorded
        if c.type and c.topic not in facts
    }
    run = Run(
        profile=profile, clock_id=clock, log_offset_ns=0 if clock == "sim" else WALL_NS, channels=known | dict(facts)
    )
    reasons = [Reason(**{"reason": "manual", "time_ns": t0_ns} | (reason or {}))]
    made = Incident(
        incident_id=IdSource().next(WALL_NS), run=run, created_wall_ns=WALL_NS, t0_ns=t0_ns, reasons=reasons, **incident
    )
    windows, kept = {channel.topic: made.window_ns(channel) for channel in profile.recorded}, defaultdict(list)
    for topic, payload, time_ns in messages:
        start_ns, end_ns = windows[topic]
        if start_ns < time_ns <= end_ns or topic == "/run_identity":
            kept[topic].append((max(time_ns, start_ns + 1), payload))
    tracks = {topic: (plain_rows([t for t, _ in pairs]), [data for _, data in pairs]) for topic, pairs in kept.items()}
    for rows, _ in tracks.values() if publishers else ():
        rows["publisher"] = [publishers.get(time_ns, 0) for time_ns in rows["window_ns"].tolist()]
    return commit(Evidence(made, tracks), out)


def identity(**fields):
    policy = {"name": "walk", "joint_order": G1.joint_names, "default_pose": POSE}
    known = {"run_id": "run", "robot_joints": G1.joint_names, "candidate": policy, "source_revision": "abc123"}
    return "/run_identity", encode("RunIdentity", **known | fields), 0


def scripted_messages(script=None, *, step_clock="sim", from_s=-3, to_s=2):
    """A G1 that sways at 1 Hz. `script(time_s, now)` changes `q`, `raw`, `torque`, `tilt`, `age_s` or `silent`."""
    yield identity()
    for tick in range(round(from_s * 50) + 1, round(to_s * 50) + 1):
        time_ns, sway = T0_NS + tick * TICK_NS, np.sin(2 * np.pi * tick / 50)
        now = {"q": POSE + 0.02 * sway, "raw": np.full(29, 0.3 * sway), "torque": np.full(29, sway)}
        now |= {"tilt": 0.03 + 0.01 * sway, "age_s": 0.002, "silent": ()}
        if script:
            script(tick / 50, now)
        turn = {"w": np.cos(now["tilt"] / 2), "y": np.sin(now["tilt"] / 2)}
        used = {"topic": "/imu", "clock_id": step_clock, "capture_ns": time_ns - round(now["age_s"] * S)}
        step = {"clock_id": step_clock, "run_id": "run", "policy": "walk", "tick": time_ns // TICK_NS, "inputs": [used]}
        step |= {"raw_action": now["raw"], "episode_step": 9, "send_ns": time_ns + MS, "source": 2}
        contents = (
            {"orientation": turn},
            {"name": G1.joint_names, "position": now["q"], "effort": now["torque"]},
            step,
        )
        for channel, fields in zip(CHANNELS, contents, strict=True):
            if channel["topic"] not in now["silent"]:
                yield channel["topic"], encode(channel["type"], header=header(time_ns), **fields), time_ns


def scripted_profile(**settings):
    return parse_profile({"robot": {"name": "g1_29dof"}, "channels": CHANNELS, "post_window_s": 0.5} | settings, "test")


def scripted(out, script=None, *, settings=(), step_clock="sim", extra=(), **more):
    messages = [*scripted_messages(script, step_clock=step_clock, to_s=0.5), *extra]
    return bundle_of(out, scripted_profile(**dict(settings)), messages, **more)


def wire_messages(
    seconds, *, rate_hz=500, weak_from_s=None, fall_from_s=None, damp_from_s=None, start_ns=T0_NS - 3 * S
):
    """/lowstate, and /lowcmd at half its rate, of a swaying G1 whose motors obey until the left knee's gives out."""
    noise = np.random.default_rng(0)
    kp, kd = np.full(29, 40.0), np.full(29, 1.0)
    target = POSE
    for count in range(1, round(seconds * rate_hz) + 1):
        time_s, time_ns = count / rate_hz, start_ns + count * S // rate_hz
        q = POSE + 0.05 * np.sin(2 * np.pi * time_s) + noise.normal(0, 1e-3, 29)
        dq = np.full(29, 0.1 * np.pi * np.cos(2 * np.pi * time_s)) + noise.normal(0, 0.02, 29)
        torque = np.clip(kp * (target - q) - kd * dq, -5, 5) + noise.normal(0, 0.05, 29)
        torque[slot("left_knee_joint")] = (kp * (target - q) - kd * dq)[3] * (time_s < (weak_from_s or np.inf))
        tilt = min(0.03 + 2 * max(time_s - (fall_from_s or np.inf), 0), 1.5)
        turn = (np.cos(tilt / 2), 0, np.sin(tilt / 2), 0)
        gyro = noise.normal(0, 0.01, 3)
        state = unitree.low_state(
            5000 + count * 1000 // rate_hz, turn, gyro, q=q, dq=dq, tau_est=torque, casing=[40] * 29
        )
        yield "/lowstate", state, time_ns + int(noise.integers(0, 200_000))
        if count % 2:
            target = POSE + 0.05 * np.sin(2 * np.pi * time_s + 0.2) + 0.4 * (np.arange(29) == slot("left_knee_joint"))
            kp = kp * (time_s < (damp_from_s or np.inf))
            yield "/lowcmd", unitree.low_cmd(q=target, kp=kp, kd=kd), time_ns + 300_000


def wire_profile(name="g1_29dof"):
    """The shipped profile, for a robot that sends at 500 Hz."""
    profile = load_profile(name)
    state = profile.channels[0].model_copy(update={"rate_hz": 500})
    return profile.model_copy(update={"channels": (state, *profile.channels[1:])})


def wire_bundle(out, name="g1_29dof"):
    """The knee gives out at -0.8 s, the fall begins at -0.5 s, and the controller damps at +0.1 s."""
    event = encode("GuardEvent", header=header(T0_NS), clock_id="boot", guard="base_tilt", bit=5, state=2)
    messages = [*wire_messages(5, weak_from_s=2.2, fall_from_s=2.5, damp_from_s=3.1), ("/guard_event", event, T0_NS)]
    return bundle_of(out, wire_profile(name), messages, clock="boot", reason={"reason": "base_tilt", "guard_bits": 32})


def with_a_secret():
    """Arguments for `scripted` that add the sensitive channel /secret."""
    channels = [*CHANNELS, {"topic": "/secret", "type": "geometry_msgs/Point", "sensitive": True}]
    return {"settings": {"channels": channels}, "extra": [("/secret", encode("geometry_msgs/Point", x=4242.0), T0_NS)]}
