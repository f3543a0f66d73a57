import mujoco
import numpy as np
import pytest

from g1_flight_recorder.robots.quaternions import roll_pitch_yaw
from g1_flight_recorder.sim.model import load_model
from support.g1 import G1


@pytest.fixture(scope="module")
def posed():
    """MuJoCo's own result for twenty random poses."""
    model, random = load_model(G1), np.random.default_rng(0)
    states = []
    for _ in range(20):
        data, turn = mujoco.MjData(model), random.normal(size=4)
        data.qpos = [*random.normal(size=3), *turn / np.linalg.norm(turn), *random.uniform(G1.lower_rad, G1.upper_rad)]
        mujoco.mj_kinematics(model, data)
        states.append(data)
    return model, states, np.array([data.qpos for data in states])


def test_every_link_is_where_mujoco_puts_it(posed):
    model, states, qpos = posed
    poses = G1.kinematics.link_poses(qpos[:, 7:], qpos[:, :3], qpos[:, 3:7])
    assert tuple(model.body(body).name for body in range(1, model.nbody)) == G1.kinematics.link_names
    np.testing.assert_allclose(poses.position_m, [data.xpos[1:] for data in states], atol=2e-5)
    np.testing.assert_allclose(poses.quaternion, [data.xquat[1:] for data in states], atol=1e-6)


def test_the_foot_gap_is_that_of_mujocos_soles_seen_from_the_pelvis(posed):
    _, states, qpos = posed
    across = [
        (d.site("left_foot").xpos - d.site("right_foot").xpos) @ d.body("pelvis").xmat.reshape(3, 3)[:, 1]
        for d in states
    ]
    np.testing.assert_allclose(G1.kinematics.foot_gap_m(qpos[:, 7:]), across, atol=1e-6)
    assert min(across) < 0 < max(across)


def test_euler_angles_give_back_the_quaternion(posed):
    for turn, (roll, pitch, yaw) in zip(posed[2][:, 3:7], roll_pitch_yaw(posed[2][:, 3:7]), strict=True):
        again = np.empty(4)
        mujoco.mju_euler2Quat(again, [yaw, pitch, roll], "zyx")
        assert abs(again @ turn) == pytest.approx(1)


def test_joints_are_placed_by_name_and_missing_ones_are_zero():
    angles = G1.in_joint_order([[1.0, 2.0, 3.0]], ["right_knee_joint", "gripper", "left_hip_pitch_joint"])
    assert {G1.joint_names[slot]: angles[0, slot] for slot in np.flatnonzero(angles[0])} == {
        "left_hip_pitch_joint": 3,
        "right_knee_joint": 1,
    }
