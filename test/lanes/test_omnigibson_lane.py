"""The OmniGibson back end, against a stand-in that has upstream's documented behaviour and bugs."""

import json
import shutil
import sys

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from g1_common.errors import G1Error
from g1_state_tools.cli import main
from g1_state_tools.lanes import Lane, LaneError, open_backend
from g1_state_tools.lanes._omnigibson import workarounds
from g1_state_tools.lanes.omnigibson_backend import OmniGibsonBackend
from g1_state_tools.omnigibson import FoldRequest, fold_demo, read_skill_states, read_state
from g1_state_tools.omnigibson.objects import decode_object
from support import omnigibson_stand_in as og
from support.omnigibson_stand_in import body, tensor, uuid

HEAT = {"Temperature": {"temperature": 23.0}, "MaxTemperature": {"max_temperature": 30.0}}
LOOSE = {"AttachedTo": {"attached_obj_uuid": -1}}
SLICED_IN, GRASPED_IN = 3, 8
EARLY, TOUCHING, LATE = 2, 7, 10
FRAMES = [EARLY, TOUCHING, LATE]


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    for name, module in og.modules().items():
        monkeypatch.setitem(sys.modules, name, module)


def kitchen(robot="robot_r1", *, heat=HEAT, joints=2, without=None, **names):
    arms = {"controller_groups": {"arms": {"goal_set": 0, "goals": {"target": [0.0, 0.0]}}}}
    objects = [
        ("table", "table", body([2, 0, 0], kinematic=True)),
        ("apple", "apple", body([2, 0, 1], **heat)),
        ("cup", "cup", body([0.7, 0, 0], **heat)),
        ("cart", "cart", body([5, 0, 0])),
        ("camera", "camera", body([5, 0, 0.1], **LOOSE)),
        (robot, "agent", body([0, 0, 0], joints=joints) | arms),
        ("badge", "badge", body([0, 0, 0.1], **LOOSE)),
    ]
    return sys.modules["omnigibson"].Environment(og.config([item for item in objects if item[0] != without], **names))


def lane_in(env, **options):
    return Lane(OmniGibsonBackend(env, **options))


def named(env, name):
    return env.scene.object_registry("name", name)


def make_a_mess(scene):
    """Dust on two objects in turn, of which the last speck is wiped off, and two attachments, one of them moving."""
    robot, dust = scene.robots[0], scene.get_system("dust")
    for index, on in enumerate(["table", robot.name, "table", robot.name, "table"]):
        dust.add_particle([index, 0, 0], scale=1 + index, on=on, link="lid")
    del dust.particles["dustParticle4"]
    cart, camera, badge, cup = (scene.object_registry("name", name) for name in ("cart", "camera", "badge", "cup"))
    camera.attach(cart)
    badge.attach(robot)
    cart.root["lin_vel"], camera.root["lin_vel"] = tensor([0, 0.3, 0]), tensor([0, 0.3, 0])
    cup.state["non_kin"]["Temperature"]["temperature"] = float(uuid(robot.name))  # Looks like the robot, and isn't.


def slice_apple(scene):
    scene.remove_object(scene.object_registry("name", "apple"))
    for half in range(2):
        info = og.init_info(f"half_apple_{half}", "half_apple", body([2, half, 1], **HEAT))
        scene.add_object(og.create_object_from_init_info(info))
        scene.objects[-1].set_position_orientation([2, half, 1])
    scene.get_system("diced__apple").add_particle([2, 0, 1], [0.6, 0, 0, 0.8], velocity=[0, 0, -1])


def grasp_cup(scene):
    scene.robots[0]._maybe_establish_grasp(scene.object_registry("name", "cup"), "lid", "left")


@pytest.fixture
def demo(tmp_path):
    """A demo by a robot of another name, in which the apple is sliced and the cup is grasped."""
    env = kitchen("robot_abcdef")
    env.during_step = {0: make_a_mess, SLICED_IN: slice_apple, GRASPED_IN: grasp_cup}
    lane = lane_in(env)
    for step in range(12):
        lane.step([0.2 if step < TOUCHING else 0, -0.1])
    lane.save_trajectory(tmp_path / "demo.hdf5")
    return tmp_path / "demo.hdf5"


@pytest.fixture
def skills(demo):
    return fold_demo(demo, demo.with_name("skills.h5"), FoldRequest(frames=FRAMES)).path


def assert_late_scene(env):
    """What the demo had at LATE, read from the stand-in's own fields."""
    robot, dust, diced = env.scene.robots[0], env.scene.get_system("dust"), env.scene.get_system("diced__apple")
    assert not named(env, "apple") and named(env, "half_apple_1").root["pos"].tolist() == [2, 1, 1]
    specks = {name[-1]: (speck.on, speck.link, speck.pos[0], speck.scale[0]) for name, speck in dust.particles.items()}
    assert specks == {str(idn): (robot.name if idn % 2 else "table", "lid", idn, 1 + idn) for idn in range(4)}
    assert dust._particle_counter == 5
    assert next(iter(diced.particles.values())).pos.tolist() == pytest.approx([2, 0, 1], abs=1e-6)
    assert [named(env, name).root["lin_vel"][1] for name in ("cart", "camera")] == pytest.approx([0.3, 0.3])
    assert named(env, "badge").parent is robot
    assert named(env, "cup").state["non_kin"]["Temperature"]["temperature"] == uuid("robot_abcdef")
    assert robot._ag_obj_in_hand == {"left": named(env, "cup"), "right": None}
    assert robot.get_joint_positions().tolist() == pytest.approx([0.7, -0.5])
    assert robot.drive_targets.tolist() == pytest.approx([0.7, -0.5])


def test_a_restore_gives_the_demos_scene_to_a_robot_of_another_name(skills):
    env = kitchen(heat=dict(reversed(HEAT.items())))
    report = lane_in(env).load(skills, 2)
    assert report.ok and "moved objects.cart.root_link.pos by 0.01" in str(report)
    assert_late_scene(env)
    assert named(env, "cup").deserialize(named(env, "cup").dump_state(True))[0]["non_kin"].keys() == {"AABB", *HEAT}


def test_builds_that_know_only_a_set_of_states_can_load_too(skills):
    env = kitchen()
    env.scene.knows_state_order = False
    assert lane_in(env).load(skills, 2).ok


@pytest.mark.slow
@pytest.mark.parametrize(
    ("left_out", "entry"),
    [
        ("centre_physical_particles", "diced__apple.positions"),
        ("unshuffle_visual_particles", "dust."),
        ("keep_name_counters", "dust.particle_counter"),
        ("keep_attached_velocities", ".lin_vel"),
    ],
)
def test_without_a_workaround_reading_back_shows_its_bug(skills, monkeypatch, left_out, entry):
    monkeypatch.setattr(workarounds, "AFTER_LOAD", [fix for fix in workarounds.AFTER_LOAD if fix.__name__ != left_out])
    report = lane_in(kitchen()).load(skills, 2)
    assert not report.ok and entry in report.worst


def test_dust_that_the_task_starts_with_does_not_keep_its_links(skills):
    env = kitchen()
    for _ in range(2):
        env.scene.get_system("dust").add_particle(on="table", link="base_link")
    assert lane_in(env).load(skills, 2).ok
    assert_late_scene(env)


def test_a_system_that_the_task_starts_with_is_cleared_if_the_state_lacks_it(skills):
    env = kitchen()
    env.scene.get_system("diced__apple").add_particle()
    assert lane_in(env).load(skills, 0).ok
    assert [system.name for system in env.scene.systems] == ["dust"]


@pytest.mark.parametrize("hard", [True, False])
def test_an_earlier_state_finds_none_of_a_later_ones_objects_or_systems(skills, hard):
    env = kitchen()
    lane = lane_in(env, reset=lambda: env.reset(hard))
    lane.load(skills, 2)
    lane.step([0.3, 0.3])
    assert lane.load(skills, 0).ok
    assert named(env, "apple") and not named(env, "half_apple_0")
    assert [system.name for system in env.scene.systems] == ["dust"]
    assert (env.episode_steps, env.scene.robots[0]._grasps) == (0, {})


def test_reset_and_rewind_return_with_the_workarounds(skills):
    env = kitchen()
    lane = lane_in(env)
    lane.load(skills, 2)
    env.reset()
    assert named(env, "half_apple_0"), "the environment's own reset goes to the new start too"
    lane.reset()
    lane.checkpoint()
    for back in (lane.rewind, lane.reset):
        lane.step([0.4, 0.4])
        env.scene.remove_object(named(env, "half_apple_1"))
        env.scene.get_system("dust").particles["dustParticle0"].link = "base_link"
        named(env, "camera").attach(None)
        back()
        assert_late_scene(env)
    assert env.episode_steps == 0


def test_a_grasp_that_is_not_recorded_is_made_only_if_it_is_named(skills):
    env = kitchen()
    lane = lane_in(env)
    lane.load(skills, 1)
    assert env.scene.robots[0]._grasps == {}
    lane.load(skills, 1, grasps={"left": "cup"})
    lane.reset()
    lane.step([0.2, 0])
    assert named(env, "cup").root["pos"][0] == pytest.approx(0.8)
    lane.load(skills, 2, grasps={"left": "cup"})
    assert env.scene.robots[0]._grasps["left"]["target_link_name"] == "lid", "the record wins"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index", "grasps", "cause"),
    [
        (1, {"right": "cup"}, "right hand can't grasp cup"),
        (1, {"middle": "cup"}, "no arm 'middle'. It has: left, right"),
        (1, {"left": "mug"}, "no 'mug' to grasp"),
        (1, {"left": "cup:handle"}, "no 'cup:handle' to grasp"),
        (2, {"left": "cart"}, "has cup in the left hand, not cart"),
    ],
)
def test_a_failed_restore_keeps_the_scene_the_start_and_the_checkpoints(skills, index, grasps, cause):
    env = kitchen()
    lane = lane_in(env)
    lane.load(skills, 0)
    lane.step([0.1, 0.1])
    lane.checkpoint("kept")
    before = lane.state()
    with pytest.raises(LaneError, match=cause):
        lane.load(skills, index, grasps=grasps)
    assert (lane.backend.compare(before, lane.state()), lane.checkpoints) == ({}, {"kept": 1})
    env.reset()
    assert named(env, "apple") and env.scene.systems


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scene", "cause"),
    [
        ({"model": "office"}, "scene_model is house there and office here"),
        ({"activity": "mopping"}, "activity_name is dicing there and mopping here"),
        ({"without": "table"}, "this one has no table"),
        ({"without": "robot_r1"}, "has robot_abcdef where this scene has no robot"),
        ({"heat": {}}, "Temperature, MaxTemperature for cup, which here has only: AABB"),
        ({"joints": 3}, "after robot_abcdef.*joints and controllers"),
    ],
)
def test_another_scene_is_refused_by_what_differs(skills, scene, cause):
    with pytest.raises(LaneError, match=cause):
        lane_in(kitchen(**scene)).load(skills, 2)


def test_a_file_from_another_writer_is_split_by_the_loaded_scene(skills):
    with h5py.File(skills, "r+") as file:
        del file["data"].attrs["entry_layout"]
        file["data"].attrs["provenance"] = "{}"
    env = kitchen()
    lane = lane_in(env)
    assert lane.load(skills, 0).ok and named(env, "apple")
    assert lane.load(skills, 2).ok
    assert_late_scene(env)


def test_what_a_reset_between_demos_left_in_the_log_is_not_replayed(skills):
    with h5py.File(skills, "r+") as file:
        log = json.loads(file["data/transitions_json"][()])
        apple = og.init_info("apple", "apple", body([2, 0, 1], **HEAT))
        template = og.init_info("dust_template", "dust", body([0, 0, 0]))
        log["9"] = {"objects": {"add": [apple, template], "remove": ["half_apple_0", "half_apple_1"]}}
        file["data/transitions_json"][()] = json.dumps(log)
    env = kitchen()
    assert lane_in(env).load(skills, 2).ok
    assert_late_scene(env)


def test_rows_hold_awake_objects_and_a_rewind_cuts_transitions_too(tmp_path):
    env = kitchen()
    env.during_step = {SLICED_IN: slice_apple}
    lane = lane_in(env)
    for step in range(6):
        if step == 2:
            lane.checkpoint()
        lane.step([0.1, 0])
    lane.rewind()
    for _ in range(3):
        lane.step([0, 0.1])
    lane.save_trajectory(tmp_path / "run.hdf5")
    with h5py.File(tmp_path / "run.hdf5") as file:
        recorded = file["data/demo_0"]
        assert (recorded.attrs["transitions"], len(recorded["state"])) == ("{}", 6)
        assert recorded["action"][:, 0].tolist() == pytest.approx([0.1, 0.1, 0, 0, 0])
        assert recorded["state"][-1, 11:13].tolist() == [1, uuid("robot_r1")]


@pytest.mark.slow
def test_a_rollout_from_a_sliced_start_gives_start_states_for_the_tasks_own_scene(skills, tmp_path):
    lane = lane_in(kitchen())
    lane.load(skills, 2)
    lane.step([0, 0])
    lane.save_trajectory(tmp_path / "run.hdf5")
    lane.save_start_state(tmp_path / "saved.h5")
    fold_demo(tmp_path / "run.hdf5", tmp_path / "folded.h5", FoldRequest(seconds=[1 / 30]))
    for start in ("saved.h5", "folded.h5"):
        env = kitchen("robot0")
        assert lane_in(env).load(tmp_path / start).ok
        assert_late_scene(env)
    alone = Lane(open_backend(tmp_path / "run.hdf5"))
    assert alone.load(tmp_path / "folded.h5").ok


def test_the_step_that_makes_an_object_has_no_checkpoint_but_takes_a_load(skills):
    env = kitchen()
    env.during_step = {0: slice_apple}
    lane = lane_in(env)
    lane.step([0, 0])
    with pytest.raises(LaneError, match="made half_apple_0, half_apple_1"):
        lane.checkpoint()
    with pytest.raises(LaneError, match="no 'mug'"):
        lane.load(skills, 1, grasps={"left": "mug"})
    assert lane.steps == 0 and named(env, "apple")
    lane.step([0, 0])
    assert lane.load(skills, 0).ok


@pytest.mark.slow
def test_check_restore_takes_the_scene_from_the_demo(demo, skills):
    result = CliRunner().invoke(main, ["check-restore", str(skills), "--scene", str(demo), "--steps", "4", "--json"])
    assert result.exit_code == 0, result.output
    assert [row["index"] for row in json.loads(result.stdout)["checks"] if row["check"] == "load"] == [0, 1, 2]


def test_a_frame_of_a_real_3_7_recording_loads_by_the_3_9_rules(test_data, tmp_path):
    raw = shutil.copy(test_data / "omnigibson/hdf5_3.7.2/traj_0.hdf5", tmp_path / "raw.hdf5")
    file = read_skill_states(fold_demo(raw, tmp_path / "skills.h5", FoldRequest(frames=[5, 200])).path)
    first, later = read_state(file, 0), read_state(file, 1)
    objects = []
    for name, payload in first.objects.items():
        state = decode_object(first.layouts[name], payload)
        state["non_kin"] = {"AABB": {"aabb": [0.0] * 6}, **state["non_kin"]}
        if "controllers" in state:
            state["controller_groups"], name = state.pop("controllers"), "robot_r1"  # noqa: PLW2901
        objects.append((name, "any", state))
    env = sys.modules["omnigibson"].Environment(og.config(objects, model=None, activity=None))
    assert lane_in(env).load(file.path, 1).max_abs_error == 0
    (robot,) = file.provenance["robots"]
    joints = decode_object(later.layouts[robot], later.objects[robot])["joint_pos"]
    assert np.allclose(env.scene.robots[0].get_joint_positions(), joints)

    fold_demo(raw, tmp_path / "old.h5", FoldRequest(frames=[5], layout="recorded"))
    with pytest.raises(G1Error, match=r"layout of OmniGibson 3\.7"):
        lane_in(env).load(tmp_path / "old.h5")
