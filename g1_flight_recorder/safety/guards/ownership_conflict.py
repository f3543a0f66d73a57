"""Two controllers command the robot."""

from __future__ import annotations

from collections import deque

from pydantic import Field

from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.safety.guards.base import LARGEST, Guard
from g1_flight_recorder.safety.latch import ChangeDetail
from g1_flight_recorder.safety.runs import VACANT_NS
from g1_flight_recorder.safety.samples import Samples

# Two senders take turns. Under a debounce, the owner's commands end a conflict only this long after the other's last.
TURN_NS = 500_000_000


class OwnershipConflict(GuardSettings):
    """More than one controller."""

    allow: tuple[str, ...] = Field(default=(), description="Controllers or ROS nodes that may send beside the owner.")
    max_publishers: int = Field(default=1, ge=1, description="For commands that name no sender, such as LowCmd.")


class Ownership(Guard[OwnershipConflict]):
    """Goes by each command's `sender`, a controller and a run id. For commands with none, it counts publishers."""

    name, bit = "ownership_conflict", 7
    settings_type = OwnershipConflict
    signals = ("sender", "publishers")
    revokes_to = "damp"

    def __init__(self, settings: OwnershipConflict, profile: Profile) -> None:
        super().__init__(settings, profile)
        self._owner, self._owner_sent_ns = profile.authority.owner, 0
        self._runs: deque[str] = deque(maxlen=16)
        self._contested_until_ns = -1

    def observe(self, samples: Samples) -> None:
        if senders := samples.get("sender"):
            self._judge_senders(samples, senders.values.tolist())
        if count := samples.get("publishers"):
            latch = self.latch(samples.source, f"the number of publishers on {samples.source}", on_commands=True)
            latch.bound(samples.times_ns, count, -LARGEST, self.settings.max_publishers, 0.0, "")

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
