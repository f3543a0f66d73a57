"""Messages are placed by their send times where the middleware stamps no arrival, and after a stall."""

import numpy as np
import pytest

from g1_flight_recorder.recorder.clocks import MonotonicClock
from g1_flight_recorder.recorder.send_times import SendTimes

MS, S = 10**6, 10**9


def errors_ns(period_ns, sender_clock):
    """How far from its true arrival each message of 6 s is placed, with drains about 50 ms apart."""
    chance, clock, times = np.random.default_rng(0), MonotonicClock("boot", S, 0), SendTimes()
    sent_ns = np.arange(S, 7 * S, period_ns)
    arrived_ns = sent_ns + chance.integers(100_000, 300_000, len(sent_ns))
    placed_ns = []
    for now_ns in S + np.cumsum(chance.integers(50 * MS, 53 * MS, 125)):
        clock.advance(int(now_ns), 0)
        if batch := sent_ns[len(placed_ns) : np.searchsorted(arrived_ns, now_ns)].tolist():
            placed_ns += times.without_arrivals([sender_clock(each) for each in batch], clock)
            assert placed_ns[-1] <= now_ns
    assert placed_ns == sorted(placed_ns)
    return np.abs(placed_ns - arrived_ns)


@pytest.mark.parametrize("period_ns", [MS, 20 * MS])
@pytest.mark.parametrize("offset_ns", [5, 1_798_000_000 * S])
def test_messages_keep_their_spacing_inside_a_drain_whatever_the_senders_clock_says(period_ns, offset_ns):
    errors = errors_ns(period_ns, lambda time_ns: time_ns + time_ns // 20_000 + offset_ns)
    assert errors[len(errors) // 2 :].max() < MS


@pytest.mark.parametrize("step_ns", [-3600 * S, 3600 * S])
def test_a_step_of_the_senders_clock_costs_a_few_drains_their_precision(step_ns):
    errors = errors_ns(MS, lambda time_ns: 10**14 + time_ns + step_ns * (time_ns > 3 * S))
    assert (errors.max() < 60 * MS, errors[2500:].max() < MS) == (True, True)


def test_without_send_times_a_message_gets_the_drains():
    assert SendTimes().without_arrivals([0, 0], MonotonicClock("boot", S, 0)) == [S, S]


@pytest.mark.parametrize(("send_ns", "placed_ns"), [(102 * S, 2 * S), (5, 8 * S), (900 * S, 8 * S)])
def test_a_channels_first_message_in_a_stall_goes_back_if_its_senders_clock_fits_ours(send_ns, placed_ns):
    clock = MonotonicClock("boot", S, 101 * S)
    clock.advance(8 * S, 108 * S)
    assert SendTimes().with_arrivals([send_ns], [8 * S], clock) == [placed_ns]


def test_arrivals_stand_but_a_backlog_that_was_stamped_after_a_stall_goes_back_to_its_time():
    clock, times = MonotonicClock("boot", S, 0), SendTimes()
    assert times.with_arrivals([5, 105], [S - 500, S - 100], clock) == [S - 500, S - 100]
    clock.advance(8 * S, 0)
    placed_ns = times.with_arrivals([S + 105, 2 * S + 105, 7 * S], [8 * S - 2, 8 * S - 1, 8 * S], clock)
    assert placed_ns == [2 * S - 100, 3 * S - 100, 8 * S]
