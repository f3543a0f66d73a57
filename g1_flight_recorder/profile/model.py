"""The whole profile."""

from __future__ import annotations

from collections import Counter

from pydantic import Field, field_validator, model_validator

from g1_flight_recorder.profile.base import Number, PreWindow, Seconds, Section, to_ns
from g1_flight_recorder.profile.channel import ALWAYS_RECORDED, DEFAULT_CHANNELS, Channel
from g1_flight_recorder.profile.onsets import Onsets
from g1_flight_recorder.profile.patterns import Patterns
from g1_flight_recorder.profile.robot import RobotSettings
from g1_flight_recorder.profile.safety import AuthoritySettings, Guards
from g1_flight_recorder.profile.storage import Rings, StoreSettings

MAX_CHANNELS = 500


class Profile(Section):
    """Every setting, for any robot. docs/recorder.md describes the keys."""

    pre_window_s: PreWindow = 3.0
    post_window_s: Seconds = 2.0
    slack_s: Seconds = Field(default=1.0, description="How much more than the pre-window the rings hold.")
    history_s: Seconds = Field(default=15.0, description="How late a request may be and still get its pre-window.")
    max_incident_s: Seconds = Field(
        default=10.0, description="New reasons extend an incident up to this long after t0."
    )
    healthy_period_s: Number | None = Field(
        default=None, gt=0, le=1e8, description="Save a healthy reference run this often."
    )
    deploy: str | None = Field(default=None, description="The deployed policy, to be kept beside the bundles.")
    deploy_sha256: str | None = Field(
        default=None, pattern="^[0-9a-f]{64}$", description="Set by the program: names the copy in .deployments/."
    )
    channels: tuple[Channel, ...] = Field(default=DEFAULT_CHANNELS, min_length=1, max_length=MAX_CHANNELS)
    patterns: Patterns = Patterns()
    robot: RobotSettings = RobotSettings()
    guards: Guards = Guards()
    authority: AuthoritySettings = AuthoritySettings()
    onsets: Onsets = Onsets()
    rings: Rings = Rings()
    store: StoreSettings = StoreSettings()

    @field_validator("patterns", "robot", "guards", "authority", "onsets", "rings", "store", mode="before")
    @classmethod
    def _section_may_be_empty(cls, section: object) -> object:
        """YAML reads a heading whose lines are all commented out as null."""
        return {} if section is None else section

    @field_validator("channels")
    @classmethod
    def _each_topic_once(cls, channels: tuple[Channel, ...]) -> tuple[Channel, ...]:
        for topic, count in Counter(channel.topic for channel in channels).items():
            if count > 1:
                raise ValueError(f"{topic} is listed {count} times; list each topic once")
        return channels

    @model_validator(mode="after")
    def _healthy_captures_do_not_overlap(self) -> Profile:
        if self.healthy_period_s is not None and self.healthy_period_s <= self.post_window_s:
            raise ValueError(f"healthy_period_s must be longer than post_window_s ({self.post_window_s:g})")
        return self

    @property
    def recorded(self) -> tuple[Channel, ...]:
        """The listed channels, then those that are always recorded."""
        listed = {channel.topic for channel in self.channels}
        return self.channels + tuple(channel for channel in ALWAYS_RECORDED if channel.topic not in listed)

    @property
    def expected_topics(self) -> set[str]:
        """The topics whose silence is worth a word. A run may have no guards and no identity."""
        return {channel.topic for channel in self.channels if not channel.optional} - {c.topic for c in ALWAYS_RECORDED}

    @property
    def nodes(self) -> tuple[str, ...]:
        """The nodes that this profile needs."""
        return ("recorder", *(["authority"] if self.guards.bits() else []), *(["relay"] if self.robot.tap else []))

    def pre_ns(self, channel: Channel) -> int:
        """The pre-window of `channel`."""
        return to_ns(channel.pre_window_s or self.pre_window_s)

    def post_ns(self, channel: Channel) -> int:
        """The post-window of `channel`."""
        return to_ns(self.post_window_s if channel.post_window_s is None else channel.post_window_s)

    def hold_ns(self, channel: Channel) -> int:
        """How far back the ring of `channel` reaches."""
        return self.pre_ns(channel) + to_ns(self.slack_s)

    @property
    def latest_request_ns(self) -> int:
        """How long after its t0 a request still gets its whole pre-window."""
        return to_ns(max(self.history_s, self.slack_s))
