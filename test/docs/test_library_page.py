"""library.md, followed from top to bottom. support/reader.py says how."""

import shutil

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


def test_library(reader):
    names = reader.names
    robot = G1Env(Fault("push", 0.5, 0.2, 600.0))
    shutil.copy(assets.fetch(assets.POLICY), "walk.onnx")
    names |= {"observation": robot.reset()[0], "data": robot.world.data, "running": Until(lambda: names.get("fell"))}
    names |= {"act": controller().policy, "simulate": lambda action: robot.step(action)[0:3:2]}
    reader.read(until="Guards")
    (fall,) = names["recorder"].incidents
    assert check_parity(fall.path).ok

    reader.read()
    with names["recorder"] as recorder:
        for speed in (1.0, 2.5):
            recorder.step({"tilt": 0.0, "foot_speed": [speed, 0.0]})
    assert [list(incident.reasons) for incident in recorder.incidents] == [["slipping"]]
