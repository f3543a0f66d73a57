"""A robot's joints and links as a profile and a manifest hold them. `robots/` says what each field means."""

from __future__ import annotations

from pydantic import Field, model_validator

from g1_flight_recorder.profile.base import Section

MAX_PARTS = 2000

Point = tuple[float, float, float]


class JointDescription(Section):
    """One joint."""

    name: str
    lower_rad: float | None = None
    upper_rad: float | None = None
    torque_limit_nm: float | None = Field(default=None, gt=0)
    speed_limit_rad_s: float | None = Field(default=None, gt=0)
    armature_kg_m2: float = 0.0


class LinkDescription(Section):
    """One rigid part."""

    name: str
    parent: str | None = None
    joint: str | None = None
    offset_m: Point = (0.0, 0.0, 0.0)
    turn: tuple[float, float, float, float] = (1.0, 0.0, 0.0, 0.0)
    axis: Point = (0.0, 0.0, 1.0)
    mass_kg: float = 0.0
    centre_of_mass_m: Point = (0.0, 0.0, 0.0)
    inertia_kg_m2: tuple[float, float, float, float, float, float] = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


class BoneDescription(Section):
    """One capsule of a link's shape."""

    link: str
    start_m: Point
    end_m: Point
    radius_m: float
    joints: tuple[str, ...] = ()


class FootDescription(Section):
    """One foot."""

    link: str
    sole_m: Point
    radius_m: float = 0.0


class RobotDescription(Section):
    """A robot that is not a shipped one."""

    joints: tuple[JointDescription, ...] = Field(min_length=1, max_length=MAX_PARTS)
    links: tuple[LinkDescription, ...] = Field(default=(), max_length=MAX_PARTS)
    bones: tuple[BoneDescription, ...] = Field(default=(), max_length=MAX_PARTS)
    feet: tuple[FootDescription, ...] = Field(default=(), max_length=MAX_PARTS)

    @model_validator(mode="after")
    def _links_form_a_tree(self) -> RobotDescription:
        seen: set[str] = set()
        for link in self.links:
            if link.name in seen or (link.parent not in seen if seen else link.parent):
                raise ValueError(f"the link {link.name} must be listed once, after its parent")
            seen.add(link.name)
        if unknown := {*(bone.link for bone in self.bones), *(foot.link for foot in self.feet)} - seen:
            raise ValueError(f"there is no link {min(unknown)}")
        return self
