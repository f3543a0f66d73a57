"""The model of manifest.json. docs/manifest.schema.json is made from it."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from g1_flight_recorder.bundle.incident import (
    MAX_REASONS,
    Bits,
    ChannelFacts,
    ClockEvent,
    Drops,
    Incident,
    Nanoseconds,
    Origin,
    Qos,
    Reason,
    Run,
    Sender,
    Status,
    Stored,
)
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import to_ns

FORMAT_VERSION = 1
_NO_ENCODING: Literal["ros2msg"] = "ros2msg"

GapCause = Literal["silence", "lost", "oversize", "torn"]
GuardState = Literal["ok", "tripped", "unavailable"]
RollbackResult = Literal[
    "settled_upright", "settled_fallen", "still_diverging", "not_followed", "no_ack", "not_attempted", "unknown"
]


class Window(Stored):
    """The time that the bundle covers, (start_ns, end_ns] on the window clock."""

    clock_id: str
    """Either sim, or the boot id of the recorder's monotonic clock."""
    t0_ns: Nanoseconds
    start_ns: Nanoseconds
    end_ns: Nanoseconds
    log_offset_ns: Nanoseconds
    """Window time plus this is the MCAP's log_time."""
    episode_start_ns: Nanoseconds | None = None
    """No channel has to reach further back than this."""


class Trigger(Stored):
    """Why the bundle exists."""

    first_reason: str
    guard_bits: Bits
    guards: list[str]
    """The names of the bits that are set."""
    reasons: list[Reason] = Field(min_length=1, max_length=MAX_REASONS)
    wall_time: str
    """t0 in ISO 8601; for a simulated clock, when the request came."""
    unlisted_requests: int = 0
    """Requests whose text didn't fit in the list of reasons."""
    repeat_of: str | None = None
    """The first incident of the storm that this one repeats."""
    healthy: bool = False
    """Captured on the profile's period, as a baseline."""


class RobotIdentity(Stored):
    """The robot, by the run identity or else by the profile."""

    name: str | None = None
    hardware_revision: str | None = None
    joint_order: list[str] = []


class PolicyIdentity(Stored):
    """One policy of the run."""

    name: str
    checkpoint_path: str
    checkpoint_sha256: str
    normalizer_path: str
    normalizer_sha256: str
    format: str
    dtype: str
    device: str
    joint_order: list[str]
    action_scale: list[float]
    default_pose: list[float]
    recurrent_names: list[str]


class RunIdentity(Stored):
    """The run that was in control at t0. Text that the controller didn't give is empty."""

    run_id: str
    controller: str
    source_revision: str
    config_sha256: str
    seed: str
    scenario: str
    baseline: PolicyIdentity | None
    candidate: PolicyIdentity | None
    mode: str
    alpha: float
    control_period_s: float
    envelope_min: list[float]
    envelope_max: list[float]
    extra: dict[str, str]

    @property
    def policies(self) -> list[PolicyIdentity]:
        """The candidate, then the baseline, where they exist."""
        return [policy for policy in (self.candidate, self.baseline) if policy]


class GuardRecord(Stored):
    """A guard's state as the authority reported it."""

    bit: int | None
    at_trigger: GuardState
    at_end: GuardState
    first_trip_ns: Nanoseconds | None = None
    """When it was first tripped inside the window, whatever its state at those two moments."""


class Rollback(Stored):
    """What the post-window shows of the fallback."""

    result: RollbackResult
    detail: str
    fallback: str | None = None
    """baseline or damp."""
    time_ns: Nanoseconds | None = None
    """When the fallback was ordered."""
    inferred: bool = False
    """The fallback or its acknowledgement was worked out from commands and feedback."""


class Fall(Stored):
    """Whether the robot fell inside the window, or lay fallen throughout."""

    fell: bool | None
    """Null if the bundle can't tell."""
    detail: str
    down: bool = False
    """It was on the ground at some time, whether it fell or lay down."""
    time_ns: Nanoseconds | None = None
    """When it was down, if that was inside the window."""
    began_ns: Nanoseconds | None = None
    """When its tilt or height last left its earlier level."""
    judged_by: list[str] = []
    """Of tilt, height, and the height that the legs give, those that were known."""


class Clock(Stored):
    """How a source's clock relates to the window clock."""

    clock_id: str
    status: Literal["same", "estimated", "unsynchronised"]
    topic: str | None = None
    offset_ns: int | None = None
    """Window time minus this clock's time."""
    uncertainty_ns: int | None = None
    from_ns: Nanoseconds | None = None
    """The window time from which this holds. A clock that restarts has several entries."""


class Gap(Stored):
    """A stretch between two messages, or up to an edge of the window, in which some are missing."""

    start_ns: Nanoseconds
    end_ns: Nanoseconds
    missing: int
    cause: GapCause
    """silence: judged by the channel's pace. lost: shown by sequence numbers, or else by the robot's tick."""
    ticks: list[int] = []
    """The control ticks that had to do without the missing messages."""


class SenderRecord(Sender):
    """A publisher, and what the window has from it."""

    count: int | None = None
    """Null where the middleware doesn't tell who sent a message."""
    first_ns: Nanoseconds | None = None
    last_ns: Nanoseconds | None = None


class ChannelRecord(Stored):
    """One channel of the bundle."""

    topic: str
    stored_as: str
    type: str | None
    role: str
    count: int
    lost: int | None
    """Messages known to be missing inside the window; null where the source gives no way to tell."""
    start_ns: Nanoseconds
    end_ns: Nanoseconds
    first_ns: Nanoseconds | None
    last_ns: Nanoseconds | None
    gaps: list[Gap]
    drops: Drops
    expired_ns: Nanoseconds | None = None
    """The request came late, and the messages up to this time had aged out."""
    thinned: int = 0
    undecodable: int | None = None
    """Stored messages that don't fit their schema; null if the schema is not one that we read."""
    schema_sha256: str | None
    units: dict[str, str]
    frames: list[str]
    sensitive: bool
    offered_qos: tuple[Qos, ...]
    latched: int = 0
    """Messages from before the window, moved to its start."""
    publishers_seen: int
    """Different publishers whose messages the window may hold."""
    senders: list[SenderRecord] = Field(default_factory=list)
    sequences: int
    """Separate runs of sequence numbers in the window. More than one is a restart or a second publisher."""
    receive_uncertainty_ns: int
    problems: tuple[str, ...]


class FileRecord(Stored):
    """A file of the bundle."""

    name: str
    bytes: int
    sha256: str


class Manifest(Stored):
    """What an incident bundle holds, and where it came from."""

    format_version: Literal[1]
    incident_id: str
    status: Status
    created_at: str
    origin: Origin
    trigger: Trigger
    window: Window
    robot: RobotIdentity
    identity: RunIdentity | None
    policy_files: list[str] = Field(default_factory=list)
    """The SHA-256 of every checkpoint and normaliser that any run in the bundle names."""
    guards: dict[str, GuardRecord]
    rollback: Rollback
    fall: Fall | None = None
    """Null in a bundle from before this was recorded."""
    clocks: list[Clock]
    clock_events: list[ClockEvent]
    remarks: list[str]
    failed_gates: list[str] | None = None
    """Of the gates but offline_parity, those that failed when it was written. Null if they were not run."""
    gap_rules: int = 1
    """1: gaps are listed by rate_hz and by sequence numbers. 2: also by a channel's own pace and by the tick."""
    channels: list[ChannelRecord]
    files: list[FileRecord]
    profile_sha256: str
    profile: Profile

    def incident(self, definitions: dict[str, tuple[str, Literal["ros2msg", "ros2idl"], str]]) -> Incident:
        """The incident as its recorder knew it, given each topic's type, encoding and definition from the MCAP."""
        facts = {}
        for channel in self.channels:
            type_name, encoding, text = definitions.get(channel.topic) or (channel.type, _NO_ENCODING, "")
            facts[channel.topic] = ChannelFacts(
                type=type_name,
                encoding=encoding,
                definition=text,
                offered=channel.offered_qos,
                publishers_seen=channel.publishers_seen,
                senders=tuple(Sender(**s.model_dump()) for s in channel.senders if s.participant),
                receive_uncertainty_ns=channel.receive_uncertainty_ns,
            )
        window = self.window
        return Incident(
            incident_id=self.incident_id,
            run=Run(
                profile=self.profile,
                clock_id=window.clock_id,
                log_offset_ns=window.log_offset_ns,
                origin=self.origin,
                channels=facts,
            ),
            created_wall_ns=0,
            t0_ns=window.t0_ns,
            reasons=self.trigger.reasons,
            status=self.status,
            earliest_ns=window.start_ns + to_ns(self.profile.pre_window_s),
            held_until_ns=window.end_ns,
            cut_ns=window.end_ns,
            episode_start_ns=window.episode_start_ns,
            clock_events=self.clock_events,
            drops={channel.topic: channel.drops for channel in self.channels},
            expired_ns={c.topic: c.expired_ns for c in self.channels if c.expired_ns is not None},
        )
