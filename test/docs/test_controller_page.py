"""controller.md, followed from top to bottom. support/reader.py says how."""

import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from g1_flight_recorder.cdr.encode import shipped_schema
from g1_flight_recorder.safety.tap import Policy
from g1_flight_recorder.safety.tap.link import socket_name
from g1_flight_recorder.safety.tap.server import TapServer
from g1_flight_recorder.sim import assets
from support.g1 import G1
from support.pages import ROOT
from support.waiting import wait_until


class Ticks:
    """A `running` that is true three times for each loop, and calls a function before each tick."""

    def __init__(self, before):
        self._before, self._count = before, 0

    def __bool__(self):
        self._before()
        self._count += 1
        return bool(self._count % 4)


def test_controller(reader):
    heard, sent, names = [], [], reader.names
    relay = TapServer(socket_name(), "boot", lambda kind, data: heard.append((kind, data)), lambda *_: None)
    reader.enter_context(closing(relay))

    def published(kind, count):
        """The messages of one type since the last call."""
        wait_until(lambda: sum(other == kind for other, _ in heard) >= count, kind, lambda: relay.serve(0.01))
        found = [shipped_schema(kind).decode(data) for other, data in heard if other == kind]
        heard[:] = [message for message in heard if message[0] != kind]
        return found

    def before_tick():
        relay.serve(0)
        names.get("on_low_state", id)(SimpleNamespace(tick=7))

    shutil.copy(assets.fetch(assets.POLICY), "policy.onnx")
    Path("deploy.yaml").write_text("kp: 40")
    pose, other = np.zeros(29), Policy(assets.fetch(assets.OTHER_POLICY))
    names |= dict.fromkeys(["default_pose", "action", "targets", "baseline_targets"], pose)
    names |= {"joint_names": G1.joint_names, "observation": np.zeros(100), "running": Ticks(before_tick)}
    reader.read(until="The arbiter")
    assert [[used.capture_ns for used in step.inputs] for step in published("PolicyStep", 6)] == [[]] * 3 + [[7e6]] * 3

    names |= {"lower_rad": pose - 1, "upper_rad": pose + 1, "candidate": names["policy"], "baseline": other}
    names |= {"candidate_targets": pose + 0.5, "send": sent.append}
    reader.read()
    assert np.array_equal(sent, [pose] * 3)  # Before a grant, the baseline's.
    assert [step.composed_action[0] for step in published("PolicyStep", 3)] == [0.5] * 3

    subprocess.run(["c++", "-std=c++17", "-Wall", "-Werror", ROOT / "docs/tap.cpp", "-o", "tap"], check=True)
    subprocess.run(["./tap"], check=True)
    (step,) = published("PolicyStep", 1)
    assert (step.run_id, step.observation.tolist(), step.raw_action.tolist()) == ("run-1", [0.5, -1, 2], [0.25])
    assert published("RunIdentity", 4)[-1].candidate.name == "walk"
