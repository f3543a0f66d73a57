"""Drops the second copy of a message. A publisher that two of our subscriptions match delivers to both."""

from __future__ import annotations

from array import array
from collections import deque
from operator import itemgetter

from g1_flight_recorder.bundle.records import Sample

_RECEIVE_NS, _SEND_NS, _SEQUENCE = itemgetter(1), itemgetter(2), itemgetter(3)


class Doubles:
    """Knows the last `count` messages by their send time and sequence number.

    Most channels never have a second subscription. Until one does, the numbers are only noted, in arrays, which take
    a tenth of the memory of a set.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._sends_ns, self._sequences = array("q"), array("Q")
        self._recent: deque[tuple[int, int]] = deque(maxlen=count)
        self._seen: set[tuple[int, int]] | None = None

    def expect(self) -> None:
        """From now on, a message may come twice."""
        self._recent.extend(zip(self._sends_ns, self._sequences, strict=True))
        del self._sends_ns[:], self._sequences[:]
        self._seen = set(self._recent)

    def drop(self, samples: list[Sample]) -> list[Sample]:
        """The samples that have not come before."""
        if (seen := self._seen) is None:
            self._sends_ns.extend(map(_SEND_NS, samples))
            self._sequences.extend(map(_SEQUENCE, samples))
            if len(self._sends_ns) > 2 * self._count:
                del self._sends_ns[: -self._count], self._sequences[: -self._count]
            return samples
        fresh = []
        for sample in sorted(samples, key=_RECEIVE_NS):
            if (key := sample[2:4]) not in seen or not key[0]:
                if len(self._recent) == self._count:
                    seen.discard(self._recent[0])
                self._recent.append(key)
                seen.add(key)
                fresh.append(sample)
        return fresh
