"""When each message was sent, as well as that can be told, and when a channel was silent.

A receive time is late by an amount that varies: under Cyclone DDS it moves in steps of 25 ms, and a busy recorder
takes messages in bursts. The sender's own clock has the true spacing but an unknown offset. No message arrives before
it is sent, so the quickest messages give that offset.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.int64]

FOREVER_NS = 1 << 62
MIN_MESSAGES = 10
# Silence is a gap from this many periods on. Receive times also get this much for the network and the scheduler.
GAP_PERIODS = 1.5
JITTER_NS = 5_000_000
# Two clocks drift apart by at least this share. One that is off by more than the greatest is no clock.
LEAST_DRIFT, GREATEST_DRIFT = 2e-4, 0.05
DRIFT_SPAN_NS = 400_000_000
# Offsets this far apart belong to different clocks: those of two publishers, or one before and after a restart.
OTHER_CLOCK_NS = 100_000_000


@dataclass(frozen=True)
class Arrivals:
    """What the middleware told of each message. What it didn't tell is 0.

    Attributes:
        send_ns: The sender's wall clock, less the recorder's own offset from the window clock to its wall clock.
        publisher: Equal for the messages of one publisher.
        lost: How many messages its sequence numbers show to be missing before this one. None without such numbers.
        uncertainty_ns: How much earlier than its receive time a message may have arrived.
        thinned: The recorder kept only some of the messages.
        exact: The times are the messages' own stamps, and need no correction.
    """

    send_ns: Times
    publisher: Times
    lost: Times | None = None
    uncertainty_ns: int = 0
    thinned: bool = False
    exact: bool = False

    def of(self, rows: list[int]) -> Arrivals:
        """The same for some of the messages."""
        lost = None if self.lost is None else self.lost[rows]
        return replace(self, send_ns=self.send_ns[rows], publisher=self.publisher[rows], lost=lost)


class BestTimes(NamedTuple):
    """A time for each message, what it was taken from, and how far it may be off from one message to the next."""

    time_ns: Times
    basis: str  # "exact", "sender", "tick", "spacing" or "receiver"
    uncertainty_ns: int


class Silence(NamedTuple):
    """A span between two messages in which others were due. At a channel's ends it reaches to `FOREVER_NS`.

    `sent` is True if sequence numbers show that messages were sent and lost, False if they show that the sender
    itself was silent, and None if that can't be told.
    """

    start_ns: int
    end_ns: int
    sent: bool | None = None


def best_times(receive_ns: Times, arrivals: Arrivals, tick_ns: Times | None = None) -> BestTimes:
    """Place messages, which are in the order of arrival, on the receiver's clock. None moves to a later time."""
    if arrivals.exact:
        return BestTimes(receive_ns, "exact", 0)
    if len(receive_ns) < MIN_MESSAGES:
        return BestTimes(receive_ns, "receiver", arrivals.uncertainty_ns)
    lags_ns = receive_ns - arrivals.send_ns
    # A bag may repeat the receive time where it lacks the sender's.
    if arrivals.send_ns.all() and np.ptp(lags_ns):
        if arrivals.uncertainty_ns and 0 <= lags_ns.min() <= JITTER_NS and lags_ns.max() < OTHER_CLOCK_NS:
            return BestTimes(arrivals.send_ns, "sender", 0)  # Both read the same wall clock.
        if (placed_ns := _by_clock(receive_ns, arrivals.send_ns, arrivals.publisher)) is not None:
            return BestTimes(placed_ns, "sender", 0)
    if tick_ns is not None and (placed_ns := _by_clock(receive_ns, tick_ns, arrivals.publisher)) is not None:
        return BestTimes(placed_ns, "tick", 0)
    # If the receive times agree with the sender's, they are better than their uncertainty says.
    return _by_spacing(receive_ns, 0 if arrivals.send_ns.all() else arrivals.uncertainty_ns)


def _by_clock(receive_ns: Times, clock_ns: Times, publisher: Times) -> Times | None:
    """None if the clock doesn't run at the receiver's pace."""
    lags_ns, placed_ns, placed = receive_ns - clock_ns, receive_ns.copy(), 0
    order = np.lexsort((lags_ns, publisher))
    breaks = (np.diff(lags_ns[order]) > OTHER_CLOCK_NS) | (np.diff(publisher[order]) != 0)
    for group in np.split(order, np.flatnonzero(breaks) + 1):
        rows = np.sort(group)
        if len(rows) < MIN_MESSAGES or (drift := _drift(receive_ns[rows], lags_ns[rows])) > GREATEST_DRIFT:
            continue
        # The offset is the least lag nearby: one that is further away counts as larger by what the drift could add.
        slack_ns = max(1.5 * drift, LEAST_DRIFT) * (np.maximum.accumulate(receive_ns[rows]) - receive_ns[rows[0]])
        excess_ns = lags_ns[rows] - lags_ns[rows].min()
        earlier_ns = np.minimum.accumulate(excess_ns - slack_ns) + slack_ns
        later_ns = np.minimum.accumulate((excess_ns + slack_ns)[::-1])[::-1] - slack_ns
        placed_ns[rows] -= np.rint(excess_ns - np.minimum(earlier_ns, later_ns)).astype(np.int64)
        placed += len(rows)
    # A clock that stands still says nothing of when a message was sent. A tick may repeat once or twice.
    stuck = np.flatnonzero((clock_ns[3:] == clock_ns[:-3]) & (clock_ns[3:] == clock_ns[2:-1])) + 3
    placed_ns[stuck] = receive_ns[stuck]
    return placed_ns if 2 * placed > len(receive_ns) else None


def _drift(receive_ns: Times, lags_ns: Times) -> float:
    """The share by which two clocks' paces differ, from the quickest message of each span."""
    count = int(np.clip(np.ptp(receive_ns) // DRIFT_SPAN_NS, 2, len(lags_ns) // 5))
    spans = np.array_split(np.arange(len(lags_ns)), count)
    quickest = [span[np.argmin(lags_ns[span])] for span in spans]
    middles_ns = np.array([receive_ns[span[len(span) // 2]] for span in spans])
    return abs(float(np.median(np.diff(lags_ns[quickest]) / np.maximum(np.diff(middles_ns), 1))))


def _by_spacing(receive_ns: Times, uncertainty_ns: int) -> BestTimes:
    """With no clock to go by, a burst is spread back over the silence before it, at the channel's usual pace."""
    steps_ns = np.diff(receive_ns)
    period_ns = _mean_step_ns(receive_ns)
    bunched = steps_ns < period_ns / 4
    if steps_ns.min() < 0 or not (uncertainty_ns or bunched.mean() > 0.1):
        return BestTimes(receive_ns, "receiver", uncertainty_ns)
    paced_ns = np.rint(0.99 * period_ns * np.arange(len(receive_ns))).astype(np.int64)
    placed_ns = np.minimum.accumulate((receive_ns - paced_ns)[::-1])[::-1] + paced_ns
    # A message came after the burst before its own.
    starts = np.flatnonzero(np.append(True, ~bunched))
    silences_ns = np.append(np.median(steps_ns[~bunched]), steps_ns[~bunched]).astype(np.int64)
    sizes = np.diff(starts, append=len(receive_ns))
    left = np.repeat(starts + sizes, sizes) - np.arange(len(receive_ns))
    room_ns = np.repeat(silences_ns, sizes) * left // np.repeat(sizes, sizes)
    placed_ns = np.maximum(placed_ns, receive_ns - np.maximum(room_ns - 1, 0))
    return BestTimes(placed_ns, "spacing", int(min(float(np.median(silences_ns)), max(period_ns, JITTER_NS))))


def _mean_step_ns(times_ns: Times) -> float:
    """The mean step over stretches of a few dozen messages, so that neither a burst nor a gap decides it."""
    stride = int(np.clip(len(times_ns) // 4, 1, 100))
    spans_ns = times_ns[stride:] - times_ns[:-stride]
    usual = spans_ns <= 1.25 * np.median(spans_ns)
    return float(spans_ns[usual].mean() / stride) if usual.any() else 0.0


def usual_period_ns(times_ns: Times) -> float | None:
    """The period of a channel that was periodic for most of its messages, else None."""
    if len(times_ns) < MIN_MESSAGES:
        return None
    times_ns = np.sort(times_ns)
    steps_ns, mean_ns = np.diff(times_ns), _mean_step_ns(times_ns)
    median_ns = float(np.median(steps_ns))
    period_ns = median_ns if median_ns > mean_ns / 2 else mean_ns  # Two publishers' messages may come in pairs.
    return period_ns if period_ns > 0 and np.mean(steps_ns <= longest_step_ns(period_ns)) >= 0.75 else None


def longest_step_ns(period_ns: float, uncertainty_ns: float = 0) -> float:
    """The longest time from one message to the next that is no gap."""
    return max(GAP_PERIODS * period_ns, period_ns + JITTER_NS + uncertainty_ns)


def silences(times: BestTimes, lost: Times | None) -> list[Silence]:
    """The spans in which a channel's messages are missing, in order, those before its first and after its last too.

    A channel that was not periodic is silent only before its first message, and where messages were lost.
    """
    if not len(times.time_ns):
        return [Silence(-FOREVER_NS, FOREVER_NS)]
    order = np.argsort(times.time_ns, kind="stable")
    times_ns, period_ns = times.time_ns[order], usual_period_ns(times.time_ns)
    steps_ns = np.diff(times_ns)
    long = steps_ns > (longest_step_ns(period_ns, times.uncertainty_ns) if period_ns else np.inf)
    jumps = np.zeros(len(steps_ns), bool) if lost is None else lost[order][1:] > 0
    found = [
        Silence(int(times_ns[row]), int(times_ns[row + 1]), None if lost is None else bool(jumps[row]))
        for row in np.flatnonzero(long | jumps)
    ]
    last = [Silence(int(times_ns[-1]), FOREVER_NS)] if period_ns else []
    return [Silence(-FOREVER_NS, int(times_ns[0])), *found, *last]


def outside(spans: list[Silence], times_ns: Times, after_ns: int = 0) -> NDArray[np.bool_]:
    """Which times lie in none of these spans, nor within `after_ns` after one. Their ends are not in them."""
    starts_ns, ends_ns = np.array([(-FOREVER_NS - 1, -FOREVER_NS), *(span[:2] for span in spans)], np.int64).T
    return np.asarray(times_ns >= ends_ns[np.searchsorted(starts_ns, times_ns) - 1] + after_ns)
