"""training.md, followed from top to bottom. support/reader.py says how."""

import shutil

import gymnasium
import numpy as np

from g1_flight_recorder.bundle import list_bundles, open_bundle
from g1_flight_recorder.replay import check_parity
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.faults import Fault
from support.g1_env import G1Env, controller


class Until:
    """A `running` that is true until a condition holds."""

    def __init__(self, done):
        self._done = done

    def __bool__(self):
        return not self._done()


class ManagerBasedRLEnv(gymnasium.Env):
    """Isaac Lab needs a GPU. This has its attributes, and its way of resetting inside `step`."""

    is_vector_env, num_envs, step_dt = True, 2, 0.02

    def __init__(self, cfg):
        self.tilt = np.zeros(2)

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

    names |= {
        "ManagerBasedRLEnv": ManagerBasedRLEnv,
        "cfg": None,
        "my_signals": lambda env: {"tilt": env.unwrapped.tilt},
    }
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
