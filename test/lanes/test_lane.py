"""The life of a lane, on real MuJoCo."""

import math
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from g1_common.errors import G1Error
from g1_state_tools.lanes import Lane, LaneError, open_backend, read_start_state
from g1_state_tools.lanes.lane import parse_grasps
from g1_state_tools.lanes.mujoco_backend import MuJoCoBackend
from g1_state_tools.lanes.mujoco_state import model_sha256, restore_state, save_state
from g1_state_tools.store.lane_files import fold_lane_file
from support.toy_lane import XML, Wiggler, bits, run, saved_start, toy


@pytest.fixture
def start(tmp_path):
    return saved_start(tmp_path)


def test_reset_returns_to_the_loaded_state_and_repeats_the_run(start):
    lane = Lane(toy())
    report = lane.load(start)
    first = run(lane, 40)
    lane.reset()
    assert (report.max_abs_error, report.ok, lane.steps) == (0, True, 0)
    assert bits(lane.state()) == bits(read_start_state(start).entries)
    assert bits(*run(lane, 40)) == bits(*first)


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["controller.previous", "controller.rng", "controller.tick", "act"])
def test_each_part_of_the_state_shapes_the_run(start, lost):
    lane, state = Lane(toy()), read_start_state(start)
    other = lane.state()[lost]
    lane.load(state)
    whole = run(lane, 20)[-1]
    lane.load(replace(state, entries=state.entries | {lost: other}))
    assert (run(lane, 20)[-1]["qpos"] != whole["qpos"]).any()


def test_a_rewind_cuts_off_later_steps_and_checkpoints():
    lane = Lane(toy())
    run(lane, 5)
    lane.checkpoint("early")
    branch = run(lane, 5)
    assert lane.checkpoint() == "step-10"
    assert lane.rewind("early") == "early"
    assert (lane.steps, lane.checkpoints) == (5, {"early": 5})
    assert bits(*run(lane, 5)) == bits(*branch)
    assert lane.rewind() == "early"


def test_a_ninth_checkpoint_is_refused_until_one_is_dropped():
    lane = Lane(toy())
    names = [lane.checkpoint() for _ in range(8)]
    with pytest.raises(LaneError, match=r"8 checkpoints: step-0, step-0-2.*Drop a checkpoint"):
        lane.checkpoint()
    assert list(lane.checkpoints) == names
    lane.drop(names[3])
    with pytest.raises(LaneError, match="already named"):
        lane.checkpoint(names[0])
    assert lane.checkpoint("ninth") == "ninth"
    with pytest.raises(LaneError, match=r"no checkpoint named 'tenth'.*ninth"):
        lane.rewind("tenth")


def test_checkpoints_end_with_their_rollout(start):
    lane = Lane(toy())
    for end in (lane.reset, lambda: lane.load(start)):
        lane.checkpoint()
        end()
        with pytest.raises(LaneError, match="no checkpoint"):
            lane.rewind()


@pytest.mark.slow
@given(st.lists(st.sampled_from(["step", "step", "act", "checkpoint", "rewind", "first", "reset"]), max_size=25))
def test_the_trajectory_is_the_surviving_branch(tmp_path_factory, moves):
    lane, folder = Lane(toy()), tmp_path_factory.mktemp("branch")
    branch = [lane.state()]
    for move in moves:
        if move in ("step", "act"):
            lane.step([0.3] if move == "act" else None)
            branch.append(lane.state())
        elif move == "checkpoint" and len(lane.checkpoints) < 8:
            lane.checkpoint()
        elif move == "reset":
            lane.reset()
        elif move != "checkpoint" and lane.checkpoints:
            lane.rewind(next(iter(lane.checkpoints)) if move == "first" else "")
        del branch[lane.steps + 1 :]
    lane.save_trajectory(folder / "run.h5")
    frames = sorted({0, len(branch) // 2, len(branch) - 1}, reverse=True)
    fold_lane_file(folder / "run.h5", folder / "starts.h5", frames=frames)
    for index, frame in enumerate(frames):
        assert bits(read_start_state(folder / "starts.h5", index).entries) == bits(branch[frame])


def test_a_trajectory_is_enough_to_run_its_scene_again(tmp_path):
    lane = Lane(toy())
    states = run(lane, 30)
    lane.save_trajectory(tmp_path / "run.h5")
    assert fold_lane_file(tmp_path / "run.h5", tmp_path / "start.h5", seconds=[0.2]) == [10]
    other = Lane(open_backend(tmp_path / "run.h5", "support.toy_lane:Wiggler"))
    other.load(tmp_path / "start.h5")
    assert bits(*run(other, 20)) == bits(*states[10:])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('mass="1"', 'mass="1.01"', "body_mass"),
        ('timestep="0.002"', 'timestep="0.001"', "opt.timestep"),
        ('damping=".05"', 'damping=".06"', "dof_damping"),
        ("<freejoint/>", "", "joints is 2 there and 1 here"),
    ],
)
def test_another_model_is_refused_by_what_differs(start, old, new, named):
    with pytest.raises(LaneError, match=named):
        Lane(toy(XML.replace(old, new))).load(start)


ROPE = """<mujoco><option {option}/><worldbody><site name="hook" pos="0 0 2"/>
<body><joint name="slide" type="slide" {joint}/><geom size=".1" {geom}/><site name="eye"/></body></worldbody>
<tendon><spatial range="0 1.9" {tendon}><site site="hook"/><site site="eye"/></spatial></tendon>
<actuator><general joint="slide" dyntype="filter" {actuator}/></actuator></mujoco>"""


@pytest.mark.parametrize(
    ("part", "setting", "named"),
    [
        ("option", 'actuatorgroupdisable="0"', "opt.disableactuator"),
        ("option", 'ls_iterations="1"', "opt.ls_iterations"),
        ("joint", 'actuatorgravcomp="true"', "jnt_actgravcomp"),
        ("geom", 'solmix="9"', "geom_solmix"),
        ("geom", 'fluidshape="ellipsoid"', "geom_fluid"),
        ("tendon", 'margin=".1"', "tendon_margin"),
        ("tendon", 'solreflimit=".5 1"', "tendon_solref_lim"),
        ("actuator", 'actearly="true"', "actuator_actearly"),
    ],
)
def test_a_setting_that_few_models_have_tells_two_models_apart(part, setting, named):
    usual = dict.fromkeys(("option", "joint", "geom", "tendon", "actuator"), "")
    plain, other = (
        MuJoCoBackend(mujoco.MjModel.from_xml_string(ROPE.format(**parts)))
        for parts in (usual, usual | {part: setting})
    )
    for saved, loaded in ((plain, other), (other, plain)):
        with pytest.raises(LaneError, match=rf"model differs in {named}\.$"):
            Lane(loaded).load(saved.start_state({}))


def test_a_change_of_colour_is_the_same_model(start):
    assert Lane(toy(XML.replace("1 0 0 1", "0 1 0 1"))).load(start).ok


def test_the_model_hash_stays_what_stored_files_hold():
    digest = model_sha256(mujoco.MjModel.from_xml_string(XML))
    assert digest == "cef69dbdf319c1c710640d99b98e07a0a4bfba4a9634ca86df174eebd7ffa269"


def test_another_simulator_or_controller_is_refused(start):
    state = read_start_state(start)
    with pytest.raises(LaneError, match=r"simulator maniskill\. This lane runs mujoco"):
        Lane(toy()).load(replace(state, scene=state.scene.model_copy(update={"simulator": "maniskill"})))
    with pytest.raises(LaneError, match="holds previous, rng, tick, and this lane's holds nothing"):
        Lane(toy(controller=None)).load(start)
    with pytest.raises(LaneError, match="no assisted grasps"):
        Lane(toy()).load(start, grasps={"left": "cup"})


def test_a_model_whose_bodies_may_sleep_is_not_called_exact():
    lane = Lane(toy(XML.replace('timestep="0.002"/>', 'timestep="0.002"><flag sleep="enable"/></option>')))
    assert toy().exact and not lane.backend.exact
    assert "a restore wakes them" in str(lane.load(lane.backend.start_state({})))


def test_another_version_and_an_estimate_are_said(start):
    state = read_start_state(start)
    state = replace(state, scene=state.scene.model_copy(update={"version": "0.1"}), provenance={"estimated": True})
    report = str(Lane(toy()).load(state))
    assert "saved with mujoco 0.1" in report and "an estimate" in report


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"controller.rng": np.array('"nonsense"')}, "The restore failed"),
        ({"qvel": np.full(7, np.nan)}, "not finite"),
        ({"qpos": np.zeros(3)}, "qpos has 3 values"),
    ],
)
def test_a_failed_restore_leaves_the_lane_as_it_was(start, damage, cause):
    lane, state = Lane(toy()), read_start_state(start)
    origin = lane.state()
    run(lane, 3)
    lane.checkpoint("kept")
    expected = run(lane, 3)
    lane.rewind()
    with pytest.raises(G1Error, match=cause):
        lane.load(replace(state, entries=state.entries | damage))
    assert bits(*run(lane, 3)) == bits(*expected)
    assert lane.checkpoints == {"kept": 3}
    lane.reset()
    assert bits(lane.state()) == bits(origin)


def test_reading_back_finds_what_a_controller_did_not_take(start):
    class Deaf(Wiggler):
        def set_state(self, state):
            super().set_state({**state, "previous": self.previous})

    report = Lane(toy(controller=Deaf)).load(start)
    assert (report.ok, report.worst) == (False, "controller.previous")
    assert report.max_abs_error == abs(read_start_state(start).entries["controller.previous"][0])


@pytest.mark.parametrize(
    ("action", "cause"),
    [([1, 2], r"shape \(2,\)"), ([math.nan], "not finite"), ("left", "could not convert"), ([9e9], "unstable")],
)
def test_a_step_that_fails_changes_nothing(action, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs a blow-up to a file in the working directory.
    lane = Lane(toy(XML.replace('dyntype="filter"', 'gear="1e6"'), controller=None))
    lane.step([0.0])
    before = lane.state()
    with pytest.raises(LaneError, match=cause):
        lane.step(action)
    assert (lane.steps, bits(lane.state())) == (1, bits(before))


def test_a_restore_refreshes_what_is_derived_from_the_state():
    moved, fresh = toy(), toy()
    run(Lane(moved), 20)
    restore_state(fresh.model, fresh.data, save_state(moved.model, moved.data))
    assert fresh.data.xpos[2].tolist() == moved.data.qpos[:3].tolist()
    assert save_state(fresh.model, fresh.data).tolist() == save_state(moved.model, moved.data).tolist()


@pytest.mark.parametrize("pairs", [["left"], ["=cup"], ["left="], ["left=cup", "left=mug"]])
def test_a_grasp_must_name_one_object_for_an_arm(pairs):
    with pytest.raises(LaneError, match="ARM=OBJECT"):
        parse_grasps(pairs)
