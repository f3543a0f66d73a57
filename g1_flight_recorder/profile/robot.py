"""Which robot is recorded."""

from __future__ import annotations

from pydantic import Field

from g1_flight_recorder.profile.base import Section


class RobotSettings(Section):
    """What the profile says of the robot. A run identity, where there is one, says more."""

    name: str | None = Field(
        default=None, description="g1_29dof and g1_23dof bring their joints, limits and kinematics."
    )
    hardware_revision: str | None = None
    tap: bool = Field(default=False, description="Start the relay that a controller's tap talks to.")
