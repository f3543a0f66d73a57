"""The best time of each message, and the spans in which a channel was silent."""

import numpy as np
import pytest

from g1_flight_recorder.signals.timing import FOREVER_NS, Arrivals, BestTimes, best_times, outside, silences

MS = 10**6


def sent(period_ms, seconds=5):
    count = int(seconds * 1000 / period_ms)
    return 10**10 + (np.arange(count) * period_ms * MS + np.random.default_rng(0).integers(0, MS // 5, count))


def in_steps(true_ns, step_ms=25):
    return -(-true_ns // (step_ms * MS)) * step_ms * MS


def placed(receive_ns, send_ns=None, tick_ns=None, publisher=None, uncertainty_ns=0):
    none = np.zeros_like(receive_ns)
    arrivals = Arrivals(
        none if send_ns is None else send_ns, none if publisher is None else publisher, None, uncertainty_ns
    )
    return best_times(receive_ns, arrivals, tick_ns)


def worst_ms(times, true_ns):
    return abs(times.time_ns - true_ns).max() / MS


@pytest.mark.parametrize("clock", ["send_ns", "tick_ns"])
def test_steps_and_a_stalled_recorder_are_undone_by_the_senders_clock(clock):
    true_ns = sent(2)
    receive_ns = in_steps(true_ns)
    receive_ns[1000:1300] = receive_ns[1300]
    assert worst_ms(placed(receive_ns, **{clock: true_ns - 7 * 10**9}), true_ns) < 1.1


def test_a_sender_on_the_recorders_own_clock_is_believed():
    true_ns = sent(20) + MS
    assert worst_ms(placed(in_steps(true_ns), true_ns, uncertainty_ns=25 * MS), true_ns) == 0


@pytest.mark.parametrize(("period_ms", "within_ms"), [(1, 1.5), (2, 2.5), (20, 6)])
def test_with_no_clock_a_burst_is_spread_at_the_usual_pace(period_ms, within_ms):
    true_ns = sent(period_ms)
    times = placed(in_steps(true_ns))
    assert times.basis == "spacing"
    assert np.percentile(abs(times.time_ns - true_ns), 97) < within_ms * MS
    assert len(silences(times, None)) == 2


@pytest.mark.parametrize("pace", [0, 0.5, 2])
def test_a_tick_that_is_no_clock_is_not_used(pace):
    true_ns = sent(2)
    assert worst_ms(placed(true_ns, tick_ns=(true_ns * pace).astype(np.int64)), true_ns) == 0


def test_a_restart_a_wild_value_and_a_drift_move_nothing_far():
    true_ns = sent(2)
    tick_ns = (true_ns * 1.01).astype(np.int64)
    tick_ns[1500:] -= tick_ns[1500]
    tick_ns[700] += 10**12
    errors_ns = abs(placed(in_steps(true_ns), tick_ns=tick_ns).time_ns - true_ns)
    assert np.delete(errors_ns, 700).max() < 2 * MS


def test_each_publisher_has_its_own_clock():
    true_ns = sent(1)
    publisher = np.arange(len(true_ns)) % 2
    assert worst_ms(placed(in_steps(true_ns), true_ns + 40 * MS * publisher + 10**9, None, publisher), true_ns) < 1.5


def test_a_silence_says_whether_messages_were_sent_in_it():
    times_ns = np.delete(sent(20), [*range(50, 105), *range(200, 210)])
    lost = np.where(np.arange(len(times_ns)) == 50, 55, 0)
    spans = silences(BestTimes(times_ns, "exact", 0), lost)
    assert spans == [
        (-FOREVER_NS, times_ns[0], None),
        (times_ns[49], times_ns[50], True),
        (times_ns[144], times_ns[145], False),
        (times_ns[-1], FOREVER_NS, None),
    ]
    asked_ns = np.array([times_ns[0] - 1, times_ns[49], times_ns[49] + 1, times_ns[50], times_ns[-1] + 1])
    assert outside(spans, asked_ns).tolist() == [False, True, False, True, False]


def test_a_channel_of_occasional_messages_has_no_silences():
    times_ns = np.cumsum(np.random.default_rng(1).exponential(200 * MS, 40) ** 1.2).astype(np.int64)
    assert silences(BestTimes(times_ns, "exact", 0), None) == [(-FOREVER_NS, times_ns[0], None)]
