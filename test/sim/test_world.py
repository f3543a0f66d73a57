import json
from types import SimpleNamespace

import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.robots import shipped_robot
from g1_flight_recorder.robots.quaternions import tilt_rad
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.controller import SimController
from g1_flight_recorder.sim.faults import FAULTS, NO_FAULT, Fault, fault_named
from g1_flight_recorder.sim.model import load_model
from g1_flight_recorder.sim.plugin import G1Plugin
from g1_flight_recorder.sim.records import DEFAULT_KD, DEFAULT_KP, DEFAULT_POSE, Command, Drive
from g1_flight_recorder.sim.world import World
from g1_state_tools.lanes.mujoco_state import restore_state, save_state
from support.g1 import G1


def walk(world, plugin, ticks):
    for _ in range(ticks):
        plugin.step(world.model, world.data, None)
    return world.data.qpos.copy()


def test_our_joint_table_agrees_with_the_makers_model_and_policy():
    model, controller = load_model(G1), SimController()
    assert tuple(model.joint(index).name for index in range(1, model.njnt)) == G1.joint_names
    assert json.loads(controller.policy.metadata["dof_names"]) == list(G1.joint_names)
    np.testing.assert_allclose(model.jnt_range[1:].T, [G1.lower_rad, G1.upper_rad], atol=1e-9)
    np.testing.assert_allclose([controller.kp, controller.kd], [DEFAULT_KP, DEFAULT_KD], rtol=1e-6)


def test_the_23_joint_robot_lacks_waist_roll_and_pitch_and_two_joints_of_each_wrist():
    lacking = set(G1.joint_names) - set(shipped_robot("g1_23dof").joint_names)
    wrists = {f"{side}_wrist_{axis}_joint" for side in ("left", "right") for axis in ("pitch", "yaw")}
    assert lacking == wrists | {"waist_roll_joint", "waist_pitch_joint"}


@pytest.mark.parametrize("policy", [assets.POLICY, assets.OTHER_POLICY])
def test_the_g1_walks_forward_and_its_feet_carry_its_weight(policy):
    world, plugin, forces = World(), G1Plugin(assets.fetch(policy)), []
    for _ in range(200):
        walk(world, plugin, 1)
        forces.append(world.foot_forces())
    assert world.data.qpos[0] > 1
    assert tilt_rad(world.data.qpos[3:7]) < 0.2
    assert np.sum(forces, axis=1).mean() == pytest.approx(world.model.body_mass.sum() * 9.81, rel=0.1)
    assert (np.array(forces) == 0).any(axis=0).all()


@pytest.mark.parametrize("name", ["push", "weak-knee", "sensor-delay", "sensor-dropout", "policy-stall", "nan-action"])
def test_a_plugin_restored_in_the_middle_of_a_fault_goes_on_exactly(name):
    fault = Fault(name, 0.2, FAULTS[name].duration_s, FAULTS[name].size)
    world, plugin = World(), G1Plugin(fault=fault)
    walk(world, plugin, 15)
    other, fresh = World(), G1Plugin()
    restore_state(other.model, other.data, save_state(world.model, world.data))
    fresh.set_state(plugin.get_state())
    reached = walk(world, plugin, 30)
    np.testing.assert_array_equal(walk(other, fresh, 30), reached)
    assert not np.allclose(walk(World(), G1Plugin(), 45), reached)


def test_a_keyframe_restores_the_physics_the_drive_and_the_fault():
    world = World(Fault("push", 0.01, 1.0, 300.0))
    list(world.run_tick(Command("c", "r", 0, Drive.to_pose(DEFAULT_POSE + 0.1))))
    other = World()
    other.restore(SimpleNamespace(**world.keyframe()))
    for each in (world, other) * 20:
        each.step()
    np.testing.assert_array_equal(other.data.qpos, world.data.qpos)


def test_a_weak_knee_is_acknowledged_with_the_gains_that_it_really_has():
    ack = World(Fault("weak-knee", 0.0)).apply(Command("c", "r", 0, Drive.to_pose(DEFAULT_POSE)))
    assert np.flatnonzero(ack.command.drive.kp == 0).tolist() == [G1.joint_names.index("left_knee_joint")]


@pytest.mark.parametrize("position", [DEFAULT_POSE * np.nan, DEFAULT_POSE[:5]])
def test_the_motors_refuse_a_command_that_is_not_29_finite_values(position):
    with pytest.raises(G1Error, match="29 finite values"):
        World().apply(Command("c", "r", 0, Drive.to_pose(position)))


@pytest.mark.parametrize("text", ["", "[]", '{"name": "flood"}', '{"name": "push", "size": NaN}', '{"size": "1"}'])
def test_a_fault_state_that_is_not_one_is_refused(text):
    with pytest.raises(G1Error, match="not a fault"):
        Fault.from_json(text)
    assert Fault.from_json(NO_FAULT.to_json()) == NO_FAULT


def test_an_unknown_fault_lists_the_known_ones():
    with pytest.raises(G1Error, match="weak-knee"):
        fault_named("weak_knee")


def test_a_policy_of_another_shape_is_refused(test_data):
    with pytest.raises(G1Error, match="maps 103 values to 29"):
        SimController(test_data / "policies/mujoco_playground/g1_policy.onnx")
