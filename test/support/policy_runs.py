"""Bundles made straight from messages, with no recorder, for parity and replay."""

import time

import numpy as np

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.bundle.evidence import Evidence, plain_rows
from g1_flight_recorder.bundle.ids import IdSource
from g1_flight_recorder.bundle.incident import ChannelFacts, Incident, Origin, Reason, Run
from g1_flight_recorder.bundle.policy_store import keep_policy
from g1_flight_recorder.bundle.writer import commit
from g1_flight_recorder.cdr.encode import definition_text, encode, header, type_name
from g1_flight_recorder.profile import parse_profile
from g1_flight_recorder.safety.tap.identity import Policy
from support import policies

PERIOD_NS = 20_000_000
SCALE, POSE = np.array([0.25, 0.25, 0.5]), np.array([0.6, 0.7, 0.0])
_IDS = IdSource()


def bundle_of(out, channels, t0_ns, *, profile=None, reasons=(), kind="recorder"):
    """`channels` gives each topic's type, definition and (time, payload) pairs. All of them are in the window."""
    listed = [{"topic": topic, "type": name} for topic, (name, _, _) in channels.items()]
    times_ns = [time_ns for _, _, messages in channels.values() for time_ns, _ in messages]
    settings = {"channels": listed, "pre_window_s": (t0_ns - min(times_ns)) / 1e9 + 0.001} | (profile or {})
    facts = {topic: ChannelFacts(type=name, definition=text) for topic, (name, text, _) in channels.items()}
    incident = Incident(
        incident_id=_IDS.next(time.time_ns()),
        run=Run(profile=parse_profile(settings, "test"), clock_id="sim", channels=facts, origin=Origin(kind=kind)),
        created_wall_ns=time.time_ns(),
        t0_ns=t0_ns,
        reasons=list(reasons) or [Reason(reason="manual", time_ns=t0_ns)],
        held_until_ns=max(times_ns),
        cut_ns=max(times_ns),
    )
    rows = {topic: (plain_rows([t for t, _ in each]), [p for _, p in each]) for topic, (_, _, each) in channels.items()}
    return commit(Evidence(incident, rows), out)


def ours(name, messages):
    """A channel for `bundle_of` from the fields of our messages, each with its `tick`, or else at the start."""
    times_ns = [fields.get("tick", 0) * PERIOD_NS + 10**9 for fields in messages]
    payloads = [encode(name, header=header(t), **fields) for t, fields in zip(times_ns, messages, strict=True)]
    return type_name(name), definition_text(name), list(zip(times_ns, payloads, strict=True))


def policy_channels(checkpoint, steps, run=None, **identity):
    """The identity and the steps of a run of `checkpoint`, which is called "walk" in it."""
    identity = {"joint_order": policies.JOINTS, "action_scale": SCALE, "default_pose": POSE} | identity
    candidate = Policy(checkpoint, name="walk", **identity).fields
    steps = [{"run_id": "run", "policy": "walk", "source": 2, "alpha": 1.0} | step for step in steps]
    return {
        "/run_identity": ours("RunIdentity", [{"run_id": "run", "candidate": candidate} | (run or {})]),
        "/policy_step": ours("PolicyStep", steps),
    }


def policy_bundle(out, checkpoint, steps, *, run=None, more=None, keep=True, **identity):
    """A bundle of those, with its files in the store. Its t0 is the last step."""
    channels = policy_channels(checkpoint, steps, run, **identity) | (more or {})
    path = bundle_of(out, channels, channels["/policy_step"][2][-1][0])
    named = open_bundle(path).manifest.identity.candidate
    if keep:
        keep_policy(out, checkpoint, named.checkpoint_sha256)
    if keep and named.normalizer_path:
        keep_policy(out, identity["normalizer"], named.normalizer_sha256)
    return path


def small_steps(w=None, count=40, *, recurrent=False, episodes=(0,), normalize=lambda seen: seen, env_id=0):
    """A run of `policies.write_policy(w)` from tick 0, with an episode beginning at each of `episodes`."""
    w, rng, steps = w or policies.weights(), np.random.default_rng(env_id + 1), []
    for tick in range(count):
        if tick in episodes:
            state, began = np.zeros(policies.HIDDEN), tick
        observation = rng.normal(size=policies.SEEN).astype(np.float32)
        action, after = policies.act(w, normalize(observation), state if recurrent else None)
        steps.append(
            {"tick": tick, "env_id": env_id, "episode_id": episodes.index(began), "episode_step": tick - began}
            | {"observation": observation, "recurrent_state": state if recurrent else []}
            | {"raw_action": action.astype(np.float32), "composed_action": POSE + SCALE * action}
        )
        state = after
    return steps


def edited(steps, **fields):
    """The steps with some fields replaced, each by a function of the step."""
    return [step | {name: make(step) for name, make in fields.items()} for step in steps]


def rewritten(source, out, edit):
    """A copy of a bundle in which `edit(topic, message)` gives changed fields, {} to keep it or None to lose it."""
    evidence, messages = open_bundle(source).evidence, {}
    for topic, track in evidence.tracks.items():
        kept = []
        for row, payload in enumerate(track.payloads):
            message = track.source.schema.decode(payload)
            if (changes := edit(topic, message)) is not None:
                kept.append((row, encode(track.facts.type, **_plain(message) | changes) if changes else payload))
        messages[topic] = track.stored[[row for row, _ in kept]], [payload for _, payload in kept]
    return commit(
        Evidence(evidence.incident, messages, {t: (k.start_ns, k.end_ns) for t, k in evidence.tracks.items()}), out
    )


def _plain(value):
    if hasattr(value, "__dict__"):
        return {name: _plain(part) for name, part in vars(value).items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
