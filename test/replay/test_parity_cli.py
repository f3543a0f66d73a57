"""`g1-incident parity`, and the gate in `verify`."""

import csv
import json
import subprocess
import sys

import pytest

from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.faults import FAULTS
from support.commands import g1_incident
from support.demos import demo_bundle, demo_run
from support.policies import with_changed_tensor, write_policy
from support.policy_runs import bundle_of, edited, ours, policy_bundle, rewritten, small_steps


@pytest.fixture
def model(tmp_path):
    return write_policy(tmp_path / "walk.onnx")


def gate(*args):
    result = g1_incident("verify", *args, "--json")
    return result.exit_code, *result.json["gates"]["offline_parity"].values()


@pytest.mark.parametrize("fault", [name for name in FAULTS if name != "none"])
def test_the_demos_policy_gives_its_recorded_actions(tmp_path_factory, fault):
    result = g1_incident("parity", demo_bundle(tmp_path_factory, fault), "--json")
    assert (result.exit_code, result.json["ok"], result.json["incidents"][0]["skipped_ticks"]) == (0, True, 0)
    assert result.json["ticks"] > 200
    assert result.json["max_abs_error"] < 1e-6


@pytest.mark.parametrize(
    ("tensor", "kind"), [("actor.net.0.weight", "checkpoint"), ("obs_normalizer._mean", "normalizer")]
)
def test_a_changed_demo_policy_fails_parity_and_the_gate(tmp_path_factory, tmp_path, tensor, kind):
    changed = with_changed_tensor(demo_run(tmp_path_factory).policy, tmp_path / "changed.onnx", tensor)
    result = g1_incident("parity", demo_bundle(tmp_path_factory), "--policy", changed, "--json")
    assert (result.exit_code, result.json["ok"]) == (1, False)
    assert [cause["kind"] for cause in result.json["incidents"][0]["causes"]] == [kind]
    assert gate(demo_bundle(tmp_path_factory), "--policy", changed)[:2] == (1, "fail")


def test_two_swapped_joints_in_the_demo_fail_the_gate_by_name(tmp_path_factory, tmp_path):
    order = [0, 1, 2, 9, 4, 5, 6, 7, 8, 3, *range(10, 29)]
    swapped = rewritten(
        demo_bundle(tmp_path_factory),
        tmp_path,
        lambda topic, step: {"composed_action": step.composed_action[order]} if topic == "/policy_step" else {},
    )
    code, status, detail = gate(swapped, "--policy", demo_run(tmp_path_factory).policy)
    assert (code, status) == (1, "fail")
    assert "joint_order" in detail
    assert "left_knee_joint has the action of right_knee_joint" in detail


def test_another_policy_is_shown_side_by_side(tmp_path_factory, tmp_path):
    other, table = assets.fetch(assets.OTHER_POLICY), tmp_path / "pairs.csv"
    result = g1_incident("parity", demo_bundle(tmp_path_factory), "--policy", other, "--out", table)
    assert result.exit_code == 1
    assert "RECORDED  THIS POLICY" in result.stdout
    rows = list(csv.DictReader(table.read_text().splitlines()))
    knee = [row for row in rows if (row["policy"], row["joint"]) == ("walk", "left_knee_joint")]
    furthest = max(knee, key=lambda row: abs(float(row["recorded"]) - float(row["computed"])))
    shown = next(line for line in result.stdout.splitlines() if line.startswith("  left_knee_joint")).split()
    assert (shown[1], float(shown[4])) == (furthest["tick"], pytest.approx(float(furthest["computed"]), rel=1e-5))


def test_names_stay_text_in_the_table_and_on_the_terminal(tmp_path, model):
    steps = edited(small_steps(), raw_action=lambda step: step["raw_action"] + 1)
    bundle = policy_bundle(tmp_path, model, steps, joint_order=["=1+1", "\x1b[2J", "knee"])
    result = g1_incident("parity", bundle, "--out", tmp_path / "pairs.csv")
    assert "\\x1b[2J" in result.stdout
    assert ",'=1+1," in (tmp_path / "pairs.csv").read_text()


def test_with_no_policy_parity_prints_the_hash_and_verify_says_why(tmp_path, model):
    bundle = policy_bundle(tmp_path, model, small_steps(), keep=False)
    result = g1_incident("parity", bundle)
    assert (result.exit_code, checkpoint_sha256(model) in result.stderr) == (2, True)
    code, status, detail = gate(bundle)
    assert (code, status, checkpoint_sha256(model) in detail) == (0, "not_checked", True)
    assert gate(bundle, "--policy", model)[:2] == (0, "pass")


def test_verify_needs_no_extra_and_names_the_one_that_parity_needs(tmp_path, model):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['onnx', 'onnxruntime', 'mujoco', 'torch', 'rclpy']))\n"
        "from g1_flight_recorder.cli import main; main()"
    )
    bundle = policy_bundle(tmp_path, model, small_steps())
    done = subprocess.run([sys.executable, "-c", script, "verify", bundle, "--json"], capture_output=True, check=True)
    found = json.loads(done.stdout)["gates"]["offline_parity"]
    assert (found["status"], "pip install '.[onnx]'" in found["detail"]) == ("not_checked", True)


def test_a_damaged_bundle_still_fails_by_file_name(tmp_path, model):
    bundle = policy_bundle(tmp_path, model, small_steps())
    (bundle / "incident.mcap").write_bytes((bundle / "incident.mcap").read_bytes()[:-500])
    result = g1_incident("verify", bundle, "--policy", model, "--json")
    assert (result.exit_code, result.json["gates"]["offline_parity"]["status"]) == (1, "not_checked")
    assert "incident.mcap" in result.json["gates"]["identity_integrity"]["detail"]
    assert g1_incident("parity", bundle).exit_code == 2


@pytest.fixture
def folder(tmp_path, model):
    """A bundle that passes, one with no policy, one that fails and one that has lost its manifest."""
    out = tmp_path / "incidents"
    policy_bundle(out, model, small_steps())
    bundle_of(out, {"/joint_command": ours("JointCommand", [{"tick": 1}, {"tick": 2}])}, 1_040_000_000)
    policy_bundle(out, model, edited(small_steps(), composed_action=lambda step: step["raw_action"]))
    (policy_bundle(out, model, small_steps()) / "manifest.json").unlink()
    return out


def test_a_folder_is_a_regression_suite(folder):
    result = g1_incident("parity", folder, "--workers", 1, "--json")
    assert (result.exit_code, result.json["ticks"]) == (1, 80)
    assert [each["status"] for each in result.json["incidents"]] == ["pass", "no_policy", "fail", "not_checked"]
    bundles = sorted(folder.glob("2*"))
    assert g1_incident("parity", bundles[0], bundles[3], "--workers", 1).exit_code == 2
    assert g1_incident("parity", *bundles[:2], "--workers", 1).exit_code == 0


def test_the_suite_runs_on_dask(folder, dask_scheduler):
    result = g1_incident("parity", folder, "--scheduler", dask_scheduler, "--json")
    assert [each["status"] for each in result.json["incidents"]] == ["pass", "no_policy", "fail", "not_checked"]


def test_an_empty_folder_is_no_pass(tmp_path):
    result = g1_incident("parity", tmp_path)
    assert (result.exit_code, "holds no bundle" in result.stderr) == (2, True)
