"""The causes that need the robot's model, on the lab's G1 under a policy and on a real Go2."""

import pytest

from g1_flight_recorder.analysis import diagnose
from g1_flight_recorder.analysis.diagnosis.result import disturbances_of
from support.lab import Case, Fault, simulate, write_bundle
from support.real_go2 import go2_bundle, recording

pytestmark = pytest.mark.slow


@pytest.fixture
def first_cause(test_data, tmp_path):
    def first_cause(fault):
        case = Case(faults=(fault,), sticks=((0.0, (0.8, 0.0, 0.0)),), trigger_s=2.8, post_s=0.1, command_hz=50)
        cause = diagnose(write_bundle(simulate(case, test_data / "policies"), tmp_path)).causes[0]
        assert (cause.name, cause.joint) == (fault.cause, fault.joint)
        return cause, *disturbances_of(cause)

    return first_cause


def test_a_slip_gives_the_friction_of_the_floor(first_cause):
    _, floor = first_cause(Fault("slip", 1.5, 0.08))
    assert (floor.kind, floor.size) == ("slip", pytest.approx(0.08, rel=0.25))


def test_a_trip_comes_before_the_forces_of_the_fall(first_cause):
    trip, caught = first_cause(Fault("trip", 1.5, 0.2))
    assert caught.link == trip.details["link"] and caught.link.endswith("ankle_roll_link")
    assert trip.details["direction"][2] < 0.7


def test_a_rope_that_lifts_a_standing_robot_for_most_of_the_window_is_no_push_before_it(test_data, tmp_path):
    rope = Fault("tether", 1.0, 120.0)
    case = Case("unitree_rl_mjlab", faults=(rope,), sticks=(), trigger_s=3.5, post_s=0.5, command_hz=50)
    (cause,) = diagnose(write_bundle(simulate(case, test_data / "policies"), tmp_path)).causes
    assert (cause.name, cause.size, cause.time_s) == (
        "tether",
        pytest.approx(120, rel=0.2),
        pytest.approx(-2.5, abs=0.2),
    )


def test_friction_in_a_joint_is_measured(first_cause):
    _, drag = first_cause(Fault("joint_friction", 1.2, 15.0, "left_knee_joint"))
    assert (drag.kind, drag.size) == ("joint_friction", pytest.approx(15, rel=0.2))


def test_a_joint_that_was_locked_all_along_is_found(first_cause):
    cause, lock = first_cause(Fault("joint_friction", 0.0, 500.0, "right_ankle_pitch_joint"))
    assert (lock.kind, cause.size) == ("joint_lock", None)


@pytest.mark.parametrize("t0_s", [15, 35])
def test_a_real_go2_that_trots_or_lies_down_is_examined_and_gets_no_cause_of_the_body(t0_s, test_data, tmp_path):
    found = diagnose(go2_bundle(tmp_path, recording(test_data / "go2/test_4", damped=False), t0_s))
    assert {"push", "trip", "slip", "payload", "tether", "joint_friction", "imu_offset"} <= set(found.ruled_out)


def test_a_robot_that_is_held_until_the_policy_starts_is_on_no_tether(test_data, tmp_path):
    case = Case(faults=(Fault("bad_start", 0.0, 0.55, form="pose"),), stand_s=1.5, trigger_s=1.0, post_s=0.1)
    found = diagnose(write_bundle(simulate(case, test_data / "policies"), tmp_path))
    assert "tether" in found.ruled_out
