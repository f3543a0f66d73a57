"""The pages about bundles and libraries, followed from top to bottom. support/reader.py says how."""

import json
import re
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from rosbags.rosbag2 import StoragePlugin, Writer

from g1_flight_recorder.bundle import list_bundles, open_bundle
from g1_flight_recorder.policy.normalizer import load_normalizer
from g1_flight_recorder.replay import check_parity
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.faults import Fault
from support.bundles import WALL_NS, definition, wire_messages
from support.g1_env import G1Env, controller


def test_walkthrough(reader):
    reader.statuses = {"g1-incident parity": [1], "g1-incident try-policy": [1, 0]}
    reader.read()
    assert Path("before.h5").exists()


def test_demo(reader):
    reader.read()
    found = [bundle.manifest.trigger.first_reason for bundle in list_bundles("falls")[0]]
    assert (len(list_bundles("incidents")[0]), found) == (2, ["non_finite"])


def test_analysis(reader, capsys):
    reader.run("g1-incident demo --fault weak-knee")
    reader.names["healthy_path"] = reader.bundle  # Of an incident, only the start is used.
    reader.read()
    assert capsys.readouterr().out.startswith("torque_mismatch:left_knee_joint")
    assert reader.bundle.name in Path("fall.html").read_text()


def test_analysis_tools(reader):
    reader.run("g1-incident demo")
    types = {"/lowstate": "unitree_hg/msg/LowState", "/lowcmd": "unitree_hg/msg/LowCmd"}
    bags = {
        "rosbag2_2026_12_25": wire_messages(5, rate_hz=100, fall_from_s=3.2, start_ns=WALL_NS),
        "walk": wire_messages(90, rate_hz=2, start_ns=WALL_NS),
    }
    for name, messages in bags.items():
        with Writer(name, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
            connections = {
                topic: bag.add_connection(topic, kind, msgdef=definition(kind), rihs01="RIHS01_" + "0" * 64)
                for topic, kind in types.items()
            }
            for topic, payload, time_ns in messages:
                bag.write(connections[topic], time_ns, payload)
    shutil.move("walk/walk.mcap", ".")
    reader.read()
    assert reader.names["joints"].values.shape[1] == len(reader.names["joints"].labels) == 29
    assert Path("ticks.parquet").exists() and Path("tables/onsets.csv").exists()
    cut = [bundle.manifest for bundle in list_bundles("incidents")[0] if bundle.manifest.origin.kind == "cut"]
    assert sorted(manifest.trigger.first_reason for manifest in cut) == ["base_tilt", "manual"]


def test_bundle_format(reader):
    reader.run("g1-incident demo")
    reader.run("g1-incident pin BUNDLE")
    listed = re.findall(r"^ +(\S+) +\w", reader.take(""), re.MULTILINE)
    found = [path.name for path in reader.bundle.iterdir()] + [".policies/<sha256>/", ".pins/<id>"]
    assert sorted(listed) == sorted(found)
    assert Path("incidents/.pins", reader.bundle.name).exists() and list(Path("incidents/.policies").glob("?" * 64))
    reader.read()
    assert reader.names["tilt"].unit == "rad"


def test_replay(reader):
    reader.run("g1-incident demo")
    shutil.copy(assets.fetch(assets.OTHER_POLICY), "new.onnx")
    reader.statuses = {"g1-incident parity": [0, 1, 0], "g1-incident replay": [0, 1]}
    Path("normalizer.json").write_text(reader.take("json"))
    assert load_normalizer(Path("normalizer.json"))(np.array([0.61, 100.0])) == pytest.approx([1, 10])
    reader.read()
    assert len(list_bundles("what-if")[0]) == 1
    answers = [json.loads(line) for file in Path().glob("shadow-*.jsonl") for line in file.read_text().splitlines()]
    assert len(answers) > 200 and {answer["status"] for answer in answers} == {"ok"}


class Until:
    """A `running` that is true until a condition holds."""

    def __init__(self, done):
        self._done = done

    def __bool__(self):
        return not self._done()


class Tensor(np.ndarray):
    clone = np.ndarray.copy


class ManagerBasedRLEnv(gymnasium.Env):
    """Isaac Lab needs a GPU. This has its attributes, and its way of resetting inside `step`."""

    is_vector_env, num_envs, step_dt = True, 2, 0.02

    def __init__(self, cfg):
        self.tilt = np.zeros(2).view(Tensor)

    def reset(self, *, seed=None, options=None):
        return {"policy": np.zeros((2, 3))}, {}

    def step(self, action):
        self.tilt += [0, 0.25]
        fell = np.array(self.tilt >= 1)
        if fell.any():
            self._reset_idx(fell.nonzero()[0])
        return self.reset()[0], np.zeros(2), fell, np.zeros(2, bool), {}

    def _reset_idx(self, env_ids):
        self.tilt[env_ids] = 0


def test_training(reader, capsys):
    names = reader.names
    reader.read(until="In any other loop")
    assert capsys.readouterr().out.split() == [str(bundle.path.absolute()) for bundle in list_bundles("incidents")[0]]
    assert names["env"].recorder.incidents

    robot = G1Env(Fault("push", 0.5, 0.2, 600.0))
    shutil.copy(assets.fetch(assets.POLICY), "walk.onnx")
    names |= {"observation": robot.reset()[0], "data": robot.world.data, "running": Until(lambda: names.get("fell"))}
    names |= {"act": controller().policy, "simulate": lambda action: robot.step(action)[0:3:2]}
    reader.read(until="Auto-reset")
    (fall,) = names["recorder"].incidents
    assert check_parity(fall.path).ok

    names |= {"ManagerBasedRLEnv": ManagerBasedRLEnv, "cfg": None, "my_signals": lambda env: {"tilt": env.tilt}}
    reader.read(until="Guards")
    names["env"].reset()
    for _ in range(4):
        names["env"].step(np.zeros((2, 1)))
    (fall,) = names["env"].recorder.incidents
    assert (fall.env_id, open_bundle(fall.path).signals["tilt"].values[-1]) == (1, 1)

    reader.read()
    with names["recorder"] as recorder:
        for speed in (1.0, 2.5):
            recorder.step({"tilt": 0.0, "foot_speed": [speed, 0.0]})
    assert [list(incident.reasons) for incident in recorder.incidents] == [["slipping"]]
