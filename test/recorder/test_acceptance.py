"""Acceptance tests 1 to 4, on the core with an injected clock. test/nodes/ runs them through real nodes."""

import numpy as np
import pytest

from g1_flight_recorder.bundle import verify
from support.rig import MS, TICK_NS, Rig, S, before_t0, channel, imu, step

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("sim", [True, False])
def test_acceptance_1_the_pre_window_is_exactly_the_last_150_frames(tmp_path, sim):
    rig = Rig(tmp_path, sim=sim)
    rig.run(30)
    t0_ns = rig.now_ns
    rig.freeze()
    bundle = rig.finish()
    ticks = bundle.signals["tick"]
    assert ticks.values[ticks.time_s <= 0].tolist() == list(range(t0_ns // TICK_NS - 149, t0_ns // TICK_NS + 1))
    assert (before_t0(bundle, "/imu"), channel(bundle, "/imu").count, channel(bundle, "/imu").lost) == (150, 250, 0)
    assert {name: gate.status for name, gate in verify(bundle).gates.items()} == {
        "pre_window_completeness": "pass",
        "clock_coherence": "pass",
        "identity_integrity": "pass",
        "trigger_lifecycle": "pass",
        "offline_parity": "not_checked",
    }


@pytest.mark.parametrize(("in_transit", "cause", "lost"), [(False, "silence", 0), (True, "lost", 1)])
def test_acceptance_2_a_dropped_frame_is_a_gap_with_its_tick(tmp_path, in_transit, cause, lost):
    rig = Rig(tmp_path)
    rig.run(3)
    rig.advance(TICK_NS)
    dropped_ns = rig.now_ns
    rig.publish("/policy_step", step(rig.now_ns))
    if in_transit:
        rig.publish("/imu", imu(rig.now_ns), lose=True)
    rig.run(1)
    rig.freeze()
    bundle = rig.finish()
    (gap,) = channel(bundle, "/imu").gaps
    assert (gap.missing, gap.ticks, gap.cause) == (1, [dropped_ns // TICK_NS], cause)
    assert (gap.start_ns, gap.end_ns) == (dropped_ns - TICK_NS, dropped_ns + TICK_NS)
    assert (channel(bundle, "/imu").lost, channel(bundle, "/policy_step").gaps) == (lost, [])
    gate = verify(bundle).gates["pre_window_completeness"]
    assert gate.status == "pass"
    assert f"tick {dropped_ns // TICK_NS}" in gate.detail


@pytest.mark.parametrize("sim", [True, False])
@pytest.mark.parametrize(("back_ns", "word"), [(TICK_NS, "repeats"), (50 * MS, "goes back")])
def test_acceptance_3_a_repeated_or_reversed_timestamp_fails_clock_coherence(tmp_path, sim, back_ns, word):
    rig = Rig(tmp_path, sim=sim)
    rig.run(3)
    rig.run(
        0.02, lambda: (rig.publish("/imu", imu(rig.now_ns - back_ns)), rig.publish("/policy_step", step(rig.now_ns)))
    )
    rig.run(1)
    rig.freeze()
    verdict = verify(rig.finish().path)
    assert verdict.failed == ["clock_coherence"]
    assert f"/imu {word}" in verdict.gates["clock_coherence"].detail


def test_acceptance_4_a_synthetic_guard_commits_once_after_its_post_window(tmp_path):
    rig = Rig(tmp_path)
    rig.run(5)
    t0_ns = rig.now_ns
    replies = []
    for _ in range(100):
        replies.append(rig.freeze("base_tilt", guard_bits=1 << 5, t0_ns=rig.now_ns))
        assert not rig.capture.pending
        rig.run(0.02)
    assert list(rig.out.iterdir()) == []
    rig.run(10)
    (bundle,) = rig.commit()
    assert {reply.incident_id for reply in replies} == {bundle.path.name}
    assert [reply.merged for reply in replies] == [False] + [True] * 99
    assert np.array_equal(bundle.signals["tilt"].time_ns, np.arange(t0_ns - 3 * S, t0_ns + 2 * S, TICK_NS) + TICK_NS)
    assert (bundle.manifest.trigger.guards, bundle.manifest.trigger.reasons[0].count) == (["base_tilt"], 100)
    assert verify(bundle).ok
