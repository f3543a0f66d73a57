"""Two controllers command the robot."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field

import numpy as np
from pydantic import Field

from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.safety.guards.base import LARGEST, Guard
from g1_flight_recorder.safety.latch import ChangeDetail
from g1_flight_recorder.safety.runs import VACANT_NS
from g1_flight_recorder.safety.samples import Samples
from g1_flight_recorder.signals.role import Role, Values

# Two senders take turns. Under a debounce, the owner's commands end a conflict only this long after the other's last.
TURN_NS = 500_000_000
# DDS lists a publisher that crashed until its lease ends: 10 s in Cyclone DDS, and 20 s in Fast DDS.
LINGERS_NS = 25_000_000_000
STOPPED_NS = 200_000_000


@dataclass
class _Publishers:
    """Those of one topic. The ones that were there when its commands stopped may have crashed, and don't count."""

    listed: set[Hashable] = field(default_factory=set)
    sending: set[Hashable] = field(default_factory=set)
    stopped_ns: dict[Hashable, int] = field(default_factory=dict)
    sent_ns: int = 0

    def note_commands(self, first_ns: int, last_ns: int) -> None:
        self._note_silence(first_ns)
        self.sending, self.sent_ns = self.listed, last_ns

    def count(self, listed: Collection[Hashable], now_ns: int) -> int:
        self._note_silence(now_ns)
        self.listed = set(listed)
        self.stopped_ns = {key: at_ns for key, at_ns in self.stopped_ns.items() if now_ns - at_ns < LINGERS_NS}
        if self.sending and self.listed <= self.stopped_ns.keys():  # Commands are back, and nobody else is there.
            self.stopped_ns.clear()
        return len(self.listed - self.stopped_ns.keys()) or min(len(self.listed), 1)

    def _note_silence(self, now_ns: int) -> None:
        if now_ns - self.sent_ns > STOPPED_NS:
            self.stopped_ns |= dict.fromkeys(self.sending, self.sent_ns)
            self.sending = set()


class OwnershipConflict(GuardSettings):
    """More than one controller."""

    allow: tuple[str, ...] = Field(default=(), description="Controllers or ROS nodes that may send beside the owner.")
    max_publishers: int = Field(default=1, ge=1, description="For commands that name no sender, such as LowCmd.")


class Ownership(Guard[OwnershipConflict]):
    """Goes by each command's `sender`, a controller and a run id. For commands with none, it counts publishers."""

    name, bit = "ownership_conflict", 7
    settings_type = OwnershipConflict
    signals = ("sender",)
    revokes_to = "damp"

    def __init__(self, settings: OwnershipConflict, profile: Profile) -> None:
        super().__init__(settings, profile)
        self._owner, self._owner_sent_ns = profile.authority.owner, 0
        self._runs: deque[str] = deque(maxlen=16)
        self._contested_until_ns = -1
        self._publishers: defaultdict[str, _Publishers] = defaultdict(_Publishers)

    def wants(self, channel: Channel, role: Role, signals: frozenset[str]) -> bool:
        return role.name == "low_command" or super().wants(channel, role, signals)

    def observe(self, samples: Samples) -> None:
        if senders := samples.get("sender"):
            self._judge_senders(samples, senders.values.tolist())
        else:
            self._publishers[samples.source].note_commands(samples.times_ns[0], samples.times_ns[-1])

    def count_publishers(self, topic: str, nodes: Mapping[Hashable, str], now_ns: int) -> None:
        """Take the node name of each of a topic's publishers, by its id."""
        allowed = {name.strip("/") for name in self.settings.allow}
        if count := self._publishers[topic].count(
            [key for key in nodes if nodes[key].strip("/") not in allowed], now_ns
        ):
            latch = self.latch(topic, f"the number of publishers on {topic}", on_commands=True)
            latch.bound([now_ns], Values(np.array([count])), -LARGEST, self.settings.max_publishers, 0.0, "")

    def end_run(self, time_ns: int, run_id: str) -> None:
        super().end_run(time_ns, run_id)
        if not run_id or run_id in self._runs:  # It was the owner's run.
            self._owner = self.profile.authority.owner

    def missing(self) -> str:
        return "a command that names its controller, or a publisher of commands"

    def _judge_senders(self, samples: Samples, senders: list[tuple[str, str]]) -> None:
        times_ns, conflicts = [], []
        for time_ns, sender in zip(samples.times_ns, senders, strict=True):
            conflict = self._conflict(time_ns, *sender)
            if conflict and self.settings.debounce_s:
                self._contested_until_ns = time_ns + TURN_NS
            if conflict or time_ns > self._contested_until_ns:
                times_ns.append(time_ns)
                conflicts.append(conflict)
        latch = self.latch(samples.source, "a command", on_commands=True)
        latch.judge(times_ns, [bool(found) for found in conflicts], lambda row: conflicts[row] or ChangeDetail())

    def _conflict(self, time_ns: int, controller: str, run_id: str) -> ChangeDetail | None:
        if controller in self.settings.allow and controller != self._owner:
            return None
        if self._owner is None or (not self.profile.authority.owner and time_ns - self._owner_sent_ns > VACANT_NS):
            self._owner = controller
        if controller != self._owner:
            return ChangeDetail(f"{controller} sent a command, and the owner is {self._owner}", controller)
        self._owner_sent_ns = time_ns
        # A new run may be a restart. It is a second copy if the run before it speaks again.
        if run_id not in self._runs:
            self._runs.append(run_id)
        elif run_id != self._runs[-1]:
            self._runs.remove(run_id)
            self._runs.append(run_id)
            return ChangeDetail(f"two runs of {controller} send commands: {self._runs[-2]} and {run_id}", controller)
        return None
