"""Simulator replay of the demo's bundles."""

import shutil
from pathlib import Path

import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.replay import verify_with_parity
from g1_flight_recorder.replay.physics import replay
from g1_flight_recorder.replay.physics.signature import GuardTrip, Signature
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.disturbances import OutsideForce
from g1_flight_recorder.sim.faults import FAULTS, Fault
from support.commands import g1_incident
from support.demos import demo_bundle
from support.policies import write_nan_when_walking, write_policy
from support.policy_runs import rewritten


def guards(signature):
    return [trip.guard for trip in signature.trips]


def test_both_loops_reproduce_a_fall_from_the_earliest_keyframe(tmp_path_factory, tmp_path):
    alone = shutil.copytree(demo_bundle(tmp_path_factory), tmp_path / "bundle")
    result = g1_incident("replay", alone, "--json")
    found = result.json
    assert (result.exit_code, found["ok"], found["signature_matches"]) == (0, True, True)
    assert found["max_abs_error"] <= 1e-6
    assert found["start_s"] < -2.85 < 1.95 < found["end_s"]
    assert [(loop["name"], loop["signature"]) for loop in found["loops"]] == [
        ("open", found["recorded"]),
        ("closed", found["recorded"]),
    ]
    assert found["recorded"]["trips"][0] == {"guard": open_bundle(alone).manifest.trigger.first_reason, "time_s": 0}
    assert found["recorded"]["fell_at_s"] is not None


@pytest.mark.parametrize("fault", sorted(FAULTS.keys() - {"none", "push"}))
def test_every_other_fault_is_reproduced_from_between_two_keyframes(tmp_path_factory, fault):
    bundle = open_bundle(demo_bundle(tmp_path_factory, fault))
    result = replay(bundle, from_s=4.46 - bundle.signals.t0_ns / 1e9, until_s=0.3)
    assert [(loop.ok, loop.max_abs_error <= 1e-6) for loop in result.loops] == [(True, True)] * 2
    assert guards(result.recorded)[0] == bundle.manifest.trigger.first_reason


@pytest.mark.parametrize("fault", ["push", "weak-knee"])
def test_leaving_out_the_fault_fails_the_open_loop(tmp_path_factory, fault):
    bundle = open_bundle(demo_bundle(tmp_path_factory, fault))
    onset_s = FAULTS[fault].start_s - bundle.signals.t0_ns / 1e9
    opened, closed = replay(bundle, from_s=onset_s - 0.1, until_s=0.1, without=["fault"]).loops
    assert (opened.ok, opened.diverges_at_s) == (False, pytest.approx(onset_s + 0.002))
    assert closed.signature == Signature([], None)


def test_leaving_out_the_previous_action_fails_the_closed_loop_alone(tmp_path_factory):
    result = g1_incident(
        "replay",
        demo_bundle(tmp_path_factory),
        *["--from", "-0.5", "--until", "0"],
        "--without",
        "previous-action",
        "--json",
    )
    assert (result.exit_code, [loop["ok"] for loop in result.json["loops"]]) == (1, [True, False])
    assert result.json["max_abs_error"] > 0.1


def test_a_replay_can_start_while_the_imu_is_out(tmp_path_factory):
    result = replay(demo_bundle(tmp_path_factory, "sensor-dropout"), from_s=0.1, until_s=0.3)
    assert (result.ok, result.max_abs_error <= 1e-6, guards(result.recorded)) == (True, True, [])


def test_the_closed_loop_takes_the_records_that_a_tick_names(tmp_path_factory, tmp_path):
    def one_tick_older(topic, step):
        if topic != "/policy_step" or step.tick != 230:
            return {}
        return {"inputs": [vars(record) | {"capture_ns": record.capture_ns - 20_000_000} for record in step.inputs]}

    bundle = open_bundle(rewritten(demo_bundle(tmp_path_factory), tmp_path, one_tick_older))
    opened, closed = replay(bundle, from_s=-0.3, until_s=0).loops
    assert (opened.ok, closed.diverges_at_s) == (True, pytest.approx(4.602 - bundle.signals.t0_ns / 1e9))


def test_another_mujoco_version_is_held_to_the_signature_alone(tmp_path_factory, tmp_path):
    def older(topic, keyframe):
        return {"simulator_version": "3.1.0", "state": keyframe.state.astype("f4")} if topic == "/keyframe" else {}

    result = replay(rewritten(demo_bundle(tmp_path_factory), tmp_path, older), from_s=-0.3, until_s=0.4)
    assert (result.ok, result.max_abs_error, len(result.loops)) == (True, None, 2)
    assert "MuJoCo 3.1.0" in result.assumptions[0]


def test_a_guard_that_does_not_trip_again_fails_a_replay_with_the_right_trajectory(tmp_path_factory, tmp_path):
    def renamed(topic, event):
        return {"guard": "human_stop"} if topic == "/guard_event" and event.guard == "base_height" else {}

    result = replay(rewritten(demo_bundle(tmp_path_factory), tmp_path, renamed), from_s=-0.1, until_s=0.3)
    assert (result.ok, result.signature_matches, result.max_abs_error <= 1e-6) == (False, False, True)


def test_a_signature_is_its_order_its_fall_and_roughly_its_times():
    one = Signature([GuardTrip("base_tilt", 0.0), GuardTrip("base_height", 0.2)], 0.0)
    assert one.matches(Signature([GuardTrip("base_tilt", 0.1), GuardTrip("base_height", 0.4)], 0.1))
    assert not one.matches(Signature(one.trips[::-1], 0.0))
    assert not one.matches(Signature(one.trips, None))
    assert not one.matches(Signature([GuardTrip("base_tilt", -1.8), GuardTrip("base_height", -1.6)], -1.8))


def test_another_policy_closes_the_loop_and_is_saved_as_a_whole_bundle(tmp_path_factory, tmp_path):
    bundle, other = demo_bundle(tmp_path_factory), assets.fetch(assets.OTHER_POLICY)
    result = g1_incident("replay", bundle, "--policy", other, "--from", -0.4, "--until", 0.4, "--out", tmp_path)
    assert (result.exit_code, "open loop" in result.stdout) == (1, False)
    assert "With the policy ppo_g1_29dof the robot still falls." in result.stdout
    (saved,) = map(open_bundle, tmp_path.glob("2*"))
    assert (saved.manifest.origin.kind, saved.manifest.origin.source) == ("replay", bundle.name)
    assert saved.manifest.identity.candidate.checkpoint_sha256 == assets.OTHER_POLICY.sha256
    assert {gate.status for gate in verify_with_parity(saved).gates.values()} == {"pass"}
    assert [loop.ok for loop in replay(saved).loops] == [True, True]


def test_another_deployment_takes_over_with_its_own_layout_and_gains(tmp_path_factory, tmp_path, test_data):
    folder = test_data / "policies/unitree_rl_lab"
    result = replay(demo_bundle(tmp_path_factory), deploy=folder, from_s=-2.5, until_s=-1.7, out=tmp_path)
    assert (result.other_policy, result.deployment, result.loops[0].signature) == (
        True,
        folder.name,
        Signature([], None),
    )
    assert open_bundle(result.saved).signals["commanded_kp"].values[-1, :4].tolist() == [100, 100, 100, 150]
    assert [loop.ok for loop in replay(result.saved, from_s=-0.35).loops] == [True, True]


def test_a_bundle_of_the_release_is_reproduced():
    result = replay(Path(__file__).parents[1] / "stored/9096c4f/demo_fall")
    assert [loop.signature_matches for loop in result.loops] == [True, True]
    assert result.ok


def test_only_another_policy_runs_past_the_recording(tmp_path_factory):
    bundle = open_bundle(demo_bundle(tmp_path_factory, "link-loss"))
    result = replay(bundle, policy=assets.fetch(assets.OTHER_POLICY), from_s=1.9, until_s=2.3)
    assert (result.end_s, result.loops[0].signature.fell_at_s) == (pytest.approx(2.3), None)
    for ends, message in (({"until_s": 2.3}, "ends at"), ({"from_s": 1, "until_s": 0}, "would last -1 s")):
        with pytest.raises(G1Error, match=message):
            replay(bundle, **ends)


def test_physics_that_blow_up_end_the_replay(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warning to a file here.
    violent = {
        "fault_state": Fault.of([OutsideForce(size=1, torque_nm=(1e6,) * 3, link="left_wrist_yaw_link")]).to_json()
    }
    bundle = rewritten(
        demo_bundle(tmp_path_factory), tmp_path, lambda topic, _: violent if topic == "/keyframe" else {}
    )
    with pytest.raises(G1Error, match="became unstable"):
        replay(bundle, from_s=-0.5)


def test_a_policy_that_does_not_fit_the_g1_is_refused(tmp_path_factory, tmp_path):
    result = g1_incident("replay", demo_bundle(tmp_path_factory), "--policy", write_policy(tmp_path / "small.onnx"))
    assert (result.exit_code, "100" in result.stderr) == (2, True)


def test_a_policy_that_the_arbiter_takes_out_is_not_shown_as_the_one_that_stayed_up(tmp_path_factory, tmp_path):
    broken = write_nan_when_walking(tmp_path / "broken.onnx")
    result = replay(demo_bundle(tmp_path_factory, "push"), policy=broken, from_s=-2, until_s=-1.8)
    assert any("At -2.0" in remark and "the arbiter stopped this policy" in remark for remark in result.remarks)


def test_another_policy_is_told_that_the_recorded_normaliser_is_left_out(tmp_path_factory, tmp_path):
    def with_normalizer(topic, message):
        if topic != "/run_identity":
            return {}
        return {"candidate": vars(message.candidate) | {"normalizer_path": "n.json", "normalizer_sha256": "0" * 64}}

    source, other = demo_bundle(tmp_path_factory, "push"), assets.fetch(assets.OTHER_POLICY)
    for bundle, told in ((source, False), (rewritten(source, tmp_path, with_normalizer), True)):
        remarks = replay(bundle, policy=other, from_s=-2, until_s=-1.8).remarks
        assert any("--normalizer" in remark for remark in remarks) == told
