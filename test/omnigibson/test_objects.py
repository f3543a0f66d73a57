"""Identifiers, and layouts from state dicts."""

import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_state_tools.omnigibson import uuid
from g1_state_tools.omnigibson.objects import decode_object, encode_object
from support.omnigibson_demos import row_of, write_raw
from support.omnigibson_folds import CUP, folded, still
from support.omnigibson_scenes import body, in_generation, object_floats, r1pro, scene_of

FILTER = {"past_samples": [[0.5] * 3] * 5, "current_idx": 0, "fully_filled": False}


def test_a_uuid_is_rounded_to_float32():
    names = ("system_registry", "object_registry", "robot_r1", "robot", "water", "dust")
    assert [uuid(name) for name in names] == [21211758, 57385072, 84011472, 89496904, 28854060, 70254632]


def test_the_challenges_robot_has_123_floats():
    assert len(encode_object(r1pro())[1]) == 123


@pytest.mark.parametrize(
    ("limb", "settings", "filters", "floats"),
    [
        ("arm_left", {"name": "JointController"}, {}, 7),
        ("trunk", {"name": "NullJointController"}, {}, 4),
        ("base", {}, {}, 3),
        ("base", {"name": "DifferentialDriveController"}, {}, 2),
        ("arm_left", {"name": "OperationalSpaceController"}, {}, 12),
        ("arm_left", {"name": "InverseKinematicsController"}, {}, 12),
        ("arm_left", {}, {"control_filter": FILTER}, 12 + 17),
        ("gripper_left", {}, {"vel_filter": FILTER}, 1 + 17),
        ("gripper_left", {"mode": "independent"}, {"vel_filter": FILTER}, 3 + 17),
    ],
)
def test_a_null_goal_is_zeros_at_full_width(limb, settings, filters, floats):
    state = body() | {"controllers": {limb: {"goal_is_valid": False, "goal": None, **filters}}}
    layout, payload = encode_object(state, {"class_name": "R1Pro", "args": {"controller_config": {limb: settings}}})
    assert len(payload) == 14 + 1 + floats
    assert decode_object(layout, payload)["controllers"] == state["controllers"]


def test_a_null_goal_of_an_unknown_robot_is_measured_in_the_rows(tmp_path):
    robot = r1pro("Temperature")
    unset = robot | {"controllers": {name: {"goal_is_valid": False, "goal": None} for name in robot["controllers"]}}
    rows = [row_of({"robot": robot, "cup": CUP}), row_of({"cup": CUP})]
    raw = write_raw(tmp_path / "raw.hdf5", scene_of({"robot": unset, "cup": CUP}), rows)
    robot["controllers"] = robot.pop("controllers")
    np.testing.assert_array_equal(folded(raw, [1])[0][0], row_of({"robot": still(robot), "cup": CUP}))


def test_a_grasp_in_the_scene_file_waits_for_a_row_because_only_rows_have_its_link_index(tmp_path):
    scene = in_generation(scene_of({"robot": r1pro(), "cup": CUP}), "new")
    objects = scene["state"]["registry"]["object_registry"]
    frames = {
        f"{end}_frame_{key}": [0.5] * size for end in ("parent", "child") for key, size in (("pos", 3), ("orn", 4))
    }
    grasp = {"target_obj": "cup", "target_link_name": "link_0", "joint_type": "FixedJoint", **frames}
    objects["robot"]["ag_obj_constraint_params"] = {"right": grasp}
    raw = write_raw(tmp_path / "raw.hdf5", scene, [row_of({}), row_of(objects)], actions=2)
    np.testing.assert_array_equal(folded(raw, [1], layout="recorded")[0][0], row_of(objects))
    with pytest.raises(
        G1Error, match=r"robot exists but has no recorded state yet\. The nearest frame that works is 1"
    ):
        folded(raw, [0])


def test_a_state_that_a_later_release_adds_takes_its_layout_from_the_dict():
    state = CUP | {"non_kin": {"Charged": {"levels": [1.0, 2.0], "on": True}, **CUP["non_kin"]}}
    layout, payload = encode_object(state)
    assert (layout.states, payload.tolist()) == (("Charged", "Temperature"), object_floats(state))
