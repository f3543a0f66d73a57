"""What happened at the feet: sliding, a foot that hit something, and a change of speed that no sensor felt."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.analysis.body.frames import FRAME_S, Mask, stretches, widened
from g1_flight_recorder.analysis.diagnosis.cause import Array

# A foot that bears this share of what a standing one does is on the floor for sure.
LOADED_SHARE = 0.2
# A loaded foot slides above this speed, or above five times the usual error of that speed.
SLIDING_M_S = 0.2
# No floor grips better than this, so a more level force on a foot comes from an obstacle.
MOST_FRICTION = 1.2
# Such a force counts above this share of the robot's weight, on a foot that came at this speed.
BLOCKING_SHARE = 0.1
SWINGING_M_S = 0.4
# A foot that is caught as it lifts never gathers speed. It counts once it has been held back for this long.
HELD_S = 0.1
LEAST_JOLT_M_S = 0.35
# The velocity by the accelerometer is taken to drift at most this fast.
_DRIFT_M_S2 = 0.5
_STEADY_FRAMES = 12


class Slide(NamedTuple):
    """A loaded foot that moved.

    Attributes:
        friction: The level force on it, as a share of its load.
        against: The cosine between that force and the way back. It is 1 for friction.
    """

    foot: int
    frames: slice
    distance_m: float
    speed_m_s: float
    friction: float
    against: float


class StoppedFoot(NamedTuple):
    """A swinging foot that was stopped. `force_n` is the largest force on it, and `speed_m_s` its speed before."""

    foot: int
    frames: slice
    force_n: Array
    speed_m_s: float
    height_m: float


class Jolt(NamedTuple):
    """A sudden and lasting change of the body's velocity that the accelerometer missed."""

    frame: int
    before_m_s: Array
    change_m_s: Array


@dataclass(frozen=True, eq=False)
class FootTracks:
    """Each foot in each frame, (frames, feet, …), along the world's axes.

    Attributes:
        felt_velocity_m_s: Its level velocity by the accelerometer and the joints, with an offset that drifts slowly.
        height_m: Above the lowest foot.
    """

    valid: Mask
    force_n: Array
    felt_velocity_m_s: Array
    height_m: Array
    weight_n: float

    @cached_property
    def loaded(self) -> Mask:
        """Whether it bears weight."""
        standing_n = self.weight_n / max(self.force_n.shape[1] / 2, 1)
        return np.asarray((self.force_n[..., 2] > LOADED_SHARE * standing_n) & self.valid[:, None])

    @cached_property
    def _under_most_load_m_s(self) -> Array:
        felt_m_s = self.felt_velocity_m_s[np.arange(len(self.valid)), self.force_n[..., 2].argmax(axis=1)]
        return np.where(self.loaded.any(axis=1, keepdims=True), felt_m_s, np.nan)

    @cached_property
    def velocity_m_s(self) -> Array:
        """Its level velocity over the floor. The offset is what the standing feet had before, so a slip shows."""
        standing_m_s = self._under_most_load_m_s
        offsets_m_s = np.full_like(standing_m_s, np.nan)
        for run in stretches(self.valid):
            seen = standing_m_s[run][np.isfinite(standing_m_s[run, 0])]
            if not len(seen):
                continue
            offset_m_s = np.median(seen[:_STEADY_FRAMES], axis=0)
            for frame in range(run.start, run.stop):
                recent = standing_m_s[max(frame - _STEADY_FRAMES - 4, run.start) : frame + 1]
                recent = recent[np.isfinite(recent[:, 0])]
                if len(recent) > _STEADY_FRAMES and np.ptp(recent, axis=0).max() < SLIDING_M_S / 2:
                    offset_m_s = recent.mean(axis=0)
                elif (apart_m_s := np.linalg.norm(standing_m_s[frame] - offset_m_s)) > 0:
                    offset_m_s = offset_m_s + (standing_m_s[frame] - offset_m_s) * min(
                        _DRIFT_M_S2 * FRAME_S / apart_m_s, 1
                    )
                offsets_m_s[frame] = offset_m_s
        return np.asarray(np.nan_to_num(self.felt_velocity_m_s - offsets_m_s[:, None]))

    @cached_property
    def sliding_m_s(self) -> float:
        """The speed above which a loaded foot counts as sliding."""
        speeds_m_s = np.linalg.norm(self.velocity_m_s[self.loaded], axis=1)
        return max(SLIDING_M_S, 5 * float(np.quantile(speeds_m_s, 0.25))) if len(speeds_m_s) else SLIDING_M_S

    @cached_property
    def planted(self) -> Mask:
        """Whether it bears weight, and has done so for a moment. Smoothing blurs a swing into the landing after it."""
        padded = np.pad(self.loaded, [(2, 1), (0, 0)], "edge")
        return np.asarray(padded[:-3] & padded[1:-2] & self.loaded & padded[3:])

    @cached_property
    def slides(self) -> list[Slide]:
        """Each time that a planted foot moved for three frames or more, the earliest first. A jolt ends the list,
        since it leaves the velocities in doubt."""
        speeds_m_s, found = np.linalg.norm(self.velocity_m_s, axis=2), []
        until = self.jolts[0].frame if self.jolts else len(self.valid)
        for foot, sliding in enumerate((self.planted & (speeds_m_s > self.sliding_m_s)).T):
            for frames in stretches(sliding):
                if frames.stop - frames.start >= 3 and frames.start < until:
                    force_n, speed_m_s = self.force_n[frames, foot], speeds_m_s[frames, foot]
                    level_n = np.linalg.norm(force_n[:, :2], axis=1)
                    back_n = -(force_n[:, :2] * self.velocity_m_s[frames, foot]).sum(axis=1) / speed_m_s
                    friction, against = np.median(level_n / force_n[:, 2]), back_n.sum() / (level_n.sum() + 1e-9)
                    found.append(Slide(foot, frames, speed_m_s.sum() * FRAME_S, speed_m_s.max(), friction, against))
        return sorted(found, key=lambda slide: slide.frames.start)

    @cached_property
    def jolts(self) -> list[Jolt]:
        """Friction can only hold a foot back. A floor that seems to start moving, to keep its speed and to drag the
        feet along means that the body gained a velocity unfelt: by a blow too short or too hard for the samples."""
        moving = self.planted & (np.linalg.norm(self.velocity_m_s, axis=2) > self.sliding_m_s)
        found: list[Jolt] = []
        for frames in stretches(np.asarray(moving.any(axis=1))):
            if (not found or frames.start > found[-1].frame + 50) and (jolt := self._jolt_at(frames.start)):
                found.append(jolt)
        return found

    def _jolt_at(self, frame: int) -> Jolt | None:
        earlier, later = slice(max(frame - 12, 0), max(frame - 1, 0)), slice(frame + 3, frame + 25)
        before_m_s, after_m_s = (self.felt_velocity_m_s[each][self.planted[each]] for each in (earlier, later))
        if min(len(before_m_s), len(after_m_s)) < 4 or not self.valid[earlier.start : frame + 8].all():
            return None
        was_m_s, is_m_s = np.median(before_m_s, axis=0), np.median(after_m_s, axis=0)
        size_m_s = float(np.linalg.norm(is_m_s - was_m_s))
        scatter_m_s = np.median(np.linalg.norm(after_m_s - is_m_s, axis=1))
        if size_m_s < max(LEAST_JOLT_M_S, 1.5 * self.sliding_m_s, 4 * scatter_m_s):
            return None
        during, way = slice(frame, later.stop), (is_m_s - was_m_s) / size_m_s
        along_m_s, force_n = (self.felt_velocity_m_s[during] - was_m_s) @ way, self.force_n[during]
        dragged = self.planted[during] & (along_m_s > size_m_s / 4) & (force_n[..., :2] @ way > 0.12 * force_n[..., 2])
        sudden = (along_m_s[:4] * self.planted[during][:4]).max() > 0.6 * size_m_s
        return Jolt(frame, was_m_s, np.append(was_m_s - is_m_s, 0)) if dragged.any() and sudden else None

    @cached_property
    def beyond_friction_n(self) -> Array:
        """How much of the level force on it no floor could give."""
        grip_n = MOST_FRICTION * self.force_n[..., 2].clip(0)
        return np.asarray((np.linalg.norm(self.force_n[..., :2], axis=2) - grip_n).clip(0) * self.valid[:, None])

    @cached_property
    def blocking_n(self) -> float:
        """The force beyond friction that counts as an obstacle's."""
        swinging_n = self.beyond_friction_n[~self.loaded & self.valid[:, None]]
        return max(BLOCKING_SHARE * self.weight_n, 8 * float(np.median(swinging_n)) if len(swinging_n) else 0)

    @cached_property
    def blocks(self) -> list[StoppedFoot]:
        """Each time that a swinging foot was stopped by more than friction, the earliest first."""
        found = []
        for foot, force_n in enumerate(self.beyond_friction_n.T):
            for frames in stretches(widened(force_n > self.blocking_n / 3, 1)):
                if force_n[frames].max() < self.blocking_n:
                    continue
                hit = frames.start + int((force_n[frames] > self.blocking_n).argmax())
                peak_n = self.force_n[frames.start + force_n[frames].argmax(), foot]
                if self._met_another_foot(foot, hit):
                    continue
                onwards = -self.force_n[hit, foot, :2] / np.linalg.norm(self.force_n[hit, foot, :2])
                speed_m_s = self.velocity_m_s[:, foot] @ onwards
                came_m_s = speed_m_s[max(frames.start - 3, 0) : hit + 1].max()
                stopped = came_m_s > SWINGING_M_S and speed_m_s[hit : frames.stop + 1].min() < 0.5 * came_m_s
                held_s = (
                    FRAME_S
                    * ((force_n > self.blocking_n) & ~self.loaded[:, foot] & (speed_m_s > -SWINGING_M_S))[frames].sum()
                )
                if stopped or held_s >= HELD_S:
                    when = slice(min(frames.start + 1, hit), frames.stop)
                    found.append(StoppedFoot(foot, when, peak_n, max(came_m_s, 0), self.height_m[hit, foot]))
        return sorted(found, key=lambda block: block.frames.start)

    def _met_another_foot(self, foot: int, frame: int) -> bool:
        """Two feet that hit each other get opposite forces, and neither is friction."""
        level_n, beyond_n = self.force_n[frame, :, :2], self.beyond_friction_n[frame]
        opposite = -level_n @ level_n[foot] > 0.5 * level_n[foot] @ level_n[foot]
        return bool((opposite & (beyond_n > 0.3 * beyond_n[foot])).any())
