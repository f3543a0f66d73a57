"""On the lab's G1, what only looks like a fault is not given as a fault."""

import pytest

from g1_flight_recorder.analysis import diagnose
from support.lab import Case, simulate, write_bundle
from support.lab.stored import stored_case

pytestmark = pytest.mark.slow


def test_a_wrist_whose_spring_and_damper_cancel_is_not_measured_as_weak(test_data, tmp_path):
    run = simulate(Case(trigger_s=2.8, post_s=0.1), test_data / "policies")
    joints = diagnose(write_bundle(run, tmp_path)).measurements["joints"]
    shares = {joint: each["torque_share"] for joint, each in joints.items() if each["torque_share"] is not None}
    assert min(shares.values()) > 0.93 and shares["left_knee_joint"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(100193, id="thrashing is no push"),
        pytest.param(100198, id="a rival weakens no motor"),
        pytest.param(100121, id="standing still is no old reading"),
        pytest.param(200003, id="nor is a slow walk after a dropout"),
        pytest.param(200124, id="a rope's jerk is no push"),
        pytest.param(200084, id="a sag counts before the motors show it"),
        pytest.param(200094, id="a slow walk keeps its phase"),
    ],
)
def test_the_faults_are_named_and_nothing_else(test_data, tmp_path, seed):
    stored = stored_case(seed, test_data / "policies", tmp_path)
    assert [cause.name for cause in diagnose(stored.bundle, deploy=stored.deploy).causes] == stored.causes
