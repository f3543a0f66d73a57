"""The causes that need the robot's model, on a Go2 with round feet and on an H1 whose IMU is off its root."""

import json
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from g1_flight_recorder.analysis import diagnose
from g1_flight_recorder.analysis.body import survey
from g1_flight_recorder.analysis.diagnosis.result import disturbances_of
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.robots import shipped_robot
from g1_flight_recorder.signals.leg_odometry import estimate_base
from support.scripted_gait import run_gait

OF_THE_BODY = {"push", "trip", "slip", "payload", "tether", "joint_friction", "encoder_offset", "imu_offset"}
SECONDS = 2.4
AT_125_HZ = slice(None, None, 4)

pytestmark = pytest.mark.slow
healthy = cache(run_gait)


@pytest.fixture
def only_cause(tmp_path):
    """The one cause of a gait, which must also be fit for JSON, a plot and the simulator."""

    def only_cause(gait, name):
        (cause,) = diagnose(gait.rows(AT_125_HZ).bundle(tmp_path)).causes
        assert cause.name == name
        json.dumps(cause.as_json(), allow_nan=False)
        assert any(np.isfinite(line).any() for line in cause.plot.lines.values())
        assert disturbances_of(cause)
        return cause

    return only_cause


def force(link, force_n, from_s=-1.0, until_s=np.inf):
    def fault(model, data, time_s):
        data.body(link).xfrc_applied[:3] = np.multiply(force_n, from_s <= time_s < until_s)

    return fault


@pytest.mark.parametrize(("robot", "every"), [("go2", 4), ("go2", 10), ("h1", 4)])
def test_a_healthy_robot_has_every_cause_ruled_out(robot, every, tmp_path):
    found = diagnose(healthy(robot).rows(slice(None, None, every)).bundle(tmp_path))
    assert found.causes == () and set(found.ruled_out) >= OF_THE_BODY
    base = found.measurements["base"]
    assert (base["height_m"], base["inferred"]) == (pytest.approx(np.median(healthy(robot).height), abs=0.01), True)


@pytest.mark.parametrize("robot", ["go2", "h1"])
def test_the_legs_give_the_height_and_the_velocity_of_the_base(robot, tmp_path):
    gait = healthy(robot).rows(AT_125_HZ)
    height, velocity = estimate_base(shipped_robot(robot), open_bundle(gait.bundle(tmp_path)).signals.get)
    assert height.inferred and velocity.inferred
    assert height.values == pytest.approx(gait.height, abs=0.015)
    assert (
        np.linalg.norm(velocity.values - gait.velocity, axis=1).mean()
        < 0.3 * np.linalg.norm(gait.velocity, axis=1).mean()
    )


@pytest.mark.parametrize(("robot", "link", "force_n"), [("go2", "base", [0, 45, 0]), ("h1", "torso_link", [0, -90, 0])])
def test_a_push_has_its_size_its_direction_and_its_time(robot, link, force_n, only_cause):
    push = only_cause(run_gait(robot, fault=force(link, force_n, 1.2, 1.35)), "push")
    assert push.details["link"] == link
    assert push.size * np.array(push.details["direction"]) == pytest.approx(force_n, abs=0.15 * push.size)
    assert (push.time_s + SECONDS, push.end_s + SECONDS) == pytest.approx((1.2, 1.35), abs=0.04)
    (applied,) = disturbances_of(push)
    assert applied.size * applied.duration_s == pytest.approx(0.15 * np.linalg.norm(force_n), rel=0.15)


def test_a_jump_of_the_velocity_that_the_accelerometer_misses_is_a_push_and_no_slip(only_cause):
    def fault(model, data, time_s):
        data.qvel[1] += 0.6 * (abs(time_s - 1.2) < 1e-3)

    push = only_cause(run_gait("go2", fault=fault), "push")
    assert (push.size, push.unit) == (pytest.approx(0.6 * 16.5, rel=0.2), "N s")
    assert push.details["direction"][1] > 0.9


def test_a_rope_that_pulled_from_before_the_window_is_found(only_cause):
    rope = only_cause(run_gait("go2", fault=force("base", [-10, 0, 65])), "tether")
    assert (rope.time_s, rope.size) == (None, pytest.approx(66, rel=0.2))


def test_a_payload_is_weighed(only_cause):
    def fault(model, data, time_s):
        model.body("base").mass = 7.5 + 5 * (time_s > 0.9)

    payload = only_cause(run_gait("go2", fault=fault), "payload")
    assert (payload.size, payload.details["link"]) == (pytest.approx(5, rel=0.2), "base")
    assert payload.time_s + SECONDS == pytest.approx(0.9, abs=0.1)


@pytest.mark.parametrize("all_sensors", [True, False])
@pytest.mark.parametrize("robot", ["go2", "h1"])
def test_an_imu_that_is_turned_is_told_from_one_whose_orientation_alone_is_off(robot, all_sensors, only_cause):
    offset = only_cause(healthy(robot).with_imu_turned([0.09, -0.12, 0], all_sensors=all_sensors), "imu_offset")
    assert (offset.time_s, offset.details["all_sensors"]) == (None, all_sensors)
    assert offset.size * np.array(offset.details["axis"]) == pytest.approx([0.09, -0.12, 0], abs=0.03)


def test_a_slope_is_no_fault_of_the_imu(tmp_path):
    def fault(model, data, time_s):
        model.opt.gravity[:] = 9.81 * np.sin(0.1), 0, -9.81 * np.cos(0.1)

    gait = run_gait("go2", fault=fault).rows(AT_125_HZ)
    w, x, y, z = gait.orientation.T
    c, s = np.cos(0.05), np.sin(0.05)
    uphill = np.column_stack([c * w - s * y, c * x + s * z, c * y + s * w, c * z - s * x])
    assert diagnose(replace(gait, orientation=uphill).bundle(tmp_path)).causes == ()


@pytest.mark.parametrize(
    ("robot", "joint", "from_s"),
    [("go2", "RL_calf_joint", -1), ("h1", "left_knee_joint", -1), ("h1", "torso_joint", 1)],
)
def test_an_encoder_that_is_off_is_named(robot, joint, from_s, only_cause):
    gait = healthy(robot)
    wrong = np.outer(gait.time_s >= from_s, np.array(shipped_robot(robot).joint_names) == joint)
    offset = only_cause(replace(gait, q=gait.q - 0.2 * wrong), "encoder_offset")
    assert (offset.joint, offset.size) == (joint, pytest.approx(-0.2, rel=0.2))
    assert offset.time_s == (None if from_s < 0 else pytest.approx(from_s - SECONDS, abs=0.02))


def test_the_friction_of_every_joint_is_measured_though_it_is_no_cause(tmp_path):
    def fault(model, data, time_s):
        model.joint("RL_thigh_joint").frictionloss = 1.2

    found = diagnose(run_gait("go2", fault=fault).rows(AT_125_HZ).bundle(tmp_path))
    friction_nm = found.measurements["friction_nm"]
    assert found.causes == ()
    assert (friction_nm["RL_thigh_joint"], friction_nm["RR_thigh_joint"]) == pytest.approx((1.2, 0.2), abs=0.25)


def test_a_motor_that_reports_more_torque_than_it_gives_is_weak(only_cause):
    gait = healthy("go2")
    weak = only_cause(replace(gait, torque=gait.torque * np.where(np.arange(12) == 2, 2.5, 1)), "weak_motor")
    assert (weak.joint, weak.size) == ("FR_calf_joint", pytest.approx(0.4, abs=0.1))


def test_gaps_bad_samples_and_a_frozen_imu_are_no_forces(tmp_path):
    gait = healthy("go2").rows(AT_125_HZ)
    gait = gait.rows(abs(gait.time_s - 0.6) > 0.1)
    held = np.where(abs(gait.time_s - 1.5) < 0.15, np.searchsorted(gait.time_s, 1.35), np.arange(len(gait.time_s)))
    q, flipped = gait.q.copy(), np.where(gait.time_s[:, None] > 2, -1, 1)
    q[30, 4], q[120, 7] = np.nan, np.inf
    imu = {"orientation": gait.orientation[held] * flipped, "gyro": gait.gyro[held]}
    found = diagnose(replace(gait, q=q, accelerometer=gait.accelerometer[held], **imu).bundle(tmp_path))
    assert set(found.ruled_out) >= OF_THE_BODY


def test_a_cause_that_lasts_through_several_stretches_is_given_once(only_cause, monkeypatch):
    monkeypatch.setattr(survey, "STRETCH_S", 1.3)
    offset = only_cause(healthy("h1").with_imu_turned([0, 0.15, 0], all_sensors=True), "imu_offset")
    assert (offset.time_s, offset.end_s) == (None, None)


@pytest.mark.parametrize(
    ("change", "without", "why"),
    [
        (lambda gait: gait, ["effort"], "joint_torque was not recorded"),
        (lambda gait: gait, ["linear_acceleration"], "linear_acceleration was recorded without values"),
        (lambda gait: replace(gait, accelerometer=gait.accelerometer / 9.81), [], "not in m/s^2"),
        (lambda gait: gait.rows(slice(None, None, 5)), [], "recorded at 10 Hz"),
        (lambda gait: replace(gait, torque=-gait.torque), [], "does not fit the model of go2"),
        (lambda gait: replace(gait, accelerometer=-gait.accelerometer), [], "which way is up"),
        (lambda gait: gait.rows(slice(15)), [], "less than 0.4 s"),
    ],
)
def test_what_cannot_be_checked_is_said_and_not_ruled_out(change, without, why, tmp_path):
    found = diagnose(change(healthy("go2").rows(slice(None, None, 10))).bundle(tmp_path, without=without))
    assert all(why in found.not_checked[name] for name in OF_THE_BODY)


def test_without_mujoco_the_extra_is_named(tmp_path, monkeypatch):
    bundle = healthy("go2").rows(slice(None, None, 10)).bundle(tmp_path)
    monkeypatch.setitem(sys.modules, "mujoco", None)
    monkeypatch.delitem(sys.modules, "g1_flight_recorder.sim.inverse_dynamics", raising=False)
    found = diagnose(bundle)
    assert all("sim" in found.not_checked[name] for name in OF_THE_BODY)
