"""What to record from one topic."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field

from g1_flight_recorder.profile.base import MessageType, Number, PreWindow, Seconds, Section, Size, Topic
from g1_flight_recorder.profile.signal_fields import SignalFields

MIB = 1 << 20

RoleName = Literal[
    "none",
    "imu",
    "joints",
    "base",
    "contacts",
    "policy_step",
    "command",
    "ack",
    "keyframe",
    "shadow_step",
    "guard_event",
    "authority",
    "identity",
    "low_state",
    "low_command",
    "arm_command",
    "torso_imu",
    "battery",
    "remote",
    "user_signals",
]
Rate = Annotated[Number, Field(ge=1e-4, le=1e6)]


class Channel(Section):
    """One recorded topic. Only `topic` is required."""

    topic: Topic
    type: MessageType | None = Field(default=None, description="Found from the publishers if left out.")
    role: RoleName | None = Field(
        default=None, description="Which named signals it gives. Follows from the type if left out."
    )
    signals: SignalFields = Field(default={}, description="For a type that has no role: the field of each signal.")
    rate_hz: Rate | None = Field(default=None, description="Its nominal rate. Without one it has no gaps by time.")
    max_bytes: Size = Field(default=8 * MIB, ge=256, le=1 << 36, description="The size of its ring.")
    pre_window_s: PreWindow | None = Field(default=None, description="Its own pre-window.")
    post_window_s: Seconds | None = Field(default=None, description="Its own post-window.")
    max_rate_hz: Rate | None = Field(default=None, description="Keep no more than this many messages a second.")
    best_effort: bool = Field(
        default=False, description="Subscribe so that the recorder can never hold a publisher back."
    )
    optional: bool = Field(default=False, description="It may be silent without failing a gate.")
    sensitive: bool = Field(default=False, description="Leave it out of reports and exports unless asked for.")
    units: dict[str, str] = Field(default={}, description="Units by field, for the manifest.")
    frame: str | None = Field(default=None, description="Its coordinate frame, if the messages name none.")

    @property
    def kept_rate_hz(self) -> float | None:
        """The rate after thinning, if the channel is periodic."""
        return self.rate_hz and min(self.rate_hz, self.max_rate_hz or self.rate_hz)


RUN_IDENTITY = "/run_identity"
# Where an arbiter reports a fallback, and a controller the end of its run.
CONTROLLER_EVENTS = "/controller_event"

# Recorded whatever the profile lists.
ALWAYS_RECORDED = (
    Channel(topic="/guard_event", type="g1_flight_recorder/msg/GuardEvent", max_bytes=MIB),
    Channel(topic="/authority", type="g1_flight_recorder/msg/Authority", max_bytes=MIB),
    Channel(topic=RUN_IDENTITY, type="g1_flight_recorder/msg/RunIdentity", max_bytes=MIB),
)
DEFAULT_CHANNELS = tuple(Channel(topic=topic) for topic in ("/imu", "/joint_states", "/policy_step", "/actuator_ack"))
