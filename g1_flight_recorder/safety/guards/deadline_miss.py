"""The controller stops sending."""

from __future__ import annotations

from itertools import groupby

import numpy as np

from g1_flight_recorder.message_codes import SOURCE_NONE
from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.safety import DeadlineMiss
from g1_flight_recorder.safety.guards.base import Guard
from g1_flight_recorder.safety.latch import Silence
from g1_flight_recorder.safety.samples import Samples
from g1_flight_recorder.signals.role import Role

# A run's last commands and the news of its end travel on different topics, in either order.
STRAGGLERS_NS = 500_000_000


class Deadline(Guard[DeadlineMiss]):
    """Times commands and policy steps apart: a sender thread can repeat old targets while the policy hangs."""

    signals = ("commanded_position", "action_source")
    revokes_to = "baseline"

    def __init__(self, name: str, settings: DeadlineMiss, profile: Profile) -> None:
        super().__init__(name, settings, profile)
        self._silences: dict[str, Silence] = {}
        self._ended_ns: int | None = None

    def wants(self, channel: Channel, role: Role, signals: frozenset[str]) -> bool:
        # Arm commands come and go over a controller that stays in charge.
        return role.name != "arm_command" and super().wants(channel, role, signals)

    def observe(self, samples: Samples) -> None:
        if source := samples.get("action_source"):
            sent = zip(samples.times_ns, source.values.tolist(), strict=True)
            self._beat(samples.source, [time_ns for time_ns, kind in sent if kind != SOURCE_NONE])
        elif damped := _damped(samples):
            # LowCmd can't say that it is the last. Controllers leave the robot damped when they exit.
            for is_damped, run in groupby(zip(samples.times_ns, damped, strict=True), lambda row: row[1]):
                times_ns = [time_ns for time_ns, _ in run]
                if not is_damped:
                    self._beat(samples.source, times_ns)
                elif silence := self._silences.get(samples.source):
                    silence.advance(times_ns[0])
                    silence.disarm(times_ns[0], "the controller left the robot damped")
        elif any(map(samples.get, ("commanded_kp", "commanded_position", "commanded_velocity", "commanded_effort"))):
            self._beat(samples.source, list(samples.times_ns))

    def end_run(self, time_ns: int) -> None:
        super().end_run(time_ns)
        self._ended_ns = time_ns

    def missing(self) -> str:
        return "a command or a policy step"

    def _beat(self, source: str, times_ns: list[int]) -> None:
        if self._ended_ns is not None:
            times_ns = [time_ns for time_ns in times_ns if time_ns - self._ended_ns > STRAGGLERS_NS]
        if source not in self._silences:
            name, limit_ns = source or "the controller", to_ns(self.settings.limit_s)
            silence = Silence(name, self.settings, self.changes, True, limit_ns)
            self._silences[source] = self.latches[source, "silence"] = silence
        if not times_ns:
            return
        back = all(silence.is_silent for silence in self._silences.values())
        self._silences[source].beat(times_ns)
        if back:  # It may be another controller, which has no tap or commands on another topic.
            for other in self._silences.keys() - {source}:
                self._silences[other].disarm(times_ns[0], f"{other} has not come back with {source}")


def _damped(samples: Samples) -> list[bool]:
    """For commands that name no sender: which are pure damping. Empty if none can be."""
    kp = samples.get("commanded_kp")
    if not kp or np.count_nonzero(kp.values[:, 0]) == len(kp.values) or samples.get("sender"):
        return []
    kd, effort = samples.get("commanded_kd"), samples.get("commanded_effort")
    if not (kd and effort):
        return []
    return list(np.asarray(~kp.values.any(axis=1) & kd.values.any(axis=1) & ~effort.values.any(axis=1)))
