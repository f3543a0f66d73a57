"""Tells a sensor that has died from a robot that was switched off, and remembers a sensor's last gaps."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.safety.commands import COMMAND_SIGNALS, passive
from g1_flight_recorder.safety.latch import Change
from g1_flight_recorder.safety.samples import Samples
from g1_flight_recorder.safety.silence import SilenceLatch

# After this long with no command, the last one may no longer be in force: a built-in controller can take over unseen.
COMMAND_HOLDS_NS = 1_000_000_000
# A damped robot at rest has less than this on every joint, and one that stands has more on some.
LIMP_TORQUE_NM = 4.0


class Damping:
    """Whether the robot was last told to be passive, on every topic that commands it."""

    def __init__(self) -> None:
        self._since_ns: dict[str, int | None] = {}
        self._sent_ns: dict[str, int] = {}
        self._state: Samples | None = None

    def take_state(self, samples: Samples) -> None:
        """Keep a sensor's latest samples, if they have the joints' torques."""
        if samples.has("joint_torque"):
            self._state = samples

    def take_commands(self, samples: Samples) -> bool:
        """True if these are commands, and the last of them drives the joints."""
        if not any(map(samples.get, COMMAND_SIGNALS)):
            return False
        source, since_ns = samples.source, None
        if flags := passive(samples):
            since_ns = self._since_ns.get(source)
            for time_ns, is_passive in zip(samples.times_ns, flags, strict=True):
                since_ns = None if not is_passive else time_ns if since_ns is None else since_ns
        self._since_ns[source], self._sent_ns[source] = since_ns, samples.times_ns[-1]
        return since_ns is None

    def was_damped(self, time_ns: int) -> bool:
        """Whether it has been damped from `time_ns` or earlier. Damping in answer to a dead sensor doesn't count."""
        if not self._sent_ns:
            return False
        latest_ns = max(self._sent_ns.values())
        since = (
            self._since_ns[topic] for topic, sent_ns in self._sent_ns.items() if latest_ns - sent_ns < COMMAND_HOLDS_NS
        )
        if any(since_ns is None or since_ns > time_ns for since_ns in since):
            return False
        torque = self._state and self._state.get("joint_torque")
        driven = torque and (np.abs(torque.values[-1]) > LIMP_TORQUE_NM).any()
        return time_ns - latest_ns < COMMAND_HOLDS_NS or not driven


class SensorSilence(SilenceLatch):
    """The silence of one sensor's topic.

    Attributes:
        usual_ns: A longer time between two messages is a gap.
        switched_off: It fell silent while the robot was damped, which is no fault.
    """

    def __init__(
        self, topic: str, settings: GuardSettings, changes: list[Change], limit_ns: int, usual_ns: int, damping: Damping
    ) -> None:
        super().__init__(topic, settings, changes, limit_ns)
        self.part, self.usual_ns, self.switched_off = topic, usual_ns, False
        self._damping = damping
        self._seen_ns: int | None = None
        self._gaps: deque[tuple[int, int]] = deque(maxlen=256)

    def beat(self, times_ns: Sequence[int]) -> None:
        before_ns = times_ns[0] if self._seen_ns is None else self._seen_ns
        if times_ns[-1] - before_ns > self.usual_ns:
            self._gaps.extend(pair for pair in pairwise([before_ns, *times_ns]) if pair[1] - pair[0] > self.usual_ns)
        super().beat(times_ns)
        self._seen_ns, self.switched_off = times_ns[-1], False

    def gap_at(self, time_ns: int) -> tuple[int, int | None] | None:
        """The messages before and after a gap that `time_ns` lies in. The second is None while the gap lasts."""
        if self._seen_ns is not None and self._seen_ns <= time_ns:
            return self._seen_ns, None
        return next((gap for gap in self._gaps if gap[0] <= time_ns < gap[1]), None)

    def _run_out(self, due_ns: int, now_ns: int) -> None:
        if not self._expected and self._damping.was_damped(self._last_ns):
            self.switched_off = True
            self.disarm(due_ns, f"{self.name} stopped while the robot was damped, as when it is switched off")
        else:
            super()._run_out(due_ns, now_ns)
