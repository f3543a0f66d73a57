"""`try-policy --controller`: what a controller other than the demo's is given."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.replay.moment import Moments
from g1_flight_recorder.replay.trials.given import typed_cause
from g1_flight_recorder.replay.trials.run import Contender, TrialJob, prepare
from g1_flight_recorder.replay.trials.start_states import start_state, with_causes
from g1_flight_recorder.replay.trials.suite import edited
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.demo import demo_deployment
from g1_flight_recorder.sim.loop import TickLoop
from g1_state_tools.lanes import read_start_state
from support.commands import cli
from support.demos import demo_bundle

SPY = """
import json, os
import mujoco, numpy as np
from spys_settings import PERIOD_S

class Spy:
    period_s, substeps = PERIOD_S, 10

    def __init__(self, model, size=33):
        self.state = {"controller_state": np.zeros((1, size)), "mood": "fresh"}

    def step(self, model, data, action):
        os.write(1, b"chatter")
        with open("seen.json", "w") as file:
            json.dump({**self.state, "qpos": data.qpos}, file, default=np.ndarray.tolist)
        mujoco.mj_step(model, data, self.substeps)
        return np.zeros(1)

    def get_state(self):
        return dict(self.state)

    def set_state(self, state):
        self.state = dict(state)

def other_memory(model):
    return Spy(model, 4)

def no_decimation(model):
    spy = Spy(model)
    spy.substeps = 1
    return spy

def broken(model):
    return 1 / 0

def nothing(model):
    pass
"""


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    """The bundle, and a directory with its state in the middle of the push."""
    bundle, directory = demo_bundle(tmp_path_factory, "push"), tmp_path_factory.mktemp("own")
    cli("start-state", bundle, "--at", "-0.1", "--out", directory / "start.h5")
    (directory / "spy.py").write_text(SPY)
    (directory / "spys_settings.py").write_text("PERIOD_S = 0.02")
    return open_bundle(bundle), directory


def test_it_gets_the_physics_and_its_recorded_memory_and_cannot_corrupt_the_json(pushed, monkeypatch):
    bundle, directory = pushed
    monkeypatch.chdir(directory)
    call = "try-policy start.h5 --controller spy.py:Spy --trials 1 --duration 0.02 --json"
    done = subprocess.run(
        [sys.executable, "-m", "g1_flight_recorder.cli", *call.split()], capture_output=True, check=True
    )
    (state,) = json.loads(done.stdout)["states"]
    assert (state["stayed_up"], state["same_policy"], done.stderr) == (1, None, b"chatter")
    seen, start = json.loads(Path("seen.json").read_text()), read_start_state("start.h5")
    tick = round(start.entries["time"].item() * 50)
    (step,) = (step for step in bundle.signals.messages("policy_step") if step.tick == tick)
    assert (seen["controller_state"], seen["mood"]) == ([list(step.controller_state)], "fresh")
    assert seen["qpos"] == start.entries["qpos"].tolist()
    assert (state["policy"]["name"], [cause["kind"] for cause in state["causes"]]) == ("spy.py:Spy", ["push"])


@pytest.mark.parametrize(
    "cause",
    [
        "push size=150",
        "sensor_latency size=0.03",
        "actuator_latency size=0.03",
        "motor_gains size=0.5",
        "imu_offset size=0.1",
        "controller_stall duration_s=0.06",
    ],
)
def test_it_meets_a_cause_just_as_the_same_policy_does_as_a_deployment(pushed, cause):
    bundle, _ = pushed
    start = start_state(Moments(bundle, demo_deployment()), -2.0)
    start = edited(start, [typed_cause(f"{cause} start_s=-1.9")], without_own=True)
    own = Contender(
        "", None, f"{Path(__file__).parent / 'walker.py'}:Walker", {"policy": str(assets.fetch(assets.POLICY))}
    )
    demos, reached = Contender("", demo_deployment()), []
    for state, contender in ((start, own), (start, demos), (with_causes(start, []), demos)):
        loop = TickLoop(*prepare(TrialJob(state, contender)))
        for _ in range(20):
            loop.tick()
        reached.append(loop.world.data.qpos.copy())
    assert abs(reached[0] - reached[1]).max() < 1e-4 < 1e-2 < abs(reached[2] - reached[1]).max()


def test_it_takes_arguments(pushed):
    _, directory = pushed
    spy = ["--controller", f"{directory}/spy.py:Spy", "--controller-arg", "size=7"]
    assert "has 7 values" in cli("try-policy", directory / "start.h5", *spy, code=2).stderr


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("other_memory", "controller_state has 4 values, and the incident recorded 33"),
        ("no_decimation", "ran 0.002 s of physics, and its period_s is 0.02. It has to call mj_step 10 times"),
        ("broken", "ZeroDivisionError"),
        ("missing", "can't be loaded"),
        ("nothing", "spy.py:nothing returned a NoneType, which lacks a controller's period_s, step"),
    ],
)
def test_a_controller_that_does_not_fit_is_refused_with_the_cause(pushed, monkeypatch, name, cause):
    _, directory = pushed
    monkeypatch.chdir(directory)
    assert (
        cause
        in cli(
            "try-policy", directory / "start.h5", "--controller", f"{directory}/spy.py:{name}", "--workers", 1, code=2
        ).stderr
    )
