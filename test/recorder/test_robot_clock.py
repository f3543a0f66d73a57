"""The G1's tick against the host's clock."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from g1_flight_recorder.bundle.robot_clock import estimate_offsets
from g1_flight_recorder.robots.wire import TICK_RANGE, tick_ns

MS = 10**6
HOST_NS = 7_000_000 * MS


def stream(first_tick, count=3000, host_ns=HOST_NS, jitter_ns=200_000, drift=0.0, seed=0):
    """Ticks and receive times of a robot that sends about every millisecond, and the true offset at its start."""
    random = np.random.default_rng(seed)
    elapsed_ns = np.cumsum(random.uniform(0.8, 1.2, count) * MS).astype(np.int64)
    ticks = ((first_tick + elapsed_ns // MS) % TICK_RANGE).astype(np.uint32)
    delays_ns = 150_000 + random.exponential(jitter_ns, count)
    receive_ns = np.maximum.accumulate(host_ns + (elapsed_ns * (1 + drift) + delays_ns).astype(np.int64))
    return ticks, receive_ns, host_ns - first_tick * MS


def estimate(*streams):
    ticks, receive_ns = (np.concatenate([one[k] for one in streams]) for k in (0, 1))
    return estimate_offsets(tick_ns(ticks), receive_ns)


@given(st.integers(0, TICK_RANGE - 10), st.integers(1, 5000), st.integers(1, 5 * MS), st.floats(-2e-4, 2e-4))
def test_the_interval_holds_the_true_offset(first_tick, count, jitter_ns, drift):
    ticks, receive_ns, offset_ns = stream(first_tick, count + 200, jitter_ns=jitter_ns // 5, drift=drift)
    (segment,) = estimate((ticks, receive_ns))
    assert abs(segment.offset_ns - offset_ns) <= segment.uncertainty_ns


def test_a_quiet_link_gives_about_a_millisecond():
    assert estimate(stream(1000))[0].uncertainty_ns < 1.2 * MS


def test_a_clock_that_runs_slow_gives_a_wide_interval():
    assert estimate(stream(100_000, drift=0.5))[0].uncertainty_ns > 400 * MS


def test_a_wrap_is_one_rising_clock():
    ticks, receive_ns, offset_ns = stream(TICK_RANGE - 1500)
    assert ticks[-1] < ticks[0]
    assert (np.diff(tick_ns(ticks)) >= 0).all()
    (segment,) = estimate((ticks, receive_ns))
    assert abs(segment.offset_ns - offset_ns) <= segment.uncertainty_ns < 1.2 * MS


def test_a_message_out_of_order_at_a_wrap_steps_back_by_a_little():
    ticks = np.array([TICK_RANGE - 2, 0, TICK_RANGE - 1, 1], np.uint32)
    assert (np.diff(tick_ns(ticks)) // MS).tolist() == [2, -1, 2]


@pytest.mark.parametrize(
    ("first_tick", "away_ms", "next_tick"),
    [
        (500_000, 0, 0),  # A simulator that is reset.
        (500_000, 40_000, 20_000),
        (3_000_000_000, 40_000, 20_000),
        (TICK_RANGE - 1000, 40_000, 20_000),  # After a wrap.
        (5_000, 60_000, 20_000),  # The tick is later than before.
    ],
)
def test_a_restart_begins_a_segment_with_its_own_offset(first_tick, away_ms, next_tick):
    before = stream(first_tick)
    after = stream(next_tick, host_ns=before[1][-1] + away_ms * MS)
    first, second = estimate(before, after)
    assert (first.first_row, second.first_row) == (0, 3000)
    assert abs(first.offset_ns - before[2]) <= first.uncertainty_ns < 1.2 * MS
    restarted_ns = tick_ns(np.concatenate([before[0], after[0]]))[3000] - int(after[0][0]) * MS
    assert abs(restarted_ns + second.offset_ns - after[2]) <= second.uncertainty_ns < 1.2 * MS


@pytest.mark.parametrize(
    ("rows", "change"),
    [
        (slice(1000, 1001), lambda ticks: ticks - 5),
        (slice(1000, 1001), lambda ticks: 0),
        (slice(1000, 1001), lambda ticks: ticks * 10),
        (slice(1000, None), lambda ticks: ticks - 1000),
        (slice(0, -1, 2), lambda ticks: ticks - 499_000),
    ],
    ids=["swapped", "one zero", "one spike", "stepped back", "two robots"],
)
def test_disorder_is_not_taken_for_a_restart(rows, change):
    ticks, receive_ns, _ = stream(500_000)
    ticks[rows] = change(ticks[rows])
    assert len(estimate((ticks, receive_ns))) == 1


def test_an_unplugged_cable_is_not_a_restart():
    ticks, receive_ns, _ = stream(100, 9000)
    kept = np.r_[:500, 8000:9000]
    assert len(estimate((ticks[kept], receive_ns[kept]))) == 1


def test_no_messages_give_no_offset():
    assert estimate_offsets(np.zeros(0, np.int64), np.zeros(0, np.int64)) == []
