"""What is known of a run and of an incident, apart from the messages.

This is stored beside the rings and in every spool. Several of the parts also appear in the manifest.
"""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.cdr.schema import Schema, schema_for
from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.resources import VERSION

MAX_REASON_CHARS = 200
MAX_NOTE_CHARS = 4000
MAX_REASONS = 128
MANUAL = "manual"
CRASH = "recorder_crash"
HEALTHY = "healthy"
WHOLE_RUN = "whole_run"

Status = Literal["complete", "cut_short", "salvaged"]
Nanoseconds = Annotated[int, Field(gt=-(1 << 62), lt=1 << 62)]
Bits = Annotated[int, Field(ge=0, lt=1 << 64)]


class Stored(BaseModel):
    """A part of a stored document."""

    model_config = ConfigDict(use_attribute_docstrings=True, ser_json_inf_nan="strings")


class Qos(Stored):
    """What a publisher offers."""

    model_config = ConfigDict(frozen=True)

    reliable: bool = True
    latched: bool = False


class Sender(Stored):
    """One publisher of a channel."""

    model_config = ConfigDict(frozen=True)

    number: int
    """The `publisher` in the rows of its messages, where the middleware tells who sent a message."""
    participant: str
    """The DDS participant. Publishers that share it are in one process."""
    name: str = ""
    """Its ROS node, or on plain DDS its program. Empty if it announces none."""
    where: str = ""
    """Its process id and computer, if it announces them."""


class ChannelFacts(Stored):
    """What was found out about a channel."""

    type: str | None = None
    encoding: Literal["ros2msg", "ros2idl"] = "ros2msg"
    definition: str = ""
    stamped: bool = False
    """Its messages begin with a time stamp."""
    offered: tuple[Qos, ...] = ()
    publishers_seen: int = 0
    """Different publishers whose messages the window may hold."""
    senders: tuple[Sender, ...] = ()
    """The latest of those publishers."""
    receive_uncertainty_ns: int = 0
    """How much earlier than its receive time a message may have arrived."""
    problems: tuple[str, ...] = ()

    @property
    def latched(self) -> bool:
        """Whether any publisher keeps its messages for late joiners."""
        return any(qos.latched for qos in self.offered)

    def reading_schema(self) -> Schema | None:
        """How to read its messages. None if their type is unknown, or not in a form that we read."""
        if not self.type or not self.definition or self.encoding != "ros2msg":
            return None
        try:
            return schema_for(self.type, self.definition)
        except DecodeError:
            return None


class Origin(Stored):
    """What made a bundle."""

    kind: Literal["recorder", "embedded", "cut", "replay"] = "recorder"
    source: str | None = None
    """The bag that it was cut from, or the incident that was replayed."""
    version: str = VERSION
    host: str | None = None
    boot_id: str | None = None
    ros_distro: str | None = None
    rmw: str | None = None
    namespace: str | None = None
    store_key: str | None = None
    """Names the output directory of a recorder, which deletes no bundle with another key."""


class Run(Stored):
    """One recorder from its start to its stop."""

    profile: Profile
    clock_id: str
    """The window clock: "sim", or the boot id for the monotonic clock."""
    log_offset_ns: Nanoseconds = 0
    """Added to window time, this gives MCAP's log_time: wall time for a monotonic clock, 0 for a simulated one."""
    origin: Origin = Field(default_factory=Origin)
    channels: dict[str, ChannelFacts] = {}
    salt: Annotated[int, Field(ge=0, lt=1 << 32)] = 0
    """Seeds the CRC of this run's records."""


class Reason(Stored):
    """A request to freeze, with any that repeated it."""

    reason: str = Field(max_length=MAX_REASON_CHARS)
    note: str = Field(default="", max_length=MAX_NOTE_CHARS)
    time_ns: Nanoseconds
    """When the violation was seen, on the window clock."""
    inferred: bool = False
    """The time is the request's arrival minus its age."""
    guard_bits: Bits = 0
    count: int = 1
    last_ns: Nanoseconds | None = None
    """The time of the last repeat."""
    request_id: str = ""


class ClockEvent(Stored):
    """Something that a clock did."""

    kind: Literal["wall_step", "unset", "pause", "restart"]
    time_ns: Nanoseconds
    """On the window clock; for a restart, the last reading before it."""
    amount_ns: Nanoseconds = 0
    """The size of a step, the real length of a pause, or the first reading after a restart."""
    epoch: int = 0
    """How many restarts came before it."""
    receive_ns: Nanoseconds = 0
    """When it began, on the monotonic clock."""


class Drops(Stored):
    """Messages inside the window that the recorder received and could not keep."""

    byte_bound: int = 0
    oversize: int = 0
    no_space: int = 0
    torn: int = 0


class Incident(Stored):
    """An incident, open or closed."""

    incident_id: str
    run: Run
    created_wall_ns: Nanoseconds
    t0_ns: Nanoseconds
    reasons: list[Reason] = Field(min_length=1, max_length=MAX_REASONS)
    status: Status = "complete"
    epoch: int = 0
    opened_receive_ns: Nanoseconds = 0
    extended_ns: Nanoseconds | None = None
    """The time of the latest new reason."""
    earliest_ns: Nanoseconds | None = None
    """The time of a request from before t0, whose pre-window is kept too."""
    held_until_ns: Nanoseconds | None = None
    """Every channel's window reaches at least this far."""
    cut_ns: Nanoseconds | None = None
    """No channel's window reaches further than this."""
    episode_start_ns: Nanoseconds | None = None
    """Nothing before this time belongs to the incident's episode, so no channel has to reach further back."""
    resumed_salt: Annotated[int, Field(ge=0, lt=1 << 32)] | None = None
    """The salt of a later run, which salvaged the incident and recorded the rest of it."""
    healthy: bool = False
    """Captured on the profile's period, as a baseline."""
    unlisted_requests: int = 0
    repeat_of: str | None = None
    """The first incident of the storm that this one repeats."""
    clock_events: list[ClockEvent] = []
    drops: dict[str, Drops] = {}
    expired_ns: dict[str, Nanoseconds] = {}
    """By topic, the newest time inside the window that had aged out of the ring when the request came."""
    remarks: list[str] = []
    """Anything else that a reader should know, in sentences."""

    @property
    def guard_bits(self) -> int:
        """Every bit that any request set."""
        bits = 0
        for reason in self.reasons:
            bits |= reason.guard_bits
        return bits

    def planned_end_ns(self, post_ns: int) -> int:
        """Where a post-window of this length ends, given the reasons so far."""
        latest_ns = self.t0_ns if self.extended_ns is None else self.extended_ns
        return min(latest_ns + post_ns, self.t0_ns + max(to_ns(self.run.profile.max_incident_s), post_ns))

    def window_ns(self, channel: Channel | None = None) -> tuple[int, int]:
        """The window (start, end] of a channel, or of the profile as a whole."""
        profile = self.run.profile
        pre_ns = profile.pre_ns(channel) if channel else to_ns(profile.pre_window_s)
        end_ns = self.planned_end_ns(profile.post_ns(channel) if channel else to_ns(profile.post_window_s))
        if self.held_until_ns is not None:
            end_ns = max(end_ns, self.held_until_ns)
        first_ns = self.t0_ns if self.earliest_ns is None else min(self.earliest_ns, self.t0_ns)
        return first_ns - pre_ns, end_ns if self.cut_ns is None else min(end_ns, self.cut_ns)


def follows_restart(restart: ClockEvent, receive_ns: int, stamp_ns: int) -> bool:
    """Whether a stamped message belongs to the run after `restart`. Around the restart, its stamp decides."""
    if receive_ns <= restart.receive_ns:
        return False
    return abs(stamp_ns - restart.amount_ns) < abs(stamp_ns - restart.time_ns)
