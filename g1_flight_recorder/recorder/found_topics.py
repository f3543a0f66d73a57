"""Takes the topics that match a profile's patterns as channels, within one memory budget.

Nothing says how fast such a topic is. So its ring starts small, and grows whenever it would otherwise lose part of
its window. One step takes at most half of what is left of the budget, so a camera leaves room for small topics.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from pydantic import ValidationError

from g1_common.errors import name_some
from g1_flight_recorder.bundle.records import HEADER_BYTES, Sample
from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.channel import MIB
from g1_flight_recorder.profile.model import MAX_CHANNELS
from g1_flight_recorder.recorder.capture import Capture
from g1_flight_recorder.signals.channel_roles import role_of

FIRST_BYTES = 64 << 10
GROWTH = 1.5
MAX_HISTORY_BYTES = 32 * MIB
# What the recorder itself says is no evidence, and neither is a hidden topic, which has a part that begins with _.
_NEVER = re.compile(r"/(recorder_status|incident_committed)$|/_")
_PRIVATE_TYPES = re.compile("Image|Video|Audio")
# These go to the journal too, as every channel does that is not optional.
_STATE_ROLES = ("imu", "joints", "low_state")


def matching_topics(profile: Profile, topics: Iterable[str]) -> list[str]:
    """Those that the profile doesn't list, and takes by a pattern."""
    unlisted = set(topics) - {channel.topic for channel in profile.recorded}
    return sorted(topic for topic in unlisted if profile.patterns.match(topic) and not _NEVER.search(topic))


class FoundTopics:
    """Adds channels to a capture, and grows their rings."""

    def __init__(self, capture: Capture, log: Callable[[str], None]) -> None:
        self._capture, self._log = capture, log
        self._patterns = capture.profile.patterns
        self._costs: dict[int, int] = {}  # By channel number, the bytes of its ring and its history.
        self._left_out: set[str] = set()
        self._cramped: set[int] = set()

    def new_among(self, topics: Iterable[str]) -> list[str]:
        """The topics that `add` should be given."""
        return matching_topics(self._capture.profile, set(topics) - self._left_out)

    def add(self, topic: str, type_name: str, *, latched: bool) -> None:
        """Record a topic from now on, or say why not."""
        if not (pattern := self._patterns.match(topic)):
            return
        settings = {
            "max_bytes": min(FIRST_BYTES, pattern.max_bytes or FIRST_BYTES),
            # A latched message from before the subscription comes only to a reliable one.
            "best_effort": not latched,
            "sensitive": bool(_PRIVATE_TYPES.search(type_name)),
        } | pattern.model_dump(exclude={"topic", "max_bytes"}, exclude_none=True)
        try:
            channel = Channel(topic=topic, **settings)  # type: ignore[arg-type]
        except ValidationError:
            return self._leave_out(topic, "its name is not one that ROS allows")
        self.adopt([channel.model_copy(update={"optional": role_of(channel, type_name).name not in _STATE_ROLES})])

    def adopt(self, channels: Iterable[Channel]) -> None:
        """Record these, such as those that the run before a crash had found."""
        for channel in channels:
            cost = self._cost(channel, channel.max_bytes)
            if len(self._capture.buffers) >= MAX_CHANNELS:
                self._leave_out(channel.topic, f"a recorder takes at most {MAX_CHANNELS} topics")
            elif cost > self._room_bytes() or channel.max_bytes > self._free_bytes():
                self._leave_out(channel.topic, self._lack(of_budget=cost > self._room_bytes()))
            else:
                try:
                    self._capture.add_channel(channel, cost - channel.max_bytes)
                    self._costs[len(self._capture.buffers) - 1] = cost
                except OSError as error:
                    self._leave_out(channel.topic, f"its ring can't be made: {error.strerror}")

    def make_room(self, batches: Mapping[int, Sequence[Sample]]) -> None:
        """Grow the rings that these samples would push young records out of."""
        capture = self._capture
        for number in self._costs.keys() & batches.keys():
            buffer, samples = capture.buffers[number], batches[number]
            ring, channel = buffer.ring, buffer.channel
            new_bytes = sum(HEADER_BYTES + len(sample[0]) for sample in samples)
            if samples and channel.max_rate_hz and not buffer.latched:  # Thinning will keep only some.
                kept = 1 + channel.max_rate_hz * (samples[-1][1] - samples[0][1]) / 1e9
                new_bytes = int(new_bytes * min(kept / len(samples), 1))
            if ring.used_bytes + new_bytes <= ring.capacity:
                continue
            horizon = (capture.clock.epoch, capture.clock.now_ns - capture.profile.hold_ns(channel))
            if (needed_bytes := new_bytes + ring.bytes_after(horizon)) > ring.capacity:
                self._grow(number, channel, round(GROWTH * needed_bytes))

    def _grow(self, number: int, channel: Channel, wanted_bytes: int) -> None:
        pattern = self._patterns.match(channel.topic)
        wanted_bytes = min(wanted_bytes, (pattern and pattern.max_bytes) or wanted_bytes)
        # One that was cut short stays as it is, since ever smaller steps would use up the budget after all.
        if wanted_bytes <= channel.max_bytes or number in self._cramped:
            return
        affordable_bytes = self._largest(channel, self._costs[number] + self._room_bytes() // 2)
        size = min(wanted_bytes, affordable_bytes, channel.max_bytes + self._free_bytes() // 2)
        try:
            if size > channel.max_bytes:
                self._capture.grow(number, size, self._cost(channel, size) - size)
                self._costs[number] = self._cost(channel, size)
        except OSError:
            size = channel.max_bytes
        if size < wanted_bytes:
            self._cramped.add(number)
            why = self._lack(of_budget=size >= affordable_bytes)
            self._log(
                f"{channel.topic} may not keep its whole window, because {why}. "
                "Thin it with max_rate_hz, exclude it, or allow more memory."
            )

    def _history_ratio(self, channel: Channel) -> float:
        profile = self._capture.profile
        return (profile.pre_ns(channel) + profile.latest_request_ns) / profile.hold_ns(channel)

    def _cost(self, channel: Channel, ring_bytes: int) -> int:
        return ring_bytes + min(int(ring_bytes * self._history_ratio(channel)), MAX_HISTORY_BYTES)

    def _largest(self, channel: Channel, cost: int) -> int:
        """The largest ring that costs no more."""
        return max(int(cost / (1 + self._history_ratio(channel))), cost - MAX_HISTORY_BYTES)

    def _room_bytes(self) -> int:
        return self._patterns.max_bytes - sum(self._costs.values())

    def _free_bytes(self) -> int:
        """By how much the rings may grow, and still leave room for an incident of twice their size."""
        rings_bytes = sum(buffer.ring.capacity for buffer in self._capture.buffers)
        return max(self._capture.workspace.free_bytes() - 2 * rings_bytes, 0) // 3

    def _lack(self, *, of_budget: bool) -> str:
        if of_budget:
            return f"too little is left of the {self._patterns.max_bytes / MIB:.0f} MiB for topics that patterns take"
        return f"{self._capture.workspace.root.parent} has too little room"

    def _leave_out(self, topic: str, why: str) -> None:
        self._left_out.add(topic)
        self._log(f"{topic!r} is not recorded, because {why}.")
        names = name_some(sorted(self._left_out))
        self._capture.remark = f"These topics matched a pattern and could not be recorded: {names}."
