"""The rigid body of a whole recording. It is examined a few seconds at a time, so the cost grows linearly."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.analysis.body.balance import ForceBalance
from g1_flight_recorder.analysis.body.checks import BodyChecks
from g1_flight_recorder.analysis.body.effects import Effects
from g1_flight_recorder.analysis.body.feet import FootTracks
from g1_flight_recorder.analysis.body.fit import RobustFit
from g1_flight_recorder.analysis.body.frames import FRAME_S, BodySignals, Mask, SmoothFrames
from g1_flight_recorder.analysis.body.search import BodyFinding, dry_friction_nm, explain
from g1_flight_recorder.analysis.diagnosis.cause import Array, Cause, Confidence, NotCheckedError
from g1_flight_recorder.robots import Robot, RobotError

if TYPE_CHECKING:
    from g1_flight_recorder.analysis.diagnosis.view import IncidentView

# Each second costs more in a longer stretch. A recording that is only a little longer is still examined whole.
STRETCH_S = 5.0
OVERLAP_S = 0.6
LEAST_USABLE_S = 0.4
# A force that began before the fall is followed this far into it, to measure all of it.
INTO_THE_FALL_S = 0.4
# Nothing is ruled out if a gap this long lies in the last seconds before the fall.
MAX_UNSEEN_S, BEFORE_THE_FALL_S = 0.3, 1.5
# Above these misfits, in units of the expected error, confidence is not high, is low, and nothing is said at all.
# A real Go2 has 1 to 1.5.
CLEAN_MISFIT, POOR_MISFIT, MAX_MISFIT = 1.2, 3.5, 5.0


@dataclass(frozen=True, eq=False)
class BodyStretch:
    """What a few seconds show. Links are numbered as in `link_names`, and joints as the robot's.

    Attributes:
        valid: The frames that could be examined.
        legs: For each foot, the links that move no other foot.
        limbs: The links of legs, arms and a head.
        sole_tilt_rad: (frames, feet): the tilt of each flat sole while it stands, or else NaN.
        extra_load_n: What the legs carried beyond the model's own weight and inertia.
        misfit: The usual misfit of the forces, in units of their expected error.
    """

    robot: Robot
    frames: SmoothFrames
    valid: Mask
    link_names: tuple[str, ...]
    centre_in_link_m: Array
    legs: list[list[int]]
    limbs: set[int]
    mass_kg: float
    weight_n: float
    strength_nm: Array
    findings: list[BodyFinding]
    friction_nm: Array
    feet: FootTracks
    sole_tilt_rad: Array
    extra_load_n: Array
    misfit: float

    @property
    def foot_names(self) -> list[str]:
        """The link of each foot."""
        return [foot.link for foot in self.robot.kinematics.feet] if self.robot.kinematics else []

    def stepped(self, frames: slice) -> bool:
        """Whether feet were put down at least twice in some frames."""
        return bool((np.diff(self.feet.planted[frames] * 1, axis=0) > 0).sum() >= 2)

    def start_s(self, frames: slice) -> float | None:
        """When some frames begin, or None if nothing that could be examined comes before."""
        return float(self.frames.time_s[frames.start]) if self.valid[: frames.start].sum() > 3 else None

    def end_s(self, frames: slice) -> float | None:
        """When they end, or None if nothing that could be examined comes after."""
        return float(self.frames.time_s[frames.stop - 1]) if self.valid[frames.stop :].sum() > 3 else None

    def confidence(self, *, clear: bool, likely: bool = True) -> Confidence:
        """High only for clear evidence in a recording that otherwise fits the model well."""
        if not likely or self.misfit > POOR_MISFIT:
            return "low"
        return "high" if clear and self.misfit < CLEAN_MISFIT else "medium"

    def shown(self, values: Array) -> Array:
        """A line for a plot, with gaps where nothing could be examined."""
        return np.where(self.valid, values, np.nan)


def survey(view: IncidentView) -> list[BodyStretch]:
    """The recording up to the fall, in order of time. Ask for it with `view.shared`.

    Raises:
        NotCheckedError: A signal or the robot's model is missing, or the robot was never on its feet.
        MissingExtraError: MuJoCo is not installed.
    """
    _measure_base(view)
    robot = view.robot
    if not (robot.kinematics and robot.kinematics.feet):
        raise NotCheckedError(f"the links of {robot.name} are not known: set robot.model in the profile")
    signals = BodySignals(robot, lambda name: view.signal(name) if view.has(name) else None)
    from g1_flight_recorder.sim.inverse_dynamics import InverseDynamics

    try:
        dynamics = InverseDynamics(robot)
    except RobotError:
        raise NotCheckedError(f"the masses of {robot.name} are not known: set robot.model in the profile") from None
    length_s = min(signals.end_s, max(view.until_s + INTO_THE_FALL_S, view.down_s or -np.inf)) - signals.start_s
    count = 1 if 0 < length_s <= 1.6 * STRETCH_S else max(int(np.ceil(length_s / STRETCH_S)), 0)
    edges_s = signals.start_s + np.linspace(0, length_s, count + 1)
    found, why_not = [], f"less than {LEAST_USABLE_S} s of unbroken state shows the robot on its feet"
    for start_s, end_s in pairwise(edges_s):
        frames = signals.frames(max(start_s - OVERLAP_S, signals.start_s), end_s)
        if frames.valid.sum() * FRAME_S < LEAST_USABLE_S:
            continue
        with suppress(np.linalg.LinAlgError):  # Only values that no robot can have make the fit singular.
            balance = ForceBalance(robot, robot.kinematics, dynamics, frames)
            if balance.valid.sum() * FRAME_S < LEAST_USABLE_S:
                continue
            if (stretch := _examine(balance, view.until_s)).misfit < MAX_MISFIT:
                found.append(stretch)
                continue
        why_not = f"the motion does not fit the model of {robot.name}: check the joints' names, signs and units"
    if not found:
        raise NotCheckedError(why_not)
    _report(view, found, length_s)
    return found


def _measure_base(view: IncidentView) -> None:
    if view.has("base_height") and view.has("base_velocity"):
        height, velocity = view.signal("base_height"), view.signal("base_velocity")
        height_m, velocity_m_s = (each.values[each.time_s <= view.until_s] for each in (height, velocity))
        if np.isfinite(height_m).any() and np.isfinite(velocity_m_s).any():
            view.measurements["base"] = {
                "height_m": float(np.nanmedian(height_m)),
                "velocity_m_s": np.nanmedian(velocity_m_s, axis=0).tolist(),
                "inferred": height.inferred or velocity.inferred,
            }


def _report(view: IncidentView, found: list[BodyStretch], length_s: float) -> None:
    frames = {round(time_s / FRAME_S) for each in found for time_s in each.frames.time_s[each.valid]}
    examined_s = min(len(frames) * FRAME_S, length_s)
    view.measurements["rigid_body"] = {"examined_s": examined_s, "misfit": max(each.misfit for each in found)}
    by_joint = zip(view.robot.joint_names, np.array([each.friction_nm for each in found]).T, strict=True)
    view.measurements["friction_nm"] = {
        joint: float(np.nanmedian(values)) if np.isfinite(values).any() else None for joint, values in by_joint
    }
    if examined_s < 0.7 * length_s:
        view.notes.append(
            f"Outside forces, friction and offsets were looked for in only {examined_s:.1f} s of {length_s:.1f} s. In "
            "the rest the state has gaps, the robot lies on the floor, or its motion does not fit its model."
        )
    silent = np.all([each.frames.unmeasured for each in found], axis=0)
    if names := [name for name, is_silent in zip(view.robot.joint_names, silent, strict=True) if is_silent]:
        view.notes.append(f"Friction was not checked in {name_some(names)}, whose angle and torque never change.")


def _examine(balance: ForceBalance, until_s: float) -> BodyStretch:
    checks, dynamics = BodyChecks(balance), balance.dynamics
    effects = Effects(checks)
    findings, fit = explain(effects, int((balance.frames.time_s < until_s + 0.1).sum()))
    moves = dynamics.moves[:, 6:]
    own = [moves[foot] & (moves[balance.feet].sum(axis=0) == 1) for foot in balance.feet]
    legs = [[int(link) for link in np.flatnonzero(moves[:, joints].any(axis=1))] for joints in own]
    soles_rad = np.where(checks.flat, checks.values[:, checks.parts["soles"]].reshape(checks.flat.shape), 0)
    return BodyStretch(
        robot=balance.robot,
        frames=balance.frames,
        valid=balance.valid,
        link_names=dynamics.link_names,
        centre_in_link_m=dynamics.centre_in_link_m,
        legs=legs,
        mass_kg=balance.mass_kg,
        weight_n=balance.weight_n,
        strength_nm=balance.strength_nm,
        findings=findings,
        friction_nm=dry_friction_nm(effects, fit),
        feet=_foot_tracks(fit, findings, {link for leg in legs for link in leg}),
        sole_tilt_rad=np.where(checks.flat.any(axis=2), np.linalg.norm(soles_rad, axis=2), np.nan),
        extra_load_n=balance.wrenches_by_legs[..., 2].sum(axis=1) - balance.unbalanced[:, 2],
        limbs=set(np.flatnonzero((moves & ~moves[balance.trunk]).any(axis=1)).tolist()),
        misfit=float(np.sqrt(fit.spread[0])),
    )


def _foot_tracks(fit: RobustFit, findings: Iterable[BodyFinding], leg_links: set[int]) -> FootTracks:
    """The feet, less all that was explained otherwise. A force on a leg counts as one on its foot."""
    checks, balance = fit.checks, fit.checks.balance
    explained = checks.values - fit.left
    forces = explained[:, checks.parts["forces"]]
    for each in findings:
        if each.kind == "torque":
            forces[each.frames, 6 + each.part] += each.values[each.frames]
        elif each.kind == "force" and each.part not in leg_links:
            forces[each.frames] += (balance.per_wrench(each.part) @ each.values[..., None])[each.frames, :, 0]
    drifted_m_s = FRAME_S * explained[:, checks.parts["drift"]].cumsum(axis=0)
    heights_m = balance.legs.contact_m[..., 2]
    return FootTracks(
        balance.valid,
        balance.foot_wrenches(forces)[..., :3],
        (checks.foot_velocity_m_s - drifted_m_s[:, None])[..., :2],
        heights_m - heights_m.min(axis=1, keepdims=True),
        balance.weight_n,
    )


def in_each_stretch(view: IncidentView, find: Callable[[BodyStretch], Iterable[Cause]]) -> list[Cause]:
    """What `find` gives for the whole recording. A cause that goes on into the next stretch is given once."""
    causes: list[Cause] = []
    for number, stretch in enumerate(view.shared(survey)):
        opens_s, earlier = float(stretch.frames.time_s[0]), len(causes)
        for cause in find(stretch):
            for place, old in enumerate(causes[:earlier]):
                alike = (old.name, old.joint) == (cause.name, cause.joint)
                if alike and (old.end_s is None or old.end_s + 0.1 > max(cause.start_s, opens_s)):
                    causes[place] = replace(old, end_s=cause.end_s)
                    break
            else:
                causes.append(replace(cause, time_s=opens_s) if number and cause.time_s is None else cause)
    if not causes and (unseen_s := _unseen_before_the_fall_s(view)) > MAX_UNSEEN_S:
        raise NotCheckedError(f"the state is missing or frozen for {unseen_s:.1f} s shortly before the fall")
    return causes


def _unseen_before_the_fall_s(view: IncidentView) -> float:
    if view.fall_s is None:
        return 0.0
    frames = [stretch.frames for stretch in view.shared(survey)]
    from_s = max(view.fall_s - BEFORE_THE_FALL_S, float(frames[0].time_s[0]))
    seen_s = np.concatenate([[from_s, view.fall_s], *(each.time_s[each.valid] for each in frames)])
    return float(np.diff(np.sort(seen_s.clip(from_s, view.fall_s))).max())
