"""Objects that come and go."""

import h5py
import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_state_tools.omnigibson import Rules
from support.omnigibson_demos import row_of, transition, write_raw
from support.omnigibson_folds import APPLE, CUP, PICNIC, TABLE, folded, still
from support.omnigibson_scenes import body, info, particles, scene_of, uid

HALVES = {"half_apple_0": APPLE, "half_apple_1": APPLE}
CUT = transition(add=[info(name, "half_apple") for name in HALVES], remove=["apple"])
UNCUT = transition(add=[info("apple", "apple")], remove=list(HALVES))
WHOLE, EMPTY = row_of({"apple": APPLE}), row_of({})
RESTING = {"table": TABLE, "cup": still(CUP)}


def arriving(tmp_path, objects, infos, scene=PICNIC):
    """A demo in which `objects` are added by transition 0 and first seen in row 2."""
    return write_raw(tmp_path / "raw.hdf5", scene, [EMPTY, EMPTY, row_of(objects)], {"0": transition(add=infos)})


def states_of(raw, name, **request):
    return folded(raw, [2], **request)[1]["non_kin_layout"][name]


@pytest.mark.parametrize(
    ("actions", "step", "alignment", "offset"), [(4, 1, "before_action", 0), (5, 2, "after_action", 1)]
)
def test_a_transition_applies_after_its_action(tmp_path, actions, step, alignment, offset):
    rows = [WHOLE, WHOLE, EMPTY, row_of(HALVES), EMPTY]
    raw = write_raw(tmp_path / "raw.hdf5", PICNIC, rows, {str(step): CUT}, actions=actions)
    vectors, attrs = folded(raw, [1, 3])
    np.testing.assert_array_equal(vectors[0], row_of(RESTING | {"apple": APPLE}))
    np.testing.assert_array_equal(vectors[1], row_of(RESTING | HALVES))
    assert (attrs["provenance"]["row_alignment"], attrs["provenance"]["next_action_offset"]) == (alignment, offset)
    assert [skill["next_action"] for skill in attrs["skills"]] == [1 + offset, 3 + offset]
    assert attrs["provenance"]["inferred_layouts"]["half_apple_0"] == "its whole apple"
    with pytest.raises(G1Error, match=r"frame 2, half_apple_0, half_apple_1 exist but .* are 1 and 3\."):
        folded(raw, [2])


@pytest.mark.slow
@pytest.mark.parametrize("actions", [None, 2, 9])
@pytest.mark.parametrize("step", [2, 3], ids=["rows before their action", "rows after it"])
def test_a_crash_that_hides_the_alignment_costs_only_the_transitions_own_frame(tmp_path, actions, step):
    rows = [WHOLE, WHOLE, WHOLE, EMPTY, row_of(HALVES), EMPTY]
    raw = write_raw(tmp_path / "raw.hdf5", PICNIC, rows, {str(step): CUT}, actions=actions)
    if actions is None:
        with h5py.File(raw, "a") as file:
            del file["data/demo_0/action"]
    vectors, attrs = folded(raw, [step - 1, 4])
    np.testing.assert_array_equal(vectors[0], row_of(RESTING | {"apple": APPLE}))
    np.testing.assert_array_equal(vectors[1], row_of(RESTING | HALVES))
    assert (attrs["provenance"]["row_alignment"], attrs["skills"][1]["next_action"]) == ("unknown", None)
    with pytest.raises(G1Error, match=f"whether frame {step} comes before or after transition {step}"):
        folded(raw, [step])
    if step == 2:
        with pytest.raises(G1Error, match=r"nearest frames that work are 1 and 4\."):
            folded(raw, [3])


def test_an_object_that_no_row_ever_holds_leaves_only_earlier_frames(tmp_path):
    raw = write_raw(tmp_path / "raw.hdf5", PICNIC, [WHOLE] * 2 + [EMPTY] * 30, {"1": CUT})
    with pytest.raises(G1Error, match=r"The nearest frame that works is 1\."):
        folded(raw, [10, 20])


@pytest.mark.slow
def test_the_same_model_then_the_category_then_the_whole_gives_the_state_names(tmp_path):
    orders = {"old_half": ("MaxTemperature", "Temperature"), "twin": ("Temperature", "AttachedTo")}
    objects = {"apple": APPLE, **{name: body(*order) for name, order in orders.items()}}
    for index, (category, model, expected) in enumerate(
        [
            ("half", "a", orders["twin"]),
            ("half_apple", "b", orders["old_half"]),
            ("other", "c", tuple(APPLE["non_kin"])),
        ]
    ):
        scene = scene_of(
            objects | {"cousin": objects["old_half"]},
            [info("old_half", "half_apple"), info("twin", "half", "a"), info("cousin", "half")],
        )
        (folder := tmp_path / str(index)).mkdir()
        raw = arriving(folder, {"half_apple_0": APPLE}, [info("half_apple_0", category, model)], scene)
        assert tuple(states_of(raw, "half_apple_0")) == expected


def test_another_model_of_an_articulated_category_may_have_other_joints(tmp_path):
    scene = scene_of({"box": body("Temperature", joints=1)})
    crate = body("Temperature", joints=3)
    raw = write_raw(
        tmp_path / "raw.hdf5",
        scene,
        [EMPTY, row_of({"crate": crate}), EMPTY],
        {"0": transition(add=[info("crate", "box", "other")])},
    )
    np.testing.assert_array_equal(folded(raw, [2])[0][0][-22:], row_of({"crate": still(crate)})[-22:])


def test_a_category_with_two_orders_is_ambiguous(tmp_path):
    sinks = {"a": body("ToggledOn", "Temperature"), "b": body("Temperature", "ToggledOn")}
    scene = scene_of(sinks, [info(name, "sink", name) for name in sinks])
    with pytest.raises(G1Error, match="row 2: the states of c are ambiguous"):
        folded(arriving(tmp_path, {"c": sinks["a"]}, [info("c", "sink", "c")], scene), [2])


def test_two_more_floats_than_the_whole_are_not_taken_for_a_joint(tmp_path):
    raw = arriving(tmp_path, {"half_cup_0": body("Temperature", "ToggledOn")}, [info("half_cup_0", "half_cup")])
    with pytest.raises(G1Error, match=r"half_cup_0 has 17 floats, which doesn't match .* \['Temperature'\]"):
        folded(raw, [2])


def test_an_object_without_relatives_needs_the_users_rules(tmp_path):
    raw = arriving(tmp_path, {"pie_0": body("Saturated", "Temperature", joints=2)}, [info("pie_0", "pie")])
    with pytest.raises(G1Error, match=r"raw\.hdf5, demo_0, row 2: the new object pie_0 has 22 floats.*--rules"):
        folded(raw, [2])
    with pytest.raises(G1Error, match="doesn't match the states from the rules file"):
        folded(raw, [2], rules=Rules({"pie": ["Saturated", "Temperature"]}))
    for key in ("pie", "pie_0"):
        rules = Rules({key: ["Saturated", "Temperature"]}, {key: 2})
        assert states_of(raw, "pie_0", rules=rules) == ["Saturated", "Temperature"]


def attached_to(parent, *more):
    state = body("AttachedTo", *more)
    state["non_kin"]["AttachedTo"]["attached_obj_uuid"] = uid(parent)
    return state


def test_a_uuid_inside_a_new_payload_doesnt_end_it(tmp_path):
    new = {"a": attached_to("table", "ToggledOn"), "b": attached_to("a", "ToggledOn"), "cup": CUP}
    scene = scene_of({"table": TABLE, "cup": CUP, "lamp": body("AttachedTo", "ToggledOn")})
    raw = arriving(tmp_path, new, [info("a", "lamp"), info("b", "lamp")], scene)
    assert states_of(raw, "b") == ["AttachedTo", "ToggledOn"]


def test_two_splits_are_an_error_until_the_user_names_the_states(tmp_path):
    raw = arriving(tmp_path, {"a": attached_to("b", "ToggledOn"), "b": CUP}, [info("a", "lamp"), info("b", "cup")])
    with pytest.raises(G1Error, match=r"row 2: the row is ambiguous: .* 2 ways.* a, b"):
        folded(raw, [2])
    assert states_of(raw, "b", rules=Rules({"lamp": ["AttachedTo", "ToggledOn"]})) == ["Temperature"]


def test_hundreds_of_new_objects_at_once_are_within_the_search_bound(tmp_path):
    new = {f"cup_{index}": CUP for index in range(300)}
    assert states_of(arriving(tmp_path, new, [info(name, "cup") for name in new]), "cup_299") == ["Temperature"]


def test_a_row_with_countless_splits_is_refused(tmp_path):
    new = {f"lamp_{index}": attached_to(f"lamp_{index + 1}", "ToggledOn") for index in range(60)}
    with pytest.raises(G1Error, match="passed its limit"):
        folded(arriving(tmp_path, new, [info(name, "lamp") for name in new]), [2])


@pytest.mark.parametrize("cut_again", [False, True])
@pytest.mark.parametrize("earlier_demo_was_saved", [False, True])
def test_what_the_last_reset_left_in_the_log_is_ignored(tmp_path, cut_again, earlier_demo_was_saved):
    raw, cut = tmp_path / "raw.hdf5", [WHOLE, WHOLE, EMPTY, row_of(HALVES), EMPTY, EMPTY]
    if earlier_demo_was_saved:
        write_raw(raw, PICNIC, cut, {"1": CUT})
    rows, log = (cut + [EMPTY] * 4, {"5": UNCUT, "1": CUT}) if cut_again else ([WHOLE] + [EMPTY] * 9, {"5": UNCUT})
    write_raw(raw, PICNIC, rows, log, demo=1)
    vectors, attrs = folded(raw, [6, 9], demo=1)
    fruit = HALVES if cut_again else {"apple": APPLE}
    np.testing.assert_array_equal(vectors, [row_of(RESTING | dict.fromkeys(fruit, still(APPLE)))] * 2)
    assert attrs["provenance"]["ignored_transitions"] == [5]


@pytest.mark.parametrize("evidence", ["the earlier demo", "the next row"])
def test_a_leftover_that_only_removes_is_found_by_the_earlier_demo_or_the_rows(tmp_path, evidence):
    raw, mug = tmp_path / "raw.hdf5", row_of({"mug": CUP})
    log = {"0": transition(add=[info("mug", "cup")])}
    if evidence == "the earlier demo":
        write_raw(raw, PICNIC, [EMPTY, EMPTY, mug, EMPTY], log)
    rows = [EMPTY, EMPTY, mug, EMPTY, EMPTY, mug if evidence == "the next row" else EMPTY, EMPTY]
    write_raw(raw, PICNIC, rows, log | {"3": transition(remove=["mug"])}, demo=1)
    (vector,), attrs = folded(raw, [6], demo=1)
    np.testing.assert_array_equal(vector, row_of(RESTING | {"apple": still(APPLE), "mug": still(CUP)}))
    assert attrs["provenance"]["ignored_transitions"] == [3]


def test_one_file_does_not_take_two_layouts_of_one_name(tmp_path):
    log = {"0": transition(add=[info("apple", "cup")], remove=["apple"])}
    raw = write_raw(tmp_path / "raw.hdf5", PICNIC, [WHOLE, EMPTY, row_of({"apple": CUP})], log)
    assert states_of(raw, "apple") == ["Temperature"]
    with pytest.raises(G1Error, match="apple was replaced by an object of the same name and another layout"):
        folded(raw, [0, 2])


def test_the_new_recorders_git_hash_says_that_rows_come_before_their_action(tmp_path):
    raw = write_raw(tmp_path / "raw.hdf5", PICNIC, [WHOLE, WHOLE, EMPTY, row_of(HALVES)], {"1": CUT}, actions=4)
    with h5py.File(raw, "a") as file:
        file["data"].attrs["omnigibson_git_hash"] = "bd049de"
    (vector,), attrs = folded(raw, [1])
    np.testing.assert_array_equal(vector, row_of(RESTING | {"apple": APPLE}))
    assert attrs["skills"][0]["next_action"] == 1


def test_a_scene_object_that_really_comes_back_is_not_taken_for_a_leftover(tmp_path):
    rows = [WHOLE, WHOLE, EMPTY, row_of(HALVES), EMPTY, EMPTY, WHOLE]
    raw = write_raw(tmp_path / "raw.hdf5", PICNIC, rows, {"1": CUT, "4": UNCUT})
    np.testing.assert_array_equal(folded(raw, [6])[0][0], row_of(RESTING | {"apple": APPLE}))
    with pytest.raises(G1Error, match="apple exists but has no recorded state yet"):
        folded(raw, [5])


def test_an_object_added_before_the_first_reset_exists_from_row_0(tmp_path):
    raw = write_raw(
        tmp_path / "raw.hdf5", PICNIC, [row_of({"mug": CUP}), EMPTY], {"0": transition(add=[info("mug", "cup")])}
    )
    np.testing.assert_array_equal(folded(raw, [1])[0][0], row_of(RESTING | {"apple": still(APPLE), "mug": still(CUP)}))


@pytest.mark.parametrize("log", [{"x": CUT}, {"1": []}, {"1": transition(add=[{}])}, {"1": transition(remove=[7])}])
def test_a_log_of_another_form_is_refused(tmp_path, log):
    with pytest.raises(G1Error, match=r"demo_0: transition . can't be read"):
        folded(write_raw(tmp_path / "raw.hdf5", PICNIC, [EMPTY], log), [0])


def test_a_system_of_the_task_may_have_started_before_the_log(tmp_path):
    scene = PICNIC | {"metadata": {"task": {"inst_to_name": {"water.n.06_1": "water", "cup.n.01_1": "cup"}}}}
    row = row_of(
        {"table": TABLE, "cup": CUP, "apple": APPLE}, {"water": particles("micro", 2, np.random.default_rng(0))}
    )
    np.testing.assert_array_equal(folded(write_raw(tmp_path / "raw.hdf5", scene, [row]), [0])[0][0], row)
