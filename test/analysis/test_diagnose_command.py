"""`g1-incident diagnose` on each kind of input: bundles, folders, bags, and a real Go2's recording."""

from pathlib import Path

import pytest

from g1_flight_recorder.analysis import diagnose, timeline
from g1_flight_recorder.analysis.causes import detectors
from g1_flight_recorder.bundle import open_bundle
from support.commands import cli, cli_json
from support.lab import Case, simulate, write_bag
from support.motor_bench import run_bench, slot
from support.real_go2 import go2_bundle, recording

pytestmark = pytest.mark.slow
KNEE = "left_knee_joint"


def weak_knee(_, spring, damper):
    torque = spring + damper
    torque[slot(KNEE)] *= 0.3
    return torque


def test_a_cause_gives_status_1_and_every_cause_is_accounted_for(tmp_path):
    found = cli("diagnose", run_bench(motor=weak_knee, fall_s=0.1).bundle(tmp_path), "--json", code=1).json
    (cause,) = found["causes"]
    assert (cause["cause"], cause["joint"], cause["time_s"], found["fell"]) == ("weak_motor", KNEE, None, True)
    assert sorted(["weak_motor", *found["ruled_out"], *found["not_checked"]]) == sorted(detectors())
    assert "--deploy" in found["why_not_checked"]["deployment_mismatch"]
    assert "weak_motor" in cli("ls", tmp_path).stdout


def test_the_times_are_named_and_the_last_lines_say_what_a_trial_needs(tmp_path):
    bundle = run_bench(motor=weak_knee, fall_s=0.1).bundle(tmp_path)
    found, said = diagnose(bundle), " ".join(cli("diagnose", bundle, code=1).stdout.split())
    assert found.fall_s < found.down_s
    assert f"The fall began at {found.fall_s:+.2f} s and the robot was down at {found.down_s:+.2f} s." in said
    assert "Next: Run diagnose again with --deploy" in said
    assert "Next:" not in cli("diagnose", run_bench(seed=1).bundle(tmp_path)).stdout


def test_try_policy_lists_several_bundles_and_repeats_the_command_for_the_fall(tmp_path):
    fall, healthy = run_bench(fall_s=0.1).bundle(tmp_path), run_bench(seed=1).bundle(tmp_path)
    lines = cli("try-policy", tmp_path, "--candidate", "my v2", "--without-fault", code=2).stderr.splitlines()
    assert {Path(line.split()[0]).name: line.split()[-1] for line in lines[1:3]} == {
        fall.name: "yes",
        healthy.name: "no",
    }
    assert lines[-1].endswith(f"{fall.name} --candidate 'my v2' --without-fault")


def test_a_damaged_bundle_in_a_folder_costs_only_itself(tmp_path):
    sound, damaged = (run_bench(seed=seed).bundle(tmp_path) for seed in (0, 1))
    (file,) = damaged.glob("*.mcap")
    file.chmod(0o644)
    file.write_bytes(file.read_bytes()[:2000])
    found = cli("diagnose", tmp_path, "--json", code=2).json
    assert [(Path(each["path"]), each["causes"]) for each in found["incidents"]] == [(sound, [])]
    assert damaged.name in found["problems"][0]


def test_a_bag_in_which_nothing_tripped_is_taken_whole_and_keeps_its_deployment(test_data, tmp_path):
    policies = test_data / "policies"
    bag = write_bag(
        simulate(Case("unitree_rl_mjlab", trigger_s=1.5, post_s=0, command_hz=50), policies), tmp_path / "b"
    )
    found = cli_json("diagnose", bag, "--deploy", policies / "unitree_rl_mjlab", "--out", tmp_path / "incidents")
    assert (found["causes"], found["not_checked"], found["fell"]) == ([], [], False)
    assert open_bundle(found["path"]).manifest.profile.deploy_sha256
    twice = cli_json("diagnose", bag, "--at", 0.8, "--at", 1.6, "--out", tmp_path / "at")
    assert [each["causes"] for each in twice["incidents"]] == [[], []]
    assert all({"push", "weak_motor"} <= set(each["ruled_out"]) for each in twice["incidents"])


@pytest.mark.parametrize("t0_s", [7.5, 9.0])
def test_a_real_go2_has_no_weak_motor_and_a_delay_of_about_4_ms(t0_s, test_data, tmp_path):
    found = diagnose(go2_bundle(tmp_path, recording(test_data / "go2/test_1"), t0_s))
    assert found.causes == () and "weak_motor" in found.ruled_out
    assert found.measurements["actuator_delay_s"] == pytest.approx(0.004, abs=0.001)
    for joint in found.measurements["joints"].values():
        assert (joint["kp_share"], joint["delay_s"]) == (pytest.approx(1, abs=0.08), pytest.approx(0.004, abs=0.002))


def test_a_torque_that_is_halved_in_a_real_go2s_recording_is_found(test_data, tmp_path):
    real = recording(test_data / "go2/test_1")
    states = real.states.copy()
    states[:, 2, 4] /= 2
    bundle = go2_bundle(tmp_path, real._replace(states=states), 7.5)
    (cause,) = diagnose(bundle).causes
    assert (cause.name, cause.joint, cause.size) == ("weak_motor", "FL_thigh_joint", pytest.approx(0.5, abs=0.05))
    assert not {"arms_range", "waist_range", "foot_gap"} & set(timeline(bundle).not_judged)


@pytest.mark.parametrize("t0_s", [25, 30])
def test_a_real_recording_in_bursts_and_with_the_wrong_gains_blames_no_joint(t0_s, test_data, tmp_path):
    found = diagnose(go2_bundle(tmp_path, recording(test_data / "go2/test_4", damped=False), t0_s))
    assert found.causes == () and "weak_motor" in found.not_checked
