"""Recurrent state across gaps, episodes and environments."""

import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.replay import check_parity
from support.policies import act, weights, write_policy
from support.policy_runs import edited, policy_bundle, small_steps


@pytest.fixture
def check(tmp_path):
    model = write_policy(tmp_path / "walk.onnx", recurrent=True)
    return lambda steps, *args: check_parity(policy_bundle(tmp_path / "out", model, steps), *args)


def window():
    """Ticks 5 to 39 but for 12 to 14. Episodes begin at 0 and 20."""
    return [s for s in small_steps(recurrent=True, episodes=(0, 20))[5:] if not 12 <= s["tick"] <= 14]


def stateless(steps):
    return edited(steps, recurrent_state=lambda _: [])


def test_recorded_state_carries_a_window_over_its_start_a_gap_and_an_episode(check):
    result = check(window())
    assert (result.ok, result.ticks, result.remarks) == (True, 32, [])


def test_without_recorded_state_only_ticks_that_follow_an_episodes_start_are_checked(check):
    result = check(stateless([step for step in window() if step["tick"] != 30]))
    assert (result.ok, result.comparisons[0].tick.tolist()) == (True, list(range(20, 30)))
    assert result.skipped_ticks == 21
    with pytest.raises(G1Error, match="no recurrent state"):
        check(stateless(window()[:10]))


def test_state_that_is_recorded_now_and_then_is_carried_in_between(check):
    result = check(edited(window(), recurrent_state=lambda s: [] if s["tick"] % 5 else s["recurrent_state"]))
    assert (result.ok, result.ticks) == (True, 32)


def test_a_stall_is_no_gap(check):
    steps = edited(small_steps(recurrent=True), tick=lambda s: s["tick"] + 8 * (s["tick"] > 10))
    assert (check(stateless(steps)).ok, check(stateless(steps)).ticks) == (True, 40)


def test_a_controller_that_counts_no_episode_steps_does_not_restart_in_every_tick(check):
    result = check(edited(stateless(small_steps(recurrent=True, episodes=(0, 20))), episode_step=lambda _: 0))
    assert (result.ok, result.ticks) == (True, 40)


def test_interleaved_environments_keep_their_own_state(check):
    both = zip(small_steps(recurrent=True), small_steps(recurrent=True, episodes=(0, 7), env_id=1), strict=True)
    result = check(stateless([step for pair in both for step in pair]))
    assert (result.ok, result.ticks) == (True, 80)


def test_state_that_was_recorded_after_the_tick_is_named(check):
    late = edited(window(), recurrent_state=lambda s: act(weights(), s["observation"], s["recurrent_state"])[1])
    assert [cause.kind for cause in check(late).causes] == ["recurrent_state"]


def test_state_that_was_not_reset_with_the_episode_is_pointed_out(check):
    result = check(edited(small_steps(recurrent=True), episode_step=lambda s: s["tick"] % 20))
    assert result.ok
    assert "In 1 tick(s), first 20," in result.remarks[0]


def test_another_policy_keeps_its_own_state_and_restarts_it_with_the_episode(tmp_path, check):
    other = write_policy(tmp_path / "other.onnx", weights(seed=3), recurrent=True)
    result = check(window(), [other])
    own = [step["raw_action"] for step in small_steps(weights(seed=3), recurrent=True, episodes=(0, 20))[20:]]
    assert result.comparisons[0].computed[-20:] == pytest.approx(np.array(own), abs=1e-5)
    assert "At tick 5, 15 this policy has no recurrent state of its own" in result.remarks[0]
