"""How a run failed, and how far its motion is from a recorded one."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.message_codes import TRIPPED
from g1_flight_recorder.replay.parity.tolerance import abs_error
from g1_flight_recorder.signals import Signals
from g1_flight_recorder.sim.world import FALLEN_TILT_DEG

MAX_ERROR = 1e-6
# About one step. A fall that comes earlier or later than this is another fall.
MAX_SHIFT_S = 0.5
# Together these are all of MuJoCo's qpos and qvel.
TRAJECTORY = ("joint_position", "joint_velocity", "orientation", "angular_velocity", "base_position", "base_velocity")


@dataclass(frozen=True)
class GuardTrip:
    """The first time that a guard tripped, in seconds from the recorded t0."""

    guard: str
    time_s: float


@dataclass(frozen=True)
class Signature:
    """The guards that tripped, in order, and when the robot was down, if it fell."""

    trips: list[GuardTrip]
    fell_at_s: float | None

    def matches(self, other: Signature) -> bool:
        """The same guards in the same order, and a fall in both or in neither, all at about the same times."""
        if [trip.guard for trip in self.trips] != [trip.guard for trip in other.trips]:
            return False
        if (self.fell_at_s is None) != (other.fell_at_s is None):
            return False
        return all(abs(own - others) <= MAX_SHIFT_S for own, others in zip(self.times_s, other.times_s, strict=True))

    @property
    def times_s(self) -> list[float]:
        """When each guard tripped, and when the robot fell."""
        return [trip.time_s for trip in self.trips] + ([] if self.fell_at_s is None else [self.fell_at_s])

    def __str__(self) -> str:
        guards = ", ".join(f"{trip.guard} {trip.time_s:+.3f} s" for trip in self.trips) or "no guard trips"
        return f"{guards}; " + ("stays up" if self.fell_at_s is None else f"falls at {self.fell_at_s:+.3f} s")


class Drift(NamedTuple):
    """The largest error over the trajectory, and the signal and the time in which it first passes MAX_ERROR."""

    max_abs_error: float
    signal: str | None
    time_s: float | None


def recorded_trips(bundle: Bundle) -> list[tuple[str, int]]:
    """Each time that a guard tripped, with its window time: by the authority's events, or else by the requests."""
    trips = [
        (event.guard, time_ns)
        for source in bundle.signals.sources
        if source.role.name == "guard_event"
        for event, time_ns in zip(source.messages, source.time_ns.tolist(), strict=True)
        if event.state == TRIPPED
    ]
    shown = {guard for guard, _ in trips}
    asked = [(r.reason, r.time_ns) for r in bundle.manifest.trigger.reasons if r.guard_bits and r.reason not in shown]
    return sorted(trips + asked, key=lambda trip: trip[1])


def signature(
    trips: Iterable[tuple[str, int]],
    signals: Signals,
    span_ns: tuple[int, int],
    guards: Collection[str],
    *,
    fallen_height_m: float | None,
) -> Signature:
    """The signature of `guards` in [start, end). Times are on the clock of `signals`.

    Args:
        fallen_height_m: A base below this counts as a fall too. With None, only the tilt does.
    """
    first: dict[str, int] = {}
    for guard, time_ns in trips:
        if guard in guards and span_ns[0] <= time_ns < span_ns[1]:
            first.setdefault(guard, time_ns)
    down_s = []
    for signal in filter(None, (signals.get("tilt"), signals.get("base_height") if fallen_height_m else None)):
        down = (
            signal.values > math.radians(FALLEN_TILT_DEG) if signal.name == "tilt" else signal.values < fallen_height_m
        )
        down_s += signal.time_s[down & (signal.time_ns > span_ns[0]) & (signal.time_ns < span_ns[1])][:1].tolist()
    return Signature(
        [GuardTrip(guard, (t - signals.t0_ns) / 1e9) for guard, t in first.items()], min(down_s, default=None)
    )


def drift(recorded: Signals, replayed: Signals) -> Drift | None:
    """Compare every sample that the two have for the same time. None if they have none."""
    errors, passed = [], []
    for name in (name for name in TRAJECTORY if name in recorded and name in replayed):
        was, now = recorded[name], replayed[name]
        _, rows, own_rows = np.intersect1d(was.time_ns, now.time_ns, return_indices=True)
        if len(rows) and was.labels == now.labels:
            by_row = abs_error(was.values[rows], now.values[own_rows]).max(axis=1)
            errors.append(float(by_row.max()))
            passed += [(time_s, name) for time_s in was.time_s[rows][by_row > MAX_ERROR][:1].tolist()]
    time_s, signal = min(passed) if passed else (None, None)
    return Drift(max(errors), signal, time_s) if errors else None
