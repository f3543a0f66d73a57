"""Limits for the timeline. docs/analysis.md describes them."""

from __future__ import annotations

from typing import Annotated

from pydantic import AfterValidator, Field

from g1_flight_recorder.profile.base import Number, Positive, PreWindow, Seconds, Section


def _ordered(ends: tuple[float | None, float | None]) -> tuple[float | None, float | None]:
    if ends == (None, None):
        raise ValueError("expected [least, greatest], with null for at most one of them")
    if ends[0] is not None and ends[1] is not None and ends[0] > ends[1]:
        raise ValueError("expected the least value first")
    return ends


Range = Annotated[tuple[Number | None, Number | None], AfterValidator(_ordered)]


class Onsets(Section):
    """How the timeline judges signals. One that has no limit here is held against healthy behaviour."""

    baseline_s: PreWindow | None = Field(
        default=None, description="How much of the window's start is healthy. Left out: a third of the pre-window."
    )
    margin: Number = Field(default=0.7, ge=0, description="Widens the healthy range by this share of it, each way.")
    hold_s: Seconds = Field(default=0.01, description="How long a measured signal must stay outside its range.")
    raw_action: Positive | None = Field(default=None, description="The greatest size of any raw action.")
    arms_range: Positive | None = Field(default=None, description="How far from the default pose, in rad.")
    waist_range: Positive | None = Field(default=None, description="How far from the default pose, in rad.")
    legs_range: Positive | None = Field(default=None, description="How far from the default pose, in rad.")
    tracking_error: Positive | None = Field(default=None, description="Target minus position, in rad.")
    torque_saturation: Positive | None = Field(default=None, le=1, description="The share of the torque limit.")
    torque_mismatch: Positive | None = Field(default=None, description="Torque beyond what the commands allow, in N m.")
    command_delay: Positive | None = Field(default=None, description="From a command to its torque, in s.")
    sensor_age: Positive | None = Field(default=None, description="In s.")
    tick_latency: Positive | None = Field(default=None, description="In s.")
    silence: Positive = Field(default=0.05, description="In s. A slow channel gets three of its periods.")
    tilt: Positive | None = Field(default=None, description="In rad.")
    base_height: Positive | None = Field(default=None, description="The least height, in m.")
    angular_velocity: Positive | None = Field(default=None, description="About any axis, in rad/s.")
    lateral_velocity: Positive | None = Field(default=None, description="In m/s.")
    foot_gap: Positive | None = Field(default=None, description="The least distance between the feet, in m.")
    joints: dict[str, Range] = Field(default={}, description="[least, greatest] position in rad, by joint.")
    signals: dict[str, Range] = Field(default={}, description="[least, greatest] for any other named signal.")
