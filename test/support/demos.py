"""Runs each demo fault once in a pytest run, and shares the result between modules and xdist workers.

    def test_something(tmp_path_factory):
        bundle = demo_bundle(tmp_path_factory, "push")

The directories are shared, so copy a bundle before changing it.
"""

import fcntl
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from g1_flight_recorder.bundle.evidence import Evidence, plain_rows
from g1_flight_recorder.bundle.ids import IdSource
from g1_flight_recorder.bundle.incident import ChannelFacts, Reason, Run
from g1_flight_recorder.bundle.opening import join, open_incident
from g1_flight_recorder.bundle.policy_store import keep_policy
from g1_flight_recorder.bundle.writer import commit
from g1_flight_recorder.cdr.encode import definition_text, shipped_schema, stamp_ns
from g1_flight_recorder.profile import load_profile
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.faults import FAULTS
from g1_flight_recorder.sim.run import run
from g1_flight_recorder.sim.topics import TYPES
from support.bundles import WALL_NS

DEMO = [sys.executable, "-m", "g1_flight_recorder.cli", "demo"]


class DemoRun(NamedTuple):
    out: Path
    returncode: int
    stdout: str
    stderr: str

    @property
    def bundles(self):
        return sorted(path for path in self.out.iterdir() if not path.name.startswith(".") and path.is_dir())

    @property
    def policy(self):
        (path,) = self.out.glob(".policies/*/*.onnx")
        return path


@contextmanager
def _shared(tmp_path_factory, name):
    """A path for one result of the whole pytest run, which no other worker touches meanwhile."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base) / "demos"
    root.mkdir(exist_ok=True)
    with (root / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield root / name


def demo_run(tmp_path_factory, fault="push"):
    """The finished run of `g1-incident demo --fault FAULT`."""
    with _shared(tmp_path_factory, fault) as out:
        if not (result := out.with_suffix(".json")).exists():
            done = subprocess.run([*DEMO, "--fault", fault, "--out", out], capture_output=True, text=True, check=False)
            result.write_text(json.dumps([done.returncode, done.stdout, done.stderr]))
    demo = DemoRun(out, *json.loads(result.read_text()))
    assert demo.returncode == 0, demo.stdout + demo.stderr
    return demo


def computed_bundle(tmp_path_factory, fault):
    """The same run from one process, which is cheaper. test_demo.py shows that the nodes give the same."""
    with _shared(tmp_path_factory, f"computed-{fault}") as out:
        if not out.exists():
            profile = load_profile("demo")
            messages = list(run(profile, FAULTS[fault]))
            events = (shipped_schema("GuardEvent").decode(m.payload) for m in messages if m.topic == "/guard_event")
            first, *later = (
                Reason(reason=event.guard, time_ns=stamp_ns(event), guard_bits=1 << event.bit)
                for event in events
                if event.request_id
            )
            channels = {
                each.topic: ChannelFacts(
                    type=TYPES[each.topic],
                    definition=definition_text(TYPES[each.topic]),
                    stamped="stop" not in each.topic,
                )
                for each in profile.recorded
                if each.topic in TYPES
            }
            incident = open_incident(
                IdSource().next(WALL_NS), Run(profile=profile, clock_id="sim", channels=channels), first, WALL_NS
            )
            for reason in later:
                join(incident, reason)
            tracks = {}
            for channel in profile.recorded:
                start_ns, end_ns = incident.window_ns(channel)
                kept = [
                    m
                    for m in messages
                    if m.topic == channel.topic and (start_ns < m.time_ns <= end_ns or not m.time_ns)
                ]
                tracks[channel.topic] = (
                    plain_rows([max(m.time_ns, start_ns + 1) for m in kept]),
                    [m.payload for m in kept],
                )
            out.mkdir()
            keep_policy(out, assets.fetch(assets.POLICY), assets.POLICY.sha256)
            commit(Evidence(incident, tracks), out)
    (bundle,) = out.glob("2*")
    return bundle


def demo_bundle(tmp_path_factory, fault="push"):
    """The path of a fault's one bundle. That of the push is the real nodes'."""
    if fault != "push":
        return computed_bundle(tmp_path_factory, fault)
    (bundle,) = demo_run(tmp_path_factory, fault).bundles
    return bundle
