"""A request to freeze, and its reply."""

from __future__ import annotations

from dataclasses import dataclass

from g1_flight_recorder.bundle.incident import MANUAL, MAX_NOTE_CHARS, MAX_REASON_CHARS, Reason
from g1_flight_recorder.host import boot_id
from g1_flight_recorder.recorder.clocks import MonotonicClock, SimClock

# The authority knows this refusal by its words, and keeps its request for the next recorder.
STOPPING = "Refused. The recorder is stopping."
MAX_ID_CHARS = 200
MAX_AGE_NS = 366 * 86_400 * 10**9
# How far a request's t0 may be ahead of the clock as the recorder has seen it.
MONOTONIC_LEAD_NS = 100_000_000
SIM_LEAD_NS = 2_000_000_000


@dataclass(frozen=True)
class Request:
    """The fields of FreezeIncident's request."""

    reason: str = ""
    note: str = ""
    guard_bits: int = 0
    t0_ns: int = 0
    clock_id: str = ""
    age_ns: int = 0
    request_id: str = ""

    def problem(self) -> str | None:
        """Why this request can't be taken, if so."""
        for name, limit in (("reason", MAX_REASON_CHARS), ("note", MAX_NOTE_CHARS), ("request_id", MAX_ID_CHARS)):
            if (length := len(getattr(self, name))) > limit:
                return f"The {name} has {length} characters, and at most {limit} are taken."
        if not 0 <= self.age_ns <= MAX_AGE_NS:
            return f"age_ns is {self.age_ns}. It is how long ago the violation was, from 0 to a year."
        return None

    def as_reason(self, clock: MonotonicClock) -> Reason:
        """The request at its time: its own t0 if that is on our clock, or else its arrival minus its age."""
        given = self.clock_id == clock.clock_id and 0 <= self.t0_ns <= _latest_ns(clock)
        time_ns = self.t0_ns if given else clock.now_ns - self.age_ns
        if not given and self.clock_id == boot_id() and 0 <= self.t0_ns <= clock.monotonic_ns:
            time_ns = clock.time_at(self.t0_ns)  # This computer's clock, under a simulator that has its own pace.
        return Reason(
            reason=self.reason if self.reason.strip() else MANUAL,
            note=self.note,
            time_ns=time_ns,
            inferred=not given,
            guard_bits=self.guard_bits,
            request_id=self.request_id,
        )


@dataclass(frozen=True)
class Reply:
    """The fields of FreezeIncident's reply."""

    accepted: bool
    message: str
    incident_id: str = ""
    merged: bool = False
    path: str = ""


def _latest_ns(clock: MonotonicClock) -> int:
    if isinstance(clock, SimClock):
        return clock.now_ns + SIM_LEAD_NS if clock.is_set else (1 << 62) - 1
    return clock.now_ns + MONOTONIC_LEAD_NS
