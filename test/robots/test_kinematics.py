import mujoco
import numpy as np
import pytest

from g1_flight_recorder.robots import kinematics
from g1_flight_recorder.robots.joints import JOINT_NAMES, LOWER_RAD, UPPER_RAD, in_slot_order
from g1_flight_recorder.robots.quaternions import roll_pitch_yaw
from g1_flight_recorder.sim.model import load_model


@pytest.fixture(scope="module")
def posed():
    """MuJoCo's own result for twenty random poses."""
    model, random = load_model(), np.random.default_rng(0)
    states = []
    for _ in range(20):
        data, turn = mujoco.MjData(model), random.normal(size=4)
        data.qpos = [*random.normal(size=3), *turn / np.linalg.norm(turn), *random.uniform(LOWER_RAD, UPPER_RAD)]
        mujoco.mj_kinematics(model, data)
        states.append(data)
    return model, states, np.array([data.qpos for data in states])


def test_every_link_is_where_mujoco_puts_it(posed):
    model, states, qpos = posed
    poses = kinematics.link_poses(qpos[:, 7:], qpos[:, :3], qpos[:, 3:7])
    assert tuple(model.body(body).name for body in range(1, model.nbody)) == kinematics.LINK_NAMES
    np.testing.assert_allclose(poses.position_m, [data.xpos[1:] for data in states], atol=2e-5)
    np.testing.assert_allclose(poses.quaternion, [data.xquat[1:] for data in states], atol=1e-6)


def test_the_foot_gap_is_that_of_mujocos_soles_seen_from_the_pelvis(posed):
    _, states, qpos = posed
    across = [
        (d.site("left_foot").xpos - d.site("right_foot").xpos) @ d.body("pelvis").xmat.reshape(3, 3)[:, 1]
        for d in states
    ]
    np.testing.assert_allclose(kinematics.foot_gap_m(qpos[:, 7:]), across, atol=1e-6)
    assert min(across) < 0 < max(across)


def test_euler_angles_give_back_the_quaternion(posed):
    for turn, (roll, pitch, yaw) in zip(posed[2][:, 3:7], roll_pitch_yaw(posed[2][:, 3:7]), strict=True):
        again = np.empty(4)
        mujoco.mju_euler2Quat(again, [yaw, pitch, roll], "zyx")
        assert abs(again @ turn) == pytest.approx(1)


def test_joints_are_placed_by_name_and_missing_ones_are_zero():
    angles = in_slot_order([[1.0, 2.0, 3.0]], ["right_knee_joint", "gripper", "left_hip_pitch_joint"])
    assert {JOINT_NAMES[slot]: angles[0, slot] for slot in np.flatnonzero(angles[0])} == {
        "left_hip_pitch_joint": 3,
        "right_knee_joint": 1,
    }
