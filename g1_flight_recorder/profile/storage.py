"""Where the rings live, and how many bundles are kept."""

from __future__ import annotations

from pathlib import Path

from pydantic import Field

from g1_flight_recorder.profile.base import Number, Positive, Section, Size
from g1_flight_recorder.profile.channel import MIB


class Rings(Section):
    """The rings, which are files so that they outlive the recorder."""

    directory: Path = Field(default=Path("/dev/shm"), description="On a disk, they survive a power cut unthinned.")
    sync_period_s: Number = Field(default=1.0, ge=0.05, le=3600, description="How often the rings are flushed.")
    drain_period_s: Number = Field(default=0.05, ge=0.001, le=0.5, description="How often messages are taken from DDS.")


class StoreSettings(Section):
    """Limits on the output directory."""

    max_bytes: Size | None = Field(
        default=10 * 1024 * MIB, gt=0, description="The quota for bundles and stored policies."
    )
    min_free_bytes: Size = Field(
        default=256 * MIB, description="Old bundles are deleted to keep this much of the disk free."
    )
    max_age_days: Positive | None = Field(default=None, description="Bundles older than this are deleted.")
    max_pending: int = Field(default=8, ge=2, le=1000, description="How many incidents may wait for the disk.")
    writer_timeout_s: Positive = Field(
        default=20.0, description="A writer that makes no progress for this long is restarted."
    )
    policy_dirs: tuple[Path, ...] = Field(default=(), description="Policies are copied to .policies/ only from these.")
