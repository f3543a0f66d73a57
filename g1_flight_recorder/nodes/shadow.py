"""Runs a candidate policy beside the robot, and records what it would have done.

Its one publisher has the type ShadowStep, which no actuator takes, whatever its topic is remapped to.
"""

from __future__ import annotations

import json
import math
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TextIO

import numpy as np

from g1_common.errors import G1Error
from g1_common.files import OutputExistsError
from g1_common.process import STOP_CHECK_S, repeating
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.cdr.encode import encode, shipped_schema, type_name
from g1_flight_recorder.cdr.schema import schema_for
from g1_flight_recorder.nodes._inbox import DEPTH, LATCHED_STREAM, STREAM, Inbox
from g1_flight_recorder.nodes.transport import run
from g1_flight_recorder.nodes.transport.base import Delivery, Transport
from g1_flight_recorder.policy.loading import load_policy
from g1_flight_recorder.policy.normalizer import Normalized, load_normalizer
from g1_flight_recorder.profile import Profile, load_profile
from g1_flight_recorder.replay.shadow import Fields, Shadow
from g1_flight_recorder.signals.channel_roles import role_of
from g1_flight_recorder.signals.named import Signals, Source
from g1_flight_recorder.sim.demo import deployment_named

STEPS, IDENTITY = "/policy_step", "/run_identity"
SENSOR_ROLES = ("imu", "joints", "low_state", "base")
# A reliable reader that hangs could hold the controller's publisher back.
LISTEN_ONLY = Delivery(DEPTH, reliable=False)


def shadow(transport: Transport, stop: threading.Event) -> None:
    """Answer until `stop` is set, or to the end of a bundle."""
    deploy = transport.parameter("deploy", "", "The candidate as it is deployed: its folder or its description.")
    path = transport.parameter("policy", "", "The candidate: an ONNX or TorchScript file.")
    normalizer = transport.parameter("normalizer", "", "The candidate's normaliser, if that is a separate file.")
    inputs = transport.parameter(
        "inputs", "policy_step", "policy_step takes recorded observations; sensors builds them."
    )
    bundle = transport.parameter("bundle", "", "Read this bundle instead of live topics, and then exit.")
    profile = transport.parameter("profile", "demo", "The profile that names the live sensors.")
    velocity = [
        transport.parameter("forward_m_s", 0.0, "With inputs:=sensors, the wanted forward speed."),
        transport.parameter("left_m_s", 0.0, "With inputs:=sensors, the wanted leftward speed."),
        transport.parameter("yaw_rad_s", 0.0, "With inputs:=sensors, the wanted yaw rate."),
    ]
    output = transport.parameter("output", "", "A new file for the steps, as JSON lines. Empty names it by the time.")
    max_mb = transport.parameter("max_mb", 1000.0, "The file stops growing at this size. 0 writes none.")
    if not (path or deploy):
        raise G1Error("The shadow runner needs a candidate. Add: --ros-args -p deploy:=FOLDER, or -p policy:=FILE")
    if inputs not in ("policy_step", "sensors"):
        raise G1Error(f"The parameter inputs is {inputs!r}. It takes policy_step or sensors.")
    # A policy file alone has the demo's observation.
    deployment = deployment_named(deploy, policy=path or None) if deploy or inputs == "sensors" else None
    policy = deployment.load_policy() if deployment else load_policy(path)
    policy = Normalized(policy, load_normalizer(normalizer)) if normalizer else policy
    runner = Shadow(policy, deployment, np.array(velocity) if any(velocity) or not deploy else None)

    if bundle:
        answers, publisher = _recorded(runner, bundle, from_sensors=inputs == "sensors"), None
    else:
        inbox = Inbox(transport)
        answers = (
            _sensors(runner, transport, inbox, load_profile(profile), stop)
            if inputs == "sensors"
            else _steps(runner, inbox, stop)
        )
        publisher = transport.publisher("/shadow_step", type_name("ShadowStep"), STREAM)
    record = Path(output or time.strftime("shadow-%Y%m%dT%H%M%SZ.jsonl", time.gmtime())).expanduser()
    statuses: Counter[str] = Counter()
    with repeating(transport.spin, stop), _new_file(record) if max_mb > 0 else nullcontext() as file:
        transport.log(f"Shadowing with {policy.path}" + (f", into {record}" if file else ""))
        for fields in answers:
            if file and file.tell() < max_mb * 1e6:
                file.write(_line(fields))
                if file.tell() >= max_mb * 1e6:
                    transport.log(f"{record} has reached max_mb, and gets no more steps.", warning=True)
            if publisher:
                publisher.publish(encode("ShadowStep", **fields))
            kind = fields["status"].partition(":")[0]
            if kind != "ok" and kind not in statuses:
                transport.log(f"Tick {fields['tick']} has the status {fields['status']}", warning=True)
            statuses[kind] += 1
            if stop.is_set():
                break
    transport.log(f"Steps: {', '.join(f'{count} {kind}' for kind, count in statuses.items()) or 'none'}")


def _recorded(runner: Shadow, path: str, *, from_sensors: bool) -> Iterator[Fields]:
    signals = open_bundle(path).signals
    runner.identity = signals.identity
    if from_sensors:
        _ = signals["joint_position"]  # Its absence is an error that lists the signals there are.
        return runner.measurements(signals)
    if not signals.source("policy_step"):
        raise G1Error(f"{path} has no policy steps. To build observations from its sensors, add: -p inputs:=sensors")
    return map(runner.step, signals.messages("policy_step"))


def _steps(runner: Shadow, inbox: Inbox, stop: threading.Event) -> Iterator[Fields]:
    inbox.subscribe(IDENTITY, type_name("RunIdentity"), LATCHED_STREAM)
    inbox.subscribe(STEPS, type_name("PolicyStep"), LISTEN_ONLY)
    while not stop.is_set():
        inbox.wait((IDENTITY, STEPS), STOP_CHECK_S)
        for topic, kind in ((IDENTITY, "RunIdentity"), (STEPS, "PolicyStep")):
            schema = shipped_schema(kind)
            for payload in schema.columns([payload for payload, *_ in inbox.take(topic)]).payloads:
                if topic == IDENTITY:
                    runner.identity = schema.decode(payload)
                else:
                    yield runner.step(schema.decode(payload))


def _sensors(
    runner: Shadow, transport: Transport, inbox: Inbox, profile: Profile, stop: threading.Event
) -> Iterator[Fields]:
    channels = {}
    for channel in profile.channels:
        if channel.type and (role := role_of(channel, channel.type)).name in SENSOR_ROLES:
            inbox.subscribe(channel.topic, channel.type, LISTEN_ONLY)
            channels[channel.topic] = role, schema_for(channel.type, transport.definition(channel.type).text)
    if not channels:
        raise G1Error(f"The profile has no channel with a type and one of the roles {', '.join(SENSOR_ROLES)}.")

    def answers() -> Iterator[Fields]:
        held: dict[str, list[bytes]] = {topic: [] for topic in channels}
        while not stop.wait(0.002):  # In batches, since a G1 sends 20 states in a tick.
            inbox.wait(channels, STOP_CHECK_S)
            sources = []
            for topic, (role, schema) in channels.items():
                payloads = held[topic] + [payload for payload, *_ in inbox.take(topic)]
                held[topic] = payloads[-1:]
                arrived = Source(topic, role, schema, payloads, np.full(len(payloads), time.monotonic_ns()))
                own_ns = arrived.capture_ns
                sources.append(
                    arrived if own_ns is None else Source(topic, role, schema, arrived.columns.payloads, own_ns)
                )
            yield from runner.measurements(Signals(profile, sources, 0))

    return answers()


def _new_file(path: Path) -> TextIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return path.open("x", encoding="utf-8", buffering=1)
    except FileExistsError:
        raise OutputExistsError(path) from None


def _line(fields: Fields) -> str:
    """A step as strict JSON, in which a number that is not finite is null."""
    stamp = fields["header"]["stamp"]
    line = {"version": 1, "stamp_ns": stamp["sec"] * 10**9 + stamp["nanosec"]}
    for name, value in fields.items():
        if isinstance(value, np.ndarray):
            line[name] = [number if math.isfinite(number) else None for number in value.tolist()]
        elif name != "header":
            line[name] = value
    return json.dumps(line, separators=(",", ":")) + "\n"


def main() -> None:
    """Run the shadow node."""
    run("shadow", shadow)


if __name__ == "__main__":
    main()
