"""The pages that start nodes, followed from top to bottom. support/reader.py says how."""

import configparser
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from g1_flight_recorder.bundle import list_bundles
from g1_flight_recorder.cdr.encode import shipped_schema
from g1_flight_recorder.safety.tap import Policy
from g1_flight_recorder.safety.tap.link import socket_name
from g1_flight_recorder.safety.tap.server import TapServer
from g1_flight_recorder.sim import assets
from g1_state_tools.lanes import Lane
from g1_state_tools.lanes.omnigibson_backend import OmniGibsonBackend
from g1_state_tools.omnigibson import FoldRequest, fold_demo, read_skill_states
from support import omnigibson_stand_in as og
from support.g1 import G1
from support.not_run import launch_arguments
from support.omnigibson_demos import generate
from support.omnigibson_folds import annotation
from support.omnigibson_scenes import kitchen
from support.waiting import wait_until


def notes():
    return [reason.note for bundle in list_bundles("incidents")[0] for reason in bundle.manifest.trigger.reasons]


def test_readme(reader):
    # The push is part of the start state, so the policy falls again. The doctor finds no robot.
    reader.statuses = {"g1-incident try-policy": [1], "g1-incident doctor": [1]}
    reader.read()
    assert all("base_tilt" in reader.outputs[f"g1-incident {call}"] for call in ("ls incidents", "timeline BUNDLE"))
    assert Path("fall.html").exists()
    wait_until(lambda: "left foot slipped" in notes())


def test_recorder(reader):
    reader.read()
    assert reader.replies["/freeze_incident"].accepted and "left foot slipped" in notes()


def test_real_robot(reader):
    reader.statuses = {"g1-incident doctor": [1]}
    unit = configparser.ConfigParser()
    unit.read_string(text := reader.take("ini"))
    assert "/lowstate" in reader.outputs["g1-incident doctor --profile g1_29dof"]
    # Nothing installs the service. It can write only to its state directory.
    out = Path(launch_arguments(unit["Service"]["ExecStart"])["output_dir"])
    assert out.parent == Path("/var/lib", unit["Service"]["StateDirectory"])
    if shutil.which("systemd-analyze"):
        Path("g1.service").write_text(text)
        said = subprocess.run(["systemd-analyze", "verify", "./g1.service"], capture_output=True, text=True, check=True)
        assert "g1.service" not in said.stderr
    reader.read()


def test_guards(reader):
    Path("robot.yaml").write_text(next(block.text for block in reader.unread if block.language == "yaml"))
    reader.read()
    assert reader.replies["/rearm"].message and reader.names["trips"] == ["base_tilt"]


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
    Path("tap.cpp").write_text(reader.take("cpp"))
    assert np.array_equal(sent, [pose] * 3)  # Before a grant, the baseline's.
    assert [step.composed_action[0] for step in published("PolicyStep", 3)] == [0.5] * 3

    subprocess.run(["c++", "-std=c++17", "-Wall", "-Werror", "tap.cpp", "-o", "tap"], check=True)
    subprocess.run(["./tap"], check=True)
    (step,) = published("PolicyStep", 1)
    assert (step.run_id, step.observation.tolist(), step.raw_action.tolist()) == ("run-1", [0.5, -1, 2], [0.25])
    assert published("RunIdentity", 4)[-1].candidate.name == "walk"
    reader.read()


def test_fold(reader):
    Path("raw").mkdir()
    generate(Path("episode.hdf5"), kitchen(), seed=0, rows=150, upheaval=0, keep=())
    annotation(Path("episode.json"), [0, 40], [40, 90], [90, 140])
    shutil.copy("episode.hdf5", "raw")
    annotation(Path("annotations/episode.json"), [0, 40])
    Path("rules.yaml").write_text(reader.take("yaml"))  # The fold node reads it.
    assert len(read_skill_states(Path("skills.hdf5")).skills) == 3 and Path("start_states/episode.hdf5").exists()
    reader.read()
    assert [skill["start_frame"] for skill in read_skill_states(Path("served.hdf5")).skills] == [135]
    assert "robot_r1" in reader.names["payloads"]


def test_lanes(reader, monkeypatch, capsys):
    reader.statuses = {"g1-incident try-policy": [1]}
    monkeypatch.setitem(sys.modules, "imageio", ModuleType("imageio"))  # Hopper imports it, and only renders with it.
    reader.read(until="ROS")
    assert "the state is identical" in capsys.readouterr().out and Path("run.h5").exists()
    assert reader.names["info"]["start_state"] == 0
    reader.read(until="Checking a back end")
    assert reader.replies["/lane_0/load_start_state"].success and reader.replies["/lane_0/step"].step >= 150

    for name, module in og.modules().items():  # The real OmniGibson needs a GPU.
        monkeypatch.setitem(sys.modules, name, module)
    arms = {"controller_groups": {"arms": {"goal_set": 0, "goals": {"target": [0.0, 0.0]}}}}
    objects = [("cup", "cup", og.body([0.7, 0, 0])), ("robot_r1", "agent", og.body([0, 0, 0], joints=2) | arms)]
    lane = Lane(OmniGibsonBackend(sys.modules["omnigibson"].Environment(og.config(objects))))
    for _ in range(4):
        lane.step([0.2, -0.1])
    lane.save_trajectory("episode.hdf5")
    fold_demo(Path("episode.hdf5"), Path("skills.hdf5"), FoldRequest(frames=[2]))
    reader.read()
