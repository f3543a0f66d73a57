"""`summary` and `ranges`, from the bags of a simulated lab."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from g1_flight_recorder.analysis.report import write_report
from g1_flight_recorder.analysis.summary.collect import collect
from g1_flight_recorder.analysis.summary.examine import examine
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.convert.cut import cut_bag
from support.bundles import scripted
from support.commands import cli, cli_json
from support.lab import Case, Fault, simulate, write_bundle
from support.lab.cases import JOINTS
from support.lab.plant import FIELDS
from support.lab_days import bag_of_day

pytestmark = pytest.mark.slow
PUSH = Fault("push", 1.5, 600, form="torso_link", duration_s=0.25, angle_rad=1)


@pytest.fixture(scope="module")
def lab(test_data, tmp_path_factory):
    """A fall of one policy, cut twice, and a good walk of another."""
    root, policies = tmp_path_factory.mktemp("lab"), test_data / "policies"
    bag = bag_of_day(tmp_path_factory.mktemp("bags"), policies, 0, faults=(PUSH,))
    (fall,) = cut_bag(bag, root / "in/monday").bundles
    cut_bag(bag, root / "in/again", pre_s=1.0)
    cut_bag(bag_of_day(bag.parent, policies, 1, policy="unitree_rl_mjlab", seconds=2), root / "in/tuesday/late")
    deploys = [policies / "unitree_rl_mjlab", policies / "unitree_rl_lab"]
    options = ["--deploy", deploys[0], "--deploy", deploys[1], "--workers", 1]
    first = cli_json("summary", root / "in", *options, "--out", root / "week.html")
    return SimpleNamespace(root=root, fall=fall.path, deploys=deploys, options=options, first=first)


def test_each_policy_is_recognised_and_has_its_falls_and_minutes(lab):
    walker, faller = lab.first["policies"]
    assert lab.first["causes"] == [{"cause": "push", "joint": None, "count": 1, "falls": 1, "occasions": 1}]
    assert [(each["name"], each["incidents"], each["falls"], each["counted_falls"]) for each in (walker, faller)] == [
        ("unitree_rl_mjlab", 0, 0, 0),
        ("unitree_rl_lab", 1, 1, 1),
    ]
    assert 60 * walker["minutes"] == pytest.approx(2.6, abs=0.21)
    assert 0 < 60 * faller["minutes"] - PUSH.start_s < 0.5  # It is damped within half a second of the push.
    (incident,) = lab.first["incidents"]
    assert (lab.first["problems"], Path(incident["report"]).parent) == ([], lab.root / "week-reports")
    assert "pushed" in Path(incident["report"]).read_text()
    assert [(row["cause"], row["policy"]) for row in cli_json("ls", lab.fall)] == [("push", "unitree_rl_lab")]


def test_only_the_bundles_that_count_get_a_report_and_json_alone_writes_no_page(lab, tmp_path, monkeypatch):
    assert list(map(str, (lab.root / "week-reports").iterdir())) == [lab.first["incidents"][0]["report"]]
    assert not list(lab.root.glob("in/monday/.control/*/manifest.json"))
    monkeypatch.chdir(tmp_path)
    assert (cli_json("summary", lab.root / "in", *lab.options)["path"], list(tmp_path.iterdir())) == (None, [])


def test_a_sample_that_a_later_bundle_overlaps_is_not_counted_and_still_tells_the_policy(lab, tmp_path):
    copy = shutil.copytree(lab.root / "in/tuesday/late", tmp_path / "in")
    (sample,) = copy.glob(".control/*/manifest.json")
    cut_bag(open_bundle(sample).manifest.origin.source, copy, at=[1.0], pre_s=0.3, post_s=0.1)
    result = cli_json("summary", copy, *lab.options)
    assert (result["bundles"], result["policies"][0]["inferred_minutes"]) == (1, 0)
    assert result["policies"][0]["minutes"] == lab.first["policies"][0]["minutes"]


def test_a_report_does_not_repeat_the_parity_of_its_diagnosis(lab, tmp_path, monkeypatch):
    bundle = open_bundle(lab.fall)
    _, diagnosis, deploy = examine(bundle, collect([lab.fall], lab.deploys).given)
    monkeypatch.setattr("g1_flight_recorder.replay.parity.wire.check._check", lambda *_, **__: pytest.fail("again"))
    assert "pushed" in write_report(bundle, tmp_path / "a.html", deploy=deploy, diagnosis=diagnosis).read_text()


def test_a_second_summary_examines_nothing_wherever_the_bundles_and_the_page_are(lab, tmp_path):
    again = collect([lab.root / "in"], lab.deploys, reports=tmp_path / "reports")
    assert (again.examined, [each.report.is_file() for each in again.entries if each.is_incident]) == (0, [True])
    (tmp_path / "mail").mkdir()
    shutil.make_archive(tmp_path / "mail/fall", "zip", lab.fall.parent)
    moved = collect([tmp_path / "mail"], lab.deploys[::-1])
    assert (moved.examined, [each.cause for each in moved.entries]) == (0, ["push"])


def test_damage_after_the_first_summary_is_listed_and_a_label_comes_first(lab, tmp_path):
    copy = shutil.copytree(lab.root / "in", tmp_path / "in")
    arguments = ("summary", copy, *lab.options, "--no-reports", "--out", tmp_path / "week.html")
    assert cli_json(*arguments)["problems"] == []
    (file,) = copy.glob("again/*/incident.mcap")
    file.write_bytes(file.read_bytes()[::-1])
    cli("label", copy / "monday" / lab.fall.name, "--cause", "tether")
    result = cli_json(*arguments)
    assert [each["path"] for each in result["problems"]] == [str(file.parent)]
    assert [(each["cause"], each["count"]) for each in result["causes"]] == [("tether", 1)]
    assert "differs from its hash" in " ".join(cli(*arguments).stdout.split())


def test_only_an_earlier_summary_is_replaced(lab, tmp_path):
    (mine := tmp_path / "mine.html").write_text("mine")
    assert "--overwrite" in cli("summary", lab.root / "in", "--out", mine, code=2).stderr
    assert "inside the bundle" in cli("summary", lab.root / "in", "--out", lab.fall / "a.html", code=2).stderr


def test_ranges_show_the_labs_delay_gains_and_push(lab, tmp_path):
    (trained := tmp_path / "r.json").write_text('{"push_m_s": [0, 0.5], "kp_share": [0.8, 1.2]}')
    found = cli_json("ranges", lab.root / "in", *lab.options, "--training", trained)["ranges"]
    assert found["actuator_delay_s"]["seen"] == pytest.approx([0.005, 0.005], abs=0.0021)
    assert found["kd_share"]["seen"] == pytest.approx([0.5, 1.6], abs=0.2)
    assert found["added_mass_kg"]["seen"] == pytest.approx([0, 0], abs=3)
    assert found["push_m_s"]["seen"][1] == pytest.approx(600 * 0.25 / 34, rel=0.3)
    assert [found[key]["covered"] for key in ("push_m_s", "kp_share", "kd_share")] == [False, True, None]


def test_friction_and_torque_that_is_reported_but_not_given_are_measured_at_their_joints(test_data, tmp_path):
    faults = Fault("joint_friction", 0, 2.5, "right_hip_pitch_joint"), Fault("weak_motor", 0, 0.75, JOINTS[3], "share")
    run = simulate(Case(faults=faults, trigger_s=2.5, post_s=0.1, command_hz=500), test_data / "policies")
    for state in run.states:
        state[1][FIELDS["tau"].start + 3] /= 0.75
    found = examine(open_bundle(write_bundle(run, tmp_path)), []).findings.by_joint
    assert found["friction_nm"].pop("right_hip_pitch_joint") == pytest.approx(2.5, abs=0.6)
    assert found["output_share"].pop(JOINTS[3]) == pytest.approx(0.75, abs=0.1)
    assert (max(found["friction_nm"].values()) < 1.6, min(found["output_share"].values()) > 0.85) == (True, True)
    assert found["delay_s"][JOINTS[3]] == pytest.approx(0.005, abs=0.002)


def test_a_policy_that_ran_with_a_mistake_is_recognised_and_another_policy_is_no_fault(lab, test_data, tmp_path):
    mistake = Fault("deployment_mismatch", 0, 0.8, form="gains")
    run = simulate(Case(faults=(mistake,), trigger_s=1.2, post_s=0.1, command_hz=500), test_data / "policies")
    bundle, (other, own) = open_bundle(write_bundle(run, tmp_path)), collect([lab.fall], lab.deploys).given
    found = examine(bundle, [other, own]).findings
    assert (found.policy.name, found.cause) == ("unitree_rl_lab", "deployment_mismatch")
    found = examine(bundle, [other]).findings
    assert (found.policy, found.other_policy, "deployment_mismatch" in found.not_checked) == (None, True, True)


def test_dask_does_the_work_and_a_bundle_that_cannot_be_read_stops_nothing(dask_scheduler, tmp_path):
    good, bad = scripted(tmp_path / "a"), scripted(tmp_path / "b")
    (bad / "manifest.json").write_text("{")
    result = cli_json("summary", tmp_path, "--scheduler", dask_scheduler, "--no-reports", "--out", tmp_path / "a.html")
    assert [[each["path"] for each in result[key]] for key in ("incidents", "problems")] == [[str(good)], [str(bad)]]
