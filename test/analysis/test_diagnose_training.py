"""A training loop's bundles have one state a step, no gains and no accelerometer."""

import numpy as np
import pytest

from g1_flight_recorder.analysis import diagnose
from g1_flight_recorder.embedded import Recorder
from g1_flight_recorder.sim.disturbances import OutsideForce, TorqueShare
from g1_flight_recorder.sim.faults import NO_FAULT, Fault
from support.g1_env import G1Env, controller

pytestmark = pytest.mark.slow
KNEE = "left_knee_joint"


def episode(out, fault):
    env = G1Env(fault)
    observation, _ = env.reset()
    with Recorder(out, period_s=0.02, robot="g1_29dof") as recorder:
        for _ in range(200):
            action = controller().policy(observation)
            recorder.add({"observation": observation, "raw_action": action})
            observation, _, fell, *_ = env.step(action)
            recorder.step(env.signals(), terminated=fell)
            if fell:
                break
        else:
            recorder.freeze("manual", "")
    return diagnose(recorder.incidents[0].path)


def test_a_healthy_episode_gets_no_cause(tmp_path):
    found = episode(tmp_path, NO_FAULT)
    assert (found.causes, found.fell) == ((), False)


def test_a_motor_that_weakens_is_found_from_gains_that_are_fitted(tmp_path):
    (cause,) = episode(tmp_path, Fault.of([TorqueShare(size=0.1, joint=KNEE, start_s=2.5)])).causes
    assert (cause.name, cause.joint, cause.size) == ("weak_motor", KNEE, pytest.approx(0.1, abs=0.03))


def test_a_push_that_cannot_be_seen_is_unknown_and_the_advice_names_the_signal(tmp_path):
    found = episode(tmp_path, Fault.of([OutsideForce(size=800, start_s=2.0, duration_s=0.2)]))
    assert [cause.name for cause in found.causes] == ["unknown"]
    assert "linear_acceleration" in found.causes[0].advice and "push" in found.not_checked


def test_a_loop_with_no_robot_has_only_its_values_checked(tmp_path):
    with Recorder(tmp_path, period_s=0.02) as recorder:
        for step in range(20):
            recorder.step({"observation": np.ones(4), "raw_action": [np.nan if step == 19 else 0.1 * step]})
    found = diagnose(recorder.incidents[0].path)
    assert ([cause.name for cause in found.causes], found.ruled_out, found.fell) == (["non_finite"], (), None)
