"""Parity on a real Go2's recordings, with their own noise and timing."""

import pytest

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.replay import check_wire_parity
from g1_flight_recorder.replay.parity.ticks import find_ticks
from support import real_go2
from support.other_stacks import go2_commands

pytestmark = pytest.mark.slow


def test_a_real_controllers_ticks_are_found_between_standing_and_damping(test_data, tmp_path):
    recorded, t0_s = real_go2.recording(test_data / "go2/test_1"), 8.5
    ticks = find_ticks(open_bundle(real_go2.go2_bundle(tmp_path, recorded, t0_s)).signals)
    (policy,) = (each for each in ticks.stretches if each.kind == "policy")
    assert ticks.period_s == pytest.approx(0.02, abs=0.001) and ticks.stretches[-1].kind == "damping"
    expected_s = real_go2.POLICY_FROM_S - t0_s, real_go2.DAMPED_FROM_S - t0_s
    assert policy[1:] == pytest.approx(expected_s, abs=0.1)


def test_a_policy_that_answers_real_states_passes(test_data, tmp_path):
    recorded = go2_commands(test_data / "policies", real_go2.recording(test_data / "go2/test_4"))
    result = check_wire_parity(real_go2.go2_bundle(tmp_path, recorded, 3.0), test_data / "policies/cpp_deploy_go2")
    assert result.ok and result.ticks - result.approximate_ticks > 30, result.reason
    assert result.command_at(result.time_ns[-1]) == pytest.approx([0.6, 0, 0.4], abs=0.01)
