"""The controller stops sending."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from pydantic import Field

from g1_flight_recorder.message_codes import SOURCE_NONE
from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.base import PreWindow, to_ns
from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.safety.commands import COMMAND_SIGNALS, passive
from g1_flight_recorder.safety.guards.base import Guard, Range
from g1_flight_recorder.safety.guards.stale_sensor import Stale
from g1_flight_recorder.safety.latch import Change
from g1_flight_recorder.safety.runs import MAX_RUNS, VACANT_NS
from g1_flight_recorder.safety.samples import Samples
from g1_flight_recorder.safety.silence import SilenceLatch
from g1_flight_recorder.signals.role import Role

# A run's last commands and the news of its end travel on different topics, in either order.
STRAGGLERS_NS = 500_000_000
# Commands that name no run may be another controller's, so they are watched again sooner.
UNNAMED_STRAGGLERS_NS = 100_000_000


class DeadlineMiss(GuardSettings):
    """A controller that stops sending."""

    limit_s: PreWindow = Field(default=0.1, description="The longest time between two commands.")


class CommandSilence(SilenceLatch):
    """A silence that began together with that of every sensor is the link's or the robot's, not the controller's.

    Attributes:
        sent_ns: When each run last sent on this topic. Messages that name no run are under "".
    """

    def __init__(self, name: str, settings: DeadlineMiss, changes: list[Change], sensors: Stale | None) -> None:
        super().__init__(name, settings, changes, to_ns(settings.limit_s))
        self.sent_ns: dict[str, int] = {}
        self._sensors = sensors
        self._postponed_ns: int | None = None

    def _run_out(self, due_ns: int, now_ns: int) -> None:
        outage = self._sensors and self._postponed_ns != self._last_ns and self._sensors.outage(self._last_ns, due_ns)
        if not outage:
            super()._run_out(due_ns, now_ns)
        elif min(outage.end_ns or now_ns, now_ns) > outage.stale_ns:
            self.disarm(max(outage.stale_ns, due_ns), "the robot's sensors fell silent together with the commands")
        elif outage.end_ns:  # The link is back in time, and the deadline counts from then.
            self._last_ns = self._postponed_ns = outage.end_ns
            self.advance(now_ns)


class Deadline(Guard[DeadlineMiss]):
    """Times commands and policy steps apart: a sender thread can repeat old targets while the policy hangs.

    When one topic resumes after all were silent, it stops waiting for the others: the next controller may have no tap.
    """

    name, bit = "deadline_miss", 1
    settings_type = DeadlineMiss
    signals = ("commanded_position", "commanded_effort", "commanded_velocity", "action_source")
    revokes_to = "baseline"

    def __init__(self, settings: DeadlineMiss, profile: Profile) -> None:
        super().__init__(settings, profile)
        self._silences: dict[str, CommandSilence] = {}
        self._sensors: Stale | None = None
        # Until when each ended run's messages are ignored. None stands for any run, and "" for messages with none.
        self._ignored: deque[tuple[str | None, int]] = deque(maxlen=MAX_RUNS)

    @classmethod
    def limits(cls, settings: DeadlineMiss, robot: Robot | None) -> dict[str, Range]:
        return {"tick_latency": (-math.inf, settings.limit_s)}

    def meet_others(self, guards: Mapping[str, Guard[Any]]) -> None:
        # A dead link is left to the guard on the sensors only if that one would revoke too.
        if isinstance(stale := guards.get(Stale.name), Stale) and (stale.action != "record" or self.action == "record"):
            self._sensors = stale

    def wants(self, channel: Channel, role: Role, signals: frozenset[str]) -> bool:
        # Arm commands come and go over a controller that stays in charge.
        return role.name != "arm_command" and super().wants(channel, role, signals)

    def observe(self, samples: Samples) -> None:
        named = samples.get("run_id")
        sent = list(zip(samples.times_ns, named.values if named else [""] * len(samples.times_ns), strict=True))
        if source := samples.get("action_source"):
            self._beat(
                samples.source, [row for row, kind in zip(sent, source.values, strict=True) if kind != SOURCE_NONE]
            )
        elif not samples.get("sender") and (damped := passive(samples)):
            # LowCmd can't say that it is the last. Controllers leave the robot damped when they exit.
            for is_damped, run in groupby(zip(sent, damped, strict=True), itemgetter(1)):
                rows = [row for row, _ in run]
                if not is_damped:
                    self._beat(samples.source, rows)
                elif silence := self._silences.get(samples.source):
                    silence.advance(rows[0][0])
                    silence.disarm(rows[0][0], "the controller left the robot damped")
        elif any(map(samples.get, COMMAND_SIGNALS)):
            self._beat(samples.source, sent)

    def end_run(self, time_ns: int, run_id: str) -> None:
        """Only the topics that no other run is sending on are disarmed."""
        others = {
            topic: [
                run
                for run, sent_ns in silence.sent_ns.items()
                if run not in ("", run_id) and time_ns - sent_ns < VACANT_NS
            ]
            for topic, silence in self._silences.items()
            if run_id
        }
        alone = not any(others.values())
        for topic, silence in self._silences.items():
            if alone or (run_id in silence.sent_ns and not others[topic]):
                self.end_latch(silence, time_ns)
            silence.sent_ns.pop(run_id, None)
        if alone:
            self._ignored.append(("", time_ns + max(UNNAMED_STRAGGLERS_NS, to_ns(self.settings.limit_s))))
            super().end_run(time_ns, run_id)
        self._ignored.append((run_id or None, time_ns + STRAGGLERS_NS))

    def missing(self) -> str:
        return "a command or a policy step"

    def _beat(self, source: str, sent: Sequence[tuple[int, str]]) -> None:
        for ended, until_ns in self._ignored:
            if sent and sent[0][0] <= until_ns:
                sent = [(time_ns, run) for time_ns, run in sent if time_ns > until_ns or ended not in (None, run)]
        if source not in self._silences:
            silence = CommandSilence(source or "the controller", self.settings, self.changes, self._sensors)
            self._silences[source] = self.latches[source, "silence"] = silence
        if not sent:
            return
        silence, back = self._silences[source], all(silence.is_silent for silence in self._silences.values())
        silence.beat([time_ns for time_ns, _ in sent])
        silence.sent_ns.update((run, time_ns) for time_ns, run in sent)
        while len(silence.sent_ns) > MAX_RUNS:
            del silence.sent_ns[min(silence.sent_ns, key=silence.sent_ns.__getitem__)]
        if back:  # It may be another controller, which has no tap or commands on another topic.
            for other in self._silences.keys() - {source}:
                self._silences[other].disarm(sent[0][0], f"{other} did not resume when {source} did")
