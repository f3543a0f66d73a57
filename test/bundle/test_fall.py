"""Whether a robot fell, from a G1's wire and from a Go2's."""

import numpy as np
import pytest

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.bundle.fall import find_fall
from g1_flight_recorder.cdr.encode import encode, shipped_schema
from support import unitree
from support.bundles import MS, POSE, S
from support.real_go2 import START_NS, Recording, go2_bundle

TIMES_S = np.arange(150) / 50
SQUAT = np.concatenate([[-2.3, 0, 0, 2.8, -0.5, 0] * 2, POSE[12:]])
STANDING, LYING = np.array([0, 0.8, -1.5] * 4), np.array([0, 1.27, -2.8] * 4)


def ramp(from_s, length_s):
    return np.clip((TIMES_S - from_s) / length_s, 0, 1)


def g1_fall(tilts=0 * TIMES_S, lowered=0 * TIMES_S, *, told=False, imu=1, odometry_z=None):
    times_ns, poses = (TIMES_S * S).round().astype(int), POSE + lowered[:, None] * (SQUAT - POSE)
    turns = imu * np.column_stack([np.cos(tilts / 2), 0 * tilts, np.sin(tilts / 2), 0 * tilts])
    states = [unitree.low_state(1, turn, q=pose) for turn, pose in zip(turns, poses, strict=True)]
    commands = [unitree.low_cmd(q=pose if told else POSE, kp=[40] * 29) for pose in poses]
    sources = unitree.source("low_state", states, times_ns), unitree.source("low_command", commands, times_ns)
    if odometry_z is not None:
        kind = "nav_msgs/msg/Odometry"
        places = [encode(kind, pose={"pose": {"position": {"z": z}}}) for z in odometry_z]
        sources += (unitree.source("base", places, times_ns, shipped_schema(kind)),)
    return find_fall(unitree.signals(*sources))


def test_a_fall_by_tilt_says_when_it_began_and_when_the_robot_was_down():
    fall = g1_fall(1.5 * ramp(1, 1))
    assert (fall.fell, fall.began_ns, fall.time_ns) == (True, pytest.approx(1110 * MS, abs=15 * MS), 1540 * MS)


def test_a_brief_lean_is_no_fall_and_one_that_the_window_ends_in_is():
    assert g1_fall(1.0 * (abs(TIMES_S - 1) < 0.1)).fell is False
    assert g1_fall(1.0 * (TIMES_S > 2.9)).fell is True


@pytest.mark.parametrize("told", [False, True])
def test_sinking_upright_is_a_fall_unless_the_commands_ask_for_it(told):
    fall = g1_fall(lowered=ramp(1, 0.5), told=told)
    assert (fall.fell, fall.down, fall.judged_by) == (not told, True, ["tilt", "legs"])


def test_odometry_that_sinks_is_a_fall_only_if_the_legs_sink_too():
    sinking = 0.78 - 0.55 * ramp(1, 0.5)
    downstairs, collapsed = g1_fall(odometry_z=sinking), g1_fall(lowered=ramp(1, 0.5), odometry_z=sinking)
    assert (downstairs.fell, collapsed.fell, collapsed.judged_by) == (False, True, ["tilt", "height"])


def test_straight_legs_with_no_imu_are_no_all_clear():
    assert g1_fall(imu=0).fell is None


@pytest.mark.slow
@pytest.mark.parametrize(("length_s", "fell"), [(0.2, True), (1.5, False)])
def test_a_damped_quadruped_falls_only_if_it_drops(tmp_path, length_s, fell):
    times_ns = START_NS + (TIMES_S * S).round().astype(int)
    states, commands = np.zeros((150, 3, 12)), np.zeros((150, 5, 12))
    states[:, 0], commands[:, 4] = STANDING + ramp(1, length_s)[:, None] * (LYING - STANDING), 5
    imu = np.tile([1.0, 0, 0, 0, 0, 0, 0, 0, 0, 9.8], (150, 1))
    fall = open_bundle(go2_bundle(tmp_path, Recording(times_ns, states, imu, times_ns, commands), 2)).fall
    assert (fall.fell, fall.down) == (fell, True)
