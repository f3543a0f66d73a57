"""The simulated robot, its controller, and what each disturbance does to them."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.replay.lane import g1
from g1_flight_recorder.robots import shipped_robot
from g1_flight_recorder.robots.quaternions import roll_pitch_yaw
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim import disturbances as kinds
from g1_flight_recorder.sim.controller import SimController
from g1_flight_recorder.sim.demo import demo_deployment
from g1_flight_recorder.sim.faults import FAULTS, NO_FAULT, Fault, fault_named
from g1_flight_recorder.sim.loop import TickLoop
from g1_flight_recorder.sim.model import load_model
from g1_flight_recorder.sim.records import Command
from g1_flight_recorder.sim.world import World
from g1_state_tools.lanes.mujoco_state import model_sha256
from support.g1 import G1

pytestmark = pytest.mark.slow

KNEE_NAME, KNEE = "left_knee_joint", 3
EXAMPLES = [
    kinds.OutsideForce(size=150, frame="heading", duration_s=0.2),
    kinds.Rope(size=100, stiffness_n_m=2000),
    kinds.CaughtFoot(link="left_ankle_roll_link"),
    kinds.FloorFriction(size=0.05),
    kinds.AddedMass(size=10, point_m=(-0.1, 0, 0.2)),
    kinds.TorqueShare(size=0.3, joint=KNEE_NAME),
    kinds.TorqueCap(size=3),
    kinds.GainShare(size=1, kd_share=5),
    kinds.MotorRating(size=200, armature_kg_m2=0.1, joint=KNEE_NAME),
    kinds.JointDrag(size=10, joint=KNEE_NAME),
    kinds.JointLock(joint=KNEE_NAME),
    kinds.EncoderBias(size=0.2, joint=KNEE_NAME),
    kinds.ImuTilt(size=0.2),
    kinds.FrozenSensor(sensor="all"),
    kinds.SensorDelay(size=0.05),
    kinds.ActuatorDelay(size=0.05),
    kinds.LoopStall(duration_s=0.04, every_s=0.1),
    kinds.RivalCommands(period_s=0.014),
    kinds.NonFiniteTargets(joint=KNEE_NAME, hold=True),
    kinds.WrongTarget(size=0.5, joint=KNEE_NAME),
    kinds.ChangedDeployment(changes={"rate_hz": 25}),
    kinds.NonFiniteInput(),
    kinds.ActionDrift(size=-10, joint=KNEE_NAME),
]


@pytest.fixture(scope="module")
def model():
    return load_model(G1)


def walking(model, *disturbances, ticks=0):
    fault = Fault.of(disturbances)
    loop = TickLoop(World(fault, model), SimController(fault=fault))
    for _ in range(ticks):
        loop.tick()
    return loop


def test_our_joint_table_agrees_with_the_makers_model_and_policy(model):
    assert tuple(model.joint(index).name for index in range(1, model.njnt)) == G1.joint_names
    assert json.loads(SimController().policy.metadata["dof_names"]) == list(G1.joint_names)
    np.testing.assert_allclose(model.jnt_range[1:].T, [G1.lower_rad, G1.upper_rad], atol=1e-9)


def test_the_23_joint_robot_lacks_waist_roll_and_pitch_and_two_joints_of_each_wrist():
    lacking = set(G1.joint_names) - set(shipped_robot("g1_23dof").joint_names)
    wrists = {f"{side}_wrist_{axis}_joint" for side in ("left", "right") for axis in ("pitch", "yaw")}
    assert lacking == wrists | {"waist_roll_joint", "waist_pitch_joint"}


@pytest.mark.parametrize("policy", [assets.POLICY, assets.OTHER_POLICY])
def test_the_g1_walks_forward_and_its_feet_carry_its_weight(policy):
    robot, forces = g1(assets.fetch(policy)), []
    for _ in range(150):
        robot.step(None)
        forces.append(robot.world.foot_forces())
    assert robot.data.qpos[0] > 0.8
    assert (robot.world.tilt_deg < 10, robot.world.fallen_height_m) == (True, 0.45)
    assert np.sum(forces, axis=1).mean() == pytest.approx(robot.model.body_mass.sum() * 9.81, rel=0.1)
    assert (np.array(forces) == 0).any(axis=0).all()


@pytest.mark.parametrize(
    "name",
    [
        "unitree_rl_lab",
        "unitree_rl_mjlab",
        "unitree_rl_gym/motion_converted.onnx",
        "asap_g1_23dof",
        "mujoco_playground",
        "cpp_deploy_go2",
    ],
)
def test_each_public_walking_policy_goes_forward_at_about_the_commanded_speed(test_data, name):
    robot = g1(deploy=test_data / "policies" / name)
    for _ in range(150):
        robot.step(None)
    assert robot.data.qpos[0] == pytest.approx(3 * 0.5, abs=0.6)
    assert robot.world.tilt_deg < 15 and robot.data.qpos[2] > robot.world.fallen_height_m


@pytest.mark.parametrize("name", ["cpp_deploy_g1_mimic", "mjlab_g1_spinkick"])
def test_each_public_tracking_policy_follows_its_motion_to_the_end(test_data, name):
    robot, angles = g1(deploy=test_data / "policies" / name), []
    deployment = robot.sim_controller.deployment
    for _ in deployment.motion.joint_position:
        robot.step(None)
        angles.append(robot.world.joints().position[deployment.joint_columns])
    reference = deployment.motion.joint_position
    assert abs(angles - reference).mean() < 0.7 * abs(reference - reference.mean(axis=0)).mean()
    assert robot.world.tilt_deg < 15 and robot.data.qpos[2] > 0.7


@pytest.fixture(scope="module")
def two_lanes():
    """Two back ends, a state in mid-stride, and where an undisturbed walk is 20 ticks later."""
    one, other = g1(), g1()
    for _ in range(30):
        one.step(None)
    start = one.save()
    for _ in range(20):
        one.step(None)
    return one, other, start, one.data.qpos.copy()


@pytest.mark.parametrize("disturbance", EXAMPLES, ids=lambda each: each.kind)
def test_each_disturbance_acts_is_restored_exactly_and_leaves_the_model_alone(two_lanes, disturbance):
    one, other, start, undisturbed = two_lanes
    timed = disturbance.model_copy(update={"start_s": 0.65})
    assert kinds.disturbance_from(json.loads(json.dumps(timed.as_json()))) == timed
    one.rewind(start | {"controller.fault": np.array(json.dumps(Fault.of([timed]).to_json()))})
    while one.data.time < 0.77:
        one.step(None)
    other.rewind(one.save())
    for robot in (one, other):
        while robot.data.time < 0.99:
            robot.step(None)
    np.testing.assert_array_equal(other.data.qpos, one.data.qpos)
    assert abs(one.data.qpos - undisturbed).max() > 1e-3
    assert model_sha256(one.model) == one.scene.recipe["model_sha256"]


def test_a_push_gives_its_impulse(model):
    loop = walking(model, kinds.OutsideForce(size=200, direction=(0, 2, 0), start_s=0.02, duration_s=0.05))
    loop.world.data.qpos[2] = 3  # In the air, nothing else acts sideways.
    for _ in range(6):
        loop.tick()
    speeds = [loop.world.link_motion(link)[1][1] for link in range(1, model.nbody)]
    assert speeds @ model.body_mass[1:] == pytest.approx(200 * 0.05, rel=0.02)


@pytest.mark.parametrize(("disturbance", "more_n"), [(kinds.AddedMass(size=5), 49), (kinds.Rope(size=80), -80)])
def test_the_feet_carry_a_payload_and_not_what_a_rope_does(model, disturbance, more_n):
    loop, forces = walking(model, disturbance), []
    loop.controller.velocity = np.zeros(3)
    for _ in range(70):
        loop.tick()
        forces.append(loop.world.foot_forces().sum())
    assert np.mean(forces[40:]) == pytest.approx(model.body_mass.sum() * 9.81 + more_n, abs=8)


def test_sensors_are_off_by_their_offsets_and_a_weak_motor_gives_its_share(model):
    healthy = walking(model, ticks=0).world
    off = walking(model, kinds.EncoderBias(size=0.2, joint=KNEE_NAME), kinds.ImuTilt(size=0.1)).world
    assert (off.joints().position - healthy.joints().position).tolist() == pytest.approx(0.2 * np.eye(29)[KNEE])
    assert roll_pitch_yaw(off.imu().quaternion_wxyz)[0] == pytest.approx([0, 0.1, 0])
    weak = walking(
        model, kinds.TorqueShare(size=0.25, joint=KNEE_NAME), kinds.TorqueCap(size=1, joint="waist_yaw_joint")
    )
    for world in (healthy, weak.world):
        world.drive = world.drive._replace(position=world.drive.position + 0.1)
        world.step()
    assert weak.world.data.ctrl[[KNEE, 12]] == pytest.approx([0.25 * healthy.data.ctrl[KNEE], 1])


def test_delays_have_their_size(model):
    loop = walking(model, kinds.SensorDelay(size=0.034), kinds.ActuatorDelay(size=0.046), ticks=5)
    command = loop.decide()
    assert loop.controller.step.imu.capture_ns == 100_000_000 - 34_000_000
    acks = [ack for _ in range(3) for ack in loop.world.run_tick(None if _ else command) if ack]
    assert [ack.physics_step for ack in acks if ack.command.tick == command.tick] == [50 + 23]


def test_a_motor_with_heavy_damping_does_not_chatter(model):
    world = World(model=model)
    world.drive = world.drive._replace(
        position=world.drive.position + 0.05 * (np.arange(29) > 14), kd=np.full(29, 10.0)
    )
    for _ in range(50):
        world.step()
    assert abs(world.data.qvel[6 + 15 :]).max() < 0.5


def test_a_keyframe_restores_the_physics_the_drive_and_the_fault(model):
    world, other = World(Fault("push", 0.01, 1.0, 300.0), model), World(model=model)
    list(world.run_tick(Command("c", "r", 0, world.drive._replace(position=world.drive.position + 0.1))))
    other.restore(SimpleNamespace(**world.keyframe()))
    for each in (world, other) * 20:
        each.step()
    np.testing.assert_array_equal(other.data.qpos, world.data.qpos)


def test_a_weak_knee_is_acknowledged_with_the_gains_that_it_really_has(model):
    world = World(Fault("weak-knee", 0.0), model)
    assert np.flatnonzero(world.apply(Command("c", "r", 0, world.drive)).command.drive.kp == 0).tolist() == [KNEE]


@pytest.mark.parametrize("position", [np.full(29, np.nan), np.zeros(5)])
def test_the_motors_refuse_a_command_that_is_not_29_finite_values(model, position):
    world = World(model=model)
    with pytest.raises(G1Error, match="29 finite values"):
        world.apply(Command("c", "r", 0, world.drive._replace(position=position)))


@pytest.mark.parametrize("text", ["", "[]", '{"name": "flood"}', '{"name": "push", "size": NaN}', '{"size": "1"}'])
def test_a_fault_state_that_is_not_one_is_refused(text):
    with pytest.raises(G1Error, match="not a fault"):
        Fault.from_json(text)
    assert Fault.from_json(NO_FAULT.to_json()) == NO_FAULT


def test_every_fault_of_the_demo_is_a_disturbance_and_an_unknown_one_lists_them():
    assert [len(fault.disturbances(demo_deployment().robot)) for fault in FAULTS.values()] == [0] + [1] * 10
    with pytest.raises(G1Error, match="weak-knee"):
        fault_named("weak_knee")


@pytest.mark.parametrize("part", [kinds.JointLock(joint="left_knee"), kinds.Rope(size=1, link="torso")])
def test_a_part_that_the_robot_lacks_is_refused_with_those_that_it_has(model, part):
    with pytest.raises(G1Error, match=r"has no (joint|link) .*(left_knee_joint|torso_link)"):
        World(Fault.of([part]), model)


def test_a_policy_of_another_shape_is_refused(test_data):
    with pytest.raises(G1Error, match=r"103.*100|100.*103"):
        g1(test_data / "policies/mujoco_playground/g1_policy.onnx")
