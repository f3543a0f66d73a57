"""Relates a robot's own clock, such as the G1's `tick`, to the host's.

Messages go one way only. Receive time minus capture time is the offset plus a delay that is never negative, so
the quickest messages bound the offset from above. Nothing bounds it from below, short of an assumption: that
the quickest took no longer than a millisecond, or than the usual extra delay of the others if that is more.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.robots.wire import TICK_NS, TICK_RANGE

ASSUMED_TRANSIT_NS = 1_000_000
# The quickest message of each such span shows how the two clocks drift apart.
DRIFT_SPAN_NS = 1_000_000_000
# A smaller step back is a message out of order.
MIN_RESTART_STEP_NS = 100_000_000


@dataclass(frozen=True)
class ClockSegment:
    """The rows from one start of the robot to the next.

    Attributes:
        first_row: Where it begins. It ends where the next one begins.
        offset_ns: Host time minus robot time.
        uncertainty_ns: Half the width of the interval that holds the offset throughout the segment.
    """

    first_row: int
    offset_ns: int
    uncertainty_ns: int


def estimate_offsets(capture_ns: NDArray[np.int64], receive_ns: NDArray[np.int64]) -> list[ClockSegment]:
    """One segment for each run of the robot's clock, in order. No rows give no segments.

    Args:
        capture_ns: The robot's time of each message, already unwrapped, in the order of arrival.
        receive_ns: The host's time of each.
    """
    capture_ns, receive_ns = np.asarray(capture_ns, np.int64), np.asarray(receive_ns, np.int64)
    if not len(capture_ns):
        return []
    starts = [0, *_restarts(capture_ns, receive_ns)]
    return [
        ClockSegment(start, *_offset(capture_ns[start:end], receive_ns[start:end]))
        for start, end in zip(starts, [*starts[1:], len(capture_ns)], strict=True)
    ]


def _restarts(capture_ns: NDArray[np.int64], receive_ns: NDArray[np.int64]) -> list[int]:
    """The rows at which the robot's clock starts again from near zero, and stays there."""
    silence_ns = np.diff(receive_ns)
    lost_ns = silence_ns - np.diff(capture_ns)
    counted_ns = capture_ns % (TICK_RANGE * TICK_NS)
    # A robot that was away for longer than it had been up comes back with a later time, not an earlier one.
    young = (counted_ns[1:] < counted_ns[:-1] // 2) | (counted_ns[1:] <= silence_ns)
    lags_ns = receive_ns - capture_ns
    least_lag_to_come_ns = np.minimum.accumulate(lags_ns[::-1])[::-1][1:]
    # One bad value, or a second publisher's, is followed by a return to the old clock. That is disorder.
    stays = least_lag_to_come_ns - np.maximum.accumulate(lags_ns)[:-1] > lost_ns // 2
    return [int(row) + 1 for row in np.flatnonzero((lost_ns >= MIN_RESTART_STEP_NS) & young & stays)]


def _offset(capture_ns: NDArray[np.int64], receive_ns: NDArray[np.int64]) -> tuple[int, int]:
    lags_ns = receive_ns - capture_ns
    count = int(np.clip((receive_ns[-1] - receive_ns[0]) // DRIFT_SPAN_NS, 1, len(lags_ns)))
    spans = np.array_split(lags_ns, count)
    floors_ns = [int(span.min()) for span in spans]
    usual_delay_ns = int(np.median(np.concatenate([span - span.min() for span in spans])))
    # A tick is rounded down, so the true capture was up to one tick later.
    low_ns = min(floors_ns) - TICK_NS - max(ASSUMED_TRANSIT_NS, usual_delay_ns)
    high_ns = max(floors_ns)
    return (low_ns + high_ns) // 2, (high_ns - low_ns + 1) // 2
