"""Folders, zips and bags where a bundle is wanted, and what is kept beside a bundle."""

import shutil
import zipfile

import pytest

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.bundle.known import Known, remember
from g1_flight_recorder.policy.deployments.kept import keep_with_profile
from support.bags import fall, write_mcap
from support.bundles import bundle_of, scripted, wire_messages, wire_profile
from support.commands import cli, cli_json


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    root = tmp_path_factory.mktemp("two")
    scripted(root / "monday"), scripted(root / "tuesday/late", reason={"reason": "stop"})
    return root


@pytest.fixture
def lab(two, tmp_path):
    root = shutil.copytree(two, tmp_path / "lab")
    return root, next(root.glob("monday/2*")), next(root.glob("tuesday/late/2*"))


def zipped(folder, to):
    return to.with_name(shutil.make_archive(to.with_suffix(""), "zip", folder).rpartition("/")[2])


def row_of(bundle, root):
    return next(row for row in cli_json("ls", root) if row["path"] == str(bundle))


def test_ls_shows_the_policy_and_the_last_diagnosis_until_a_label_overrules_it(lab):
    root, first, _ = lab
    before = {file.name: file.read_bytes() for file in first.iterdir()}
    assert [row_of(first, root)[key] for key in ("policy", "cause", "fell")] == ["walk", None, False]
    remember(first, Known(cause="weak_motor", joint="left_knee_joint"))
    assert "weak_motor at left_knee_joint" in cli("ls", root).stdout
    cli("label", first, "--cause", "Loose cable", "--fell", "--note", "\x1b[2J")
    row = row_of(first, root)
    assert [row[key] for key in ("cause", "joint", "fell", "labelled")] == ["Loose cable", None, True, True]
    assert "\x1b" not in cli("ls", root).stdout + cli("label", first).stdout
    cli("label", first, "--remove")
    assert row_of(first, root)["cause"] == "weak_motor"
    assert {file.name: file.read_bytes() for file in first.iterdir()} == before


def test_ls_finds_a_bundle_of_the_wire_alone_by_the_policy_that_it_shows(tmp_path):
    bundle = bundle_of(tmp_path, wire_profile(), wire_messages(0.2), clock="boot")
    remember(bundle, Known(policy="walk_b"))
    assert [len(cli_json("ls", tmp_path, "--checkpoint", name)) for name in ("walk_a", "walk_b")] == [0, 1]


def test_a_label_takes_names_as_people_type_them_and_refuses_a_slip(lab):
    _, first, _ = lab
    label = cli_json("label", first, "--cause", " Weak motor", "--joint", "left knee")
    assert (label["cause"], label["joint"]) == ("weak_motor", "left_knee_joint")
    assert "Did you mean weak_motor" in cli("label", first, "--cause", "weak_moter", code=2).stderr
    assert "Did you mean left_knee_joint" in cli("label", first, "--joint", "left_kne_joint", code=2).stderr
    assert cli_json("label", first) == label


def test_the_nearest_folder_names_the_robot_and_a_damaged_label_is_said(lab):
    root, first, second = lab
    assert "for the 2 bundles in it" in cli("label", root, "--robot", "ada").stdout
    cli("label", root / "tuesday", "--robot", "bob")
    assert (row_of(first, root)["robot"], row_of(second, root)["robot"]) == ("ada", "bob")
    (first.parent / ".labels").mkdir()
    (first.parent / ".labels" / f"{first.name}.json").write_text('{"cuase": 1}')
    assert "is not valid" in cli("ls", root).stderr


def test_a_zip_opens_as_it_is_and_its_label_lies_beside_it(lab, tmp_path):
    root, first, _ = lab
    one, both = zipped(first.parent, tmp_path / "one.zip"), zipped(root, tmp_path / "both.zip")
    assert open_bundle(one).manifest == open_bundle(first).manifest
    assert cli_json("verify", one)["incident_id"] == first.name
    assert len(cli_json("verify", both)["bundles"]) == 2
    assert "holds 2 bundles" in cli("label", both, code=2).stderr
    cli("label", one, "--cause", "push")
    assert (tmp_path / ".labels" / f"{first.name}.json").exists()
    assert [row["cause"] for row in cli_json("ls", one)] == ["push"]


@pytest.mark.parametrize(
    ("name", "size", "said"),
    [("../a/incident.mcap", 1, "lies outside"), ("notes.txt", 1, "holds no bundle"), ("a", 2 << 20, "would unpack")],
)
def test_a_zip_that_is_not_one_of_bundles_is_refused(name, size, said, tmp_path, monkeypatch):
    monkeypatch.setattr("g1_flight_recorder.bundle.archive.ALWAYS_ALLOWED_BYTES", 1 << 20)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, bytes(size))
    assert said in cli("verify", tmp_path / "a.zip", code=2).stderr


def test_half_a_zip_is_named(lab, tmp_path):
    whole = zipped(lab[0], tmp_path / "a.zip")
    whole.write_bytes(whole.read_bytes()[:5000])
    assert "a.zip can't be unpacked" in cli("verify", whole, code=2).stderr


def test_export_takes_a_folder_and_goes_on_past_a_damaged_bundle(lab, tmp_path):
    root, first, second = lab
    (first / "incident.mcap").write_bytes(b"lost")
    result = cli("export", root, "--format", "csv", "--out", tmp_path / "tables", "--json", code=2).json
    assert [path.name for path in (tmp_path / "tables").rglob("*.csv")] == [f"{second.name}.csv"]
    assert [str(first) in problem for problem in result["problems"]] == [True]


@pytest.mark.parametrize(
    "command", ["verify", "timeline", "export", "ls", "pin", "label", "view", "parity", "try-policy"]
)
@pytest.mark.parametrize("given", ["run", "run/run_0.mcap"])
def test_a_bag_in_place_of_a_bundle_names_the_command_that_takes_it(command, given, tmp_path):
    write_mcap(tmp_path / "run/run_0.mcap", fall(to_s=0.1))
    assert f"`g1-incident cut {tmp_path / given}`" in cli(command, tmp_path / given, code=2).stderr


def test_a_folder_of_bags_and_bundles_given_to_cut_name_the_command_too(lab, tmp_path):
    (tmp_path / "bags").mkdir()
    write_mcap(tmp_path / "bags/run/run_0.mcap", fall(to_s=0.1))
    assert "`g1-incident cut" in cli("verify", tmp_path / "bags", code=2).stderr
    assert "`g1-incident cut" in cli("ls", tmp_path / "bags").stderr
    assert "`g1-incident summary" in cli("cut", lab[1].parent, code=2).stderr
    assert "`g1-incident diagnose`" in cli("cut", zipped(lab[0], tmp_path / "a.zip"), code=2).stderr


@pytest.mark.slow
def test_a_folder_is_packed_with_its_policy_into_one_zip_that_opens_as_it_is(test_data, tmp_path):
    for day in ("monday", "tuesday"):
        profile = keep_with_profile(wire_profile(), tmp_path / "lab" / day, test_data / "policies/unitree_rl_mjlab")
        bundle_of(tmp_path / "lab" / day, profile, wire_messages(0.1))
    cli("export", tmp_path / "lab", "--with-policy", "--out", tmp_path / "all.zip")
    assert [row["policy"] for row in cli_json("ls", tmp_path / "all.zip")] == ["unitree_rl_mjlab"] * 2
