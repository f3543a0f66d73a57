"""Places messages by the times at which they were sent, where the times of their arrival are unknown or misleading."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import accumulate

from g1_flight_recorder.recorder.clocks import MonotonicClock

DRAINS_REMEMBERED = 200
# After this many drains in a row that fit no longer, the sender's clock has stepped back.
MISFITS_FOR_A_STEP = 4
# The clock is read after a drain, so a message can arrive this much before the reading and still miss that drain.
DRAIN_NS = 5_000_000
# After a stall, a message that took this much longer than the quickest was waiting for the recorder.
WAITED_NS = 20_000_000


class SendTimes:
    """One channel's senders. Their clock need not be set: it is related to ours by the quickest recent message."""

    def __init__(self) -> None:
        self._lags_ns: deque[int] = deque(maxlen=DRAINS_REMEMBERED)
        self._misfits = 0
        self._last_ns = 0

    def without_arrivals(self, sends_ns: Sequence[int], clock: MonotonicClock) -> list[int]:
        """Monotonic times for a drain's messages, of which we know only that they came since the drain before."""
        now_ns, stall_ns = clock.monotonic_ns, clock.recent_stall_ns
        if not all(sends_ns):
            return [now_ns] * len(sends_ns)
        earliest_ns = (clock.earlier_ns if stall_ns is None else stall_ns) - DRAIN_NS
        self._lags_ns.append(now_ns - (newest_ns := max(sends_ns)))
        lag_ns = min(self._lags_ns)
        self._misfits = self._misfits + 1 if newest_ns + lag_ns < earliest_ns else 0
        if self._misfits == MISFITS_FOR_A_STEP:
            self._lags_ns = deque(list(self._lags_ns)[-self._misfits :], DRAINS_REMEMBERED)
            lag_ns = min(self._lags_ns)
        return self._in_order([send_ns + lag_ns for send_ns in sends_ns], earliest_ns)

    def with_arrivals(self, sends_ns: Sequence[int], arrivals_ns: list[int], clock: MonotonicClock) -> list[int]:
        """The arrivals, except after a stall: a process that is stopped stamps its backlog only when it goes on."""
        if not sends_ns[-1]:
            return arrivals_ns
        if (stall_ns := clock.recent_stall_ns) is None:
            self._lags_ns.append(arrivals_ns[-1] - sends_ns[-1])
            self._last_ns = arrivals_ns[-1]
            return arrivals_ns
        # A channel of rare events has shown no lag yet. If our own wall clock fits its sender, it is taken for theirs.
        own_ns = clock.monotonic_ns - clock.wall_ns
        if not (lags_ns := self._lags_ns or [own_ns] * (sends_ns[0] + own_ns > stall_ns - DRAIN_NS)):
            return arrivals_ns
        lag_ns = min(lags_ns)
        pairs = zip((send_ns + lag_ns for send_ns in sends_ns), arrivals_ns, strict=True)
        times_ns = [due_ns if arrival_ns - due_ns > WAITED_NS else arrival_ns for due_ns, arrival_ns in pairs]
        return self._in_order(times_ns, stall_ns - DRAIN_NS)

    def _in_order(self, times_ns: list[int], earliest_ns: int) -> list[int]:
        if times_ns[0] < (first_ns := max(self._last_ns, earliest_ns)) or times_ns != sorted(times_ns):
            times_ns = list(accumulate(times_ns, max, initial=first_ns))[1:]
        self._last_ns = times_ns[-1]
        return times_ns
