"""The 3.9.3 rules, each with its value spelt out."""

import json

import pytest
from click.testing import CliRunner

from g1_common.errors import G1Error
from g1_state_tools.cli import main
from g1_state_tools.omnigibson import FoldRequest, Rules, fold_demo, read_rules, read_skill_states
from support.omnigibson_demos import row_of, write_raw
from support.omnigibson_folds import CUP, PICNIC, annotation, folded
from support.omnigibson_scenes import body, in_generation, scene_of, uid


def convert(tmp_path, category, first, later=None, rate_hz=30, **request):
    """The state names and floats of one object that has the states `first` in the scene and `later` in a row."""
    rows = [row_of({category: body() | {"non_kin": later or first}})]
    raw = write_raw(tmp_path / "raw.hdf5", scene_of({category: body() | {"non_kin": first}}), rows, rate_hz=rate_hz)
    (vector,), attrs = folded(raw, [0], **request)
    return attrs["non_kin_layout"][category], vector[27:].tolist()


def toggle(counter):
    return {"ToggledOn": {"value": True, "hand_in_marker_steps": counter}}


def slicer(counter):
    return {"SlicerActive": {"value": False, "previously_touching": True, "delay_counter": counter}}


HOT = {"Temperature": {"temperature": 150.0}}
AABB = {"AABB": {"aabb": [1.0] * 6}}


@pytest.mark.parametrize(("rate_hz", "seconds"), [(30, 0.5), (None, 0.5), (60, 0.25)])
def test_counters_become_seconds_at_the_recordings_rate(tmp_path, rate_hz, seconds):
    floats = convert(tmp_path, "saw", toggle(0) | slicer(0), toggle(15) | slicer(15), rate_hz)[1]
    assert floats == [1, seconds, 0, 1, seconds]


@pytest.mark.parametrize("first", [toggle(0.0) | slicer(0.0), AABB | toggle(0.0) | slicer(0)])
def test_counters_in_seconds_are_not_divided_again(tmp_path, first):
    assert convert(tmp_path, "saw", first, first | toggle(2.0) | slicer(1.0))[1] == [1, 2, 0, 1, 1]


@pytest.mark.parametrize(
    ("others", "expected", "converted"),
    [(toggle(0.0), 0.5, ["SlicerActive", "ToggledOn"]), (toggle(0.1), 15, []), (AABB | toggle(0.0), 15, [])],
)
def test_counters_of_both_json_types_go_by_a_fraction_or_else_the_generation(tmp_path, others, expected, converted):
    scene = scene_of({"fan": body() | {"non_kin": others}, "lamp": body() | {"non_kin": toggle(0)}})
    raw = write_raw(tmp_path / "raw.hdf5", scene, [row_of({"lamp": body() | {"non_kin": toggle(15)}})])
    (vector,), attrs = folded(raw, [0])
    assert (vector[-1], attrs["provenance"]["counters_converted"]) == (expected, converted)


def test_a_fraction_in_a_row_is_not_a_number_of_steps(tmp_path):
    assert convert(tmp_path, "lamp", toggle(0), toggle(0.125))[1] == [1, 0.125]


def test_a_39_build_that_still_counts_steps_is_converted(tmp_path):
    assert convert(tmp_path, "lamp", AABB | toggle(0), AABB | toggle(15)) == (["ToggledOn"], [1, 0.5])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("category", "states", "rules", "expected"),
    [
        ("charcoal_grill", HOT | toggle(0), Rules(), (["ToggledOn"], [1, 0])),
        ("smoker", HOT, Rules(), (["Temperature"], [150])),
        ("smoker", HOT, Rules(grill_categories=["smoker"]), ([], [])),
        ("toaster", toggle(0), Rules(), (["ToggledOn", "Temperature"], [1, 0, 23])),
        ("toaster", HOT, Rules(), (["Temperature"], [150])),
        ("waffle_maker", {}, Rules(toaster_categories=["waffle_maker"]), (["Temperature"], [23])),
        ("rag", {"ModifiedParticles": {"n_systems": 1, "dust": 0}}, Rules(), (["ModifiedParticles"], [0])),
        (
            "rag",
            {"ModifiedParticles": {"n_systems": 2, "dust": 0, "mud": 4}},
            Rules(),
            (["ModifiedParticles"], [1, uid("mud"), 4]),
        ),
        (
            "oven",
            AABB | {"Open": {"open": 1}, **HOT, "OnFire": {"on_fire": 1}, "HeatSourceOrSink": {"x": 1}},
            Rules(),
            (["Temperature"], [150]),
        ),
    ],
)
def test_states_are_dropped_and_added(tmp_path, category, states, rules, expected):
    assert convert(tmp_path, category, states, rules=rules) == expected


def test_the_recorded_layout_converts_nothing(tmp_path):
    assert convert(tmp_path, "charcoal_grill", HOT | toggle(15), layout="recorded") == (
        ["Temperature", "ToggledOn"],
        [150, 1, 15],
    )


def test_the_oldest_generation_says_how_it_can_be_folded(tmp_path):
    raw = write_raw(tmp_path / "raw.hdf5", in_generation(scene_of({"cup": body()}), "old"), [row_of({})[7:]])
    with pytest.raises(G1Error, match=r"oldest generation.*--layout recorded"):
        folded(raw, [0])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rules.yaml", "\ufeff# Pies\r\nstates:\r\n  pie: [Temperature]\r\njoints:\r\ngrill_categories: [smoker]\r\n"),
        ("rules.json", '{\n\t"states": {"pie": ["Temperature"]},\n\t"grill_categories": ["smoker"]\n}'),
    ],
)
def test_a_rules_file_is_yaml_or_json(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_rules(tmp_path / name) == Rules({"pie": ["Temperature"]}, grill_categories=["smoker"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("grills: [a]", "grills is not a known key"),
        ("grill_categories: smoker", "must be a list"),
        ("states: {pie: [Temp]}", "unknown state Temp"),
        ("states: {pie: [Open, Open]}", "a state twice"),
        ("states: {pie: [], pie: [Open]}", "the key 'pie' 2 times"),
        ("joints: {pie: 1}", "needs states.pie"),
        ("{states: {pie: []}, joints: {pie: -1}}", "not a whole number"),
        ("{grill_categories: [a], toaster_categories: [a]}", "in both"),
        ("[1]", "should map"),
        ("states: [", "line 1"),
    ],
)
def test_a_mistake_in_a_rules_file_is_named(tmp_path, text, cause):
    (tmp_path / "rules.yaml").write_text(text)
    with pytest.raises(G1Error, match=rf"(?s)rules\.yaml: .*{cause}"):
        read_rules(tmp_path / "rules.yaml")


def test_every_path_may_be_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_raw(tmp_path / "raw.hdf5", PICNIC, [row_of({"cup": CUP})] * 5)
    annotation(tmp_path / "skills.json", [1, 4])
    (tmp_path / "rules.yaml").write_text("toaster_categories: [table]")
    result = fold_demo("raw.hdf5", "out.h5", FoldRequest(annotation="skills.json", rules=read_rules("rules.yaml")))
    assert (result.path.name, result.frames) == ("out.h5", [1])
    assert read_skill_states("out.h5").non_kin_layout["cup"] == ["Temperature"]


def state_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.slow
def test_a_fold_says_which_rules_changed_which_objects(tmp_path):
    states = {"charcoal_grill": HOT, "toaster": HOT | toggle(0), "saw": toggle(0), "crate": AABB}
    objects = {name: body() | {"non_kin": non_kin} for name, non_kin in states.items()}
    rows = [row_of(objects | {"saw": body() | {"non_kin": toggle(15)}})]
    (tmp_path / "raw").mkdir()
    raw = write_raw(tmp_path / "raw/a.hdf5", scene_of(objects), rows)
    changed = {"derived_states": ["crate"], "counters": ["saw"], "grills": ["charcoal_grill"]}
    result = state_cli("fold", raw, "--frames", "0", "--out", tmp_path / "a.hdf5", "--json")
    assert json.loads(result.stdout)["converted"] == changed
    assert read_skill_states(tmp_path / "a.hdf5").provenance["converted"] == changed
    assert "drops a grill's Temperature: charcoal_grill." in result.stderr and "toaster" not in result.stderr
    assert not fold_demo(raw, tmp_path / "b.hdf5", FoldRequest([0], layout="recorded")).converted
    batch = state_cli("batch", raw.parent, "--frames", "0", "--out", tmp_path / "all", "--workers", "1")
    assert "drops a grill's Temperature: 1 of the files." in batch.stdout
