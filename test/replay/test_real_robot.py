"""Replay of a bundle that has a real G1's messages, and so no keyframes."""

import pytest

from g1_flight_recorder.replay import verify_with_parity
from g1_flight_recorder.replay.physics import replay
from g1_flight_recorder.sim import assets
from support.commands import g1_incident
from support.policies import write_policy
from support.policy_runs import policy_bundle, small_steps
from support.real_g1 import real_bundle

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tapped(tmp_path_factory):
    return real_bundle(tmp_path_factory.mktemp("real"), tap=True)


def test_a_fall_under_way_is_reproduced_by_its_signature(tapped, tmp_path):
    result = replay(tapped, from_s=-0.04, until_s=0.3, out=tmp_path)
    assert (result.ok, result.estimated, result.max_abs_error) == (True, True, None)
    assert [[trip.guard for trip in loop.signature.trips] for loop in result.loops] == [["base_tilt"]] * 2
    assert [loop.signature.trips[0].time_s for loop in result.loops] == pytest.approx([0, 0], abs=0.05)
    assert "motion can't trip them: human_stop" in result.remarks[0]
    assert verify_with_parity(result.saved).ok


def test_a_push_that_was_not_recorded_is_not_reproduced_and_disproves_nothing(tapped):
    result = g1_incident("replay", tapped, "--until", 0.2)
    assert (result.exit_code, "closed loop  no guard trips; stays up" in result.stdout) == (1, True)
    for words in ("an estimated state", "linear velocity was not measured", "flat, rigid floor", "disproves nothing"):
        assert words in result.stdout


def test_a_match_that_a_healthy_run_would_give_too_is_not_called_reproduced(tapped):
    walk = replay(tapped, from_s=-1.5, until_s=-1.3)
    assert (walk.signature_matches, walk.verdict, walk.ok) == (True, "inconclusive", False)
    # Recorded commands topple any walk within a second or two.
    assert [loop.conclusive for loop in replay(tapped, from_s=-1.0, until_s=0.1).loops] == [False, True]


def test_without_a_tap_the_commands_run_alone_and_a_policy_can_be_given(tmp_path):
    bundle = real_bundle(tmp_path)
    result = replay(bundle, from_s=-1.0, until_s=-0.8)
    assert [loop.name for loop in result.loops] == ["open"]
    assert any("--deploy" in remark for remark in result.remarks)
    given = replay(bundle, from_s=-1.0, until_s=-0.8, policy=assets.fetch(assets.POLICY))
    assert ([loop.name for loop in given.loops], given.other_policy) == (["closed"], True)


def test_parity_follows_the_actions_into_lowcmd(tapped):
    result = g1_incident("parity", tapped, "--policy", assets.fetch(assets.POLICY), "--json")
    assert (result.exit_code, result.json["ticks"]) == (0, 200)


@pytest.mark.parametrize(
    ("options", "message"), [({"commands": False}, "no commands were recorded"), ({"kind": "embedded"}, "no keyframes")]
)
def test_a_bundle_with_nothing_to_run_says_what_it_lacks(tmp_path, options, message):
    result = g1_incident("replay", real_bundle(tmp_path, **options))
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_bundle_with_no_state_at_all_says_so(tmp_path):
    result = g1_incident("replay", policy_bundle(tmp_path, write_policy(tmp_path / "p.onnx"), small_steps()))
    assert (result.exit_code, "no keyframes, and no joint_position" in result.stderr) == (2, True)
