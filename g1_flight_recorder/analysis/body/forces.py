"""The outside forces that were found, each told apart as a push, a rope or a weight."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from g1_flight_recorder.analysis.body.frames import FRAME_S, stretches, widened
from g1_flight_recorder.analysis.body.search import BodyFinding
from g1_flight_recorder.analysis.body.survey import BodyStretch
from g1_flight_recorder.analysis.diagnosis.cause import Array, Cause, CausePlot, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.commands import commands
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.robots.quaternions import roll_pitch_yaw

# A smaller share of the robot's weight is not told from the errors of its model.
LEAST_SHARE = 0.08
# A level force is a push if it is over within the first of these, or if the robot is down within the second.
LONGEST_PUSH_S, LONGEST_PUSH_INTO_A_FALL_S = 1.5, 0.6
# A rope mostly pulls from above, so a force that is flatter than this sine may last longer and still be a push.
LEVEL, LONGEST_LEVEL_PUSH_INTO_A_FALL_S = 0.2, 1.1
# A steeper force than this sine, once it lasts this long, is a rope or a weight.
STEEP, LASTING_S = 0.5, 0.3
LETTING_GO_S = 0.2
_SIDES = ("forwards", "to its left", "backwards", "to its right")


class ForceEvent(NamedTuple):
    """A force on a link.

    Attributes:
        size_n: Its size while it was fully there.
        direction: A unit vector along the world's axes.
        duration_s: How long that size would take to give its impulse.
        limit_n: The least force that counts in this recording.
    """

    nature: Literal["push", "tether", "payload"]
    link: str
    frames: slice
    size_n: float
    direction: Array
    moment_nm: Array
    duration_s: float
    limit_n: float
    finding: BodyFinding

    @property
    def is_likely(self) -> bool:
        """A brief force along the legs is hard to tell from a joint on its stop, so it must beat that clearly."""
        brief_and_steep = abs(self.direction[2]) > STEEP and self.duration_s < LONGEST_PUSH_INTO_A_FALL_S
        return self.finding.score > 12 and (self.finding.lead > 10 or not brief_and_steep)

    @property
    def is_clear(self) -> bool:
        """Whether it is large, and no other explanation comes near. A long push is hard to tell from a short pull."""
        either = abs(self.direction[2]) < STEEP and LONGEST_PUSH_INTO_A_FALL_S < self.duration_s < LONGEST_PUSH_S
        return self.size_n > 2 * self.limit_n and self.finding.score > 25 and self.finding.lead > 10 and not either

    def details(self) -> dict[str, Any]:
        """What a picture or a simulation needs."""
        return {"link": self.link, "direction": plain(self.direction), "moment_nm": plain(self.moment_nm)}

    def plot(self, stretch: BodyStretch) -> CausePlot:
        """The force over time."""
        force_n = self.finding.values[:, :3]
        lines = {"level": np.linalg.norm(force_n[:, :2], axis=1), "upwards": force_n[:, 2]}
        shown = {label: stretch.shown(line) for label, line in lines.items()}
        return CausePlot(f"Outside force on {self.link}", "N", stretch.frames.time_s, shown, self.limit_n)


def force_events(stretch: BodyStretch) -> Iterator[ForceEvent]:
    """Each force that stands out, but for those of the floor or of an obstacle on a foot."""
    # An offset is corrected only to first order, and what is left of it looks like a force.
    offsets_rad = [float(np.linalg.norm(each.values)) for each in stretch.findings if each.kind in ("encoder", "mount")]
    least_n = stretch.weight_n * max(LEAST_SHARE, 0.03 * stretch.misfit, 0.6 * max(offsets_rad, default=0))
    taken: list[ForceEvent] = []
    for finding in stretch.findings:
        if finding.kind == "force":
            found = _events(stretch, _against_the_model(stretch, finding), least_n)
            events = [each for each in found if not any(_hides(old, each) for old in taken)]
            taken += events
            for event in events:
                yield event
                yield from _pushes_during(stretch, event) if event.nature != "push" else ()


def _against_the_model(stretch: BodyStretch, finding: BodyFinding) -> BodyFinding:
    """The fit can take a lasting rope or weight on a standing robot for the robot's own, and find its opposite in the
    time before it. The legs tell which it is: without the force, they carry what the model weighs."""
    before, after = (np.zeros(len(stretch.valid), bool) for _ in range(2))
    before[finding.frames], after[finding.frames.stop :] = True, True
    if stretch.start_s(finding.frames) is not None or stretch.end_s(finding.frames) is None:
        return finding
    wrench = np.median(finding.values[before & stretch.valid], axis=0)
    was_n, is_n = (abs(np.median(stretch.extra_load_n[rows & stretch.valid])) for rows in (before, after))
    if is_n - was_n < 0.3 * np.linalg.norm(wrench[:3]):
        return finding
    return replace(finding, frames=slice(finding.frames.stop, len(after)), values=finding.values - wrench)


def _events(stretch: BodyStretch, finding: BodyFinding, least_n: float) -> Iterator[ForceEvent]:
    size_n = np.linalg.norm(finding.values[:, :3], axis=1) * stretch.valid
    during = np.zeros(len(size_n), bool)
    during[finding.frames] = True
    others_n = size_n[~widened(during, 10) & stretch.valid]
    limit_n = max(least_n, 5 * float(np.median(others_n)) if len(others_n) > 25 else 0)
    strong = size_n > max(0.6 * least_n, 0.2 * np.quantile(size_n[during], 0.9))
    for frames in stretches(~widened(~widened(strong, 3), 3)):
        if during[frames].any() and not _from_the_floor(stretch, finding, frames):
            event = _measured(stretch, finding, frames, limit_n)
            # A blow of a few hundredths of a second may be a footfall that the samples caught badly.
            if event.size_n > limit_n and event.size_n * event.duration_s > 0.15 * limit_n:
                yield event


def _hides(old: ForceEvent, new: ForceEvent) -> bool:
    """A force that was put on slightly the wrong link leaves a remainder at the same time."""
    at_once = old.frames.start < new.frames.stop and new.frames.start < old.frames.stop
    return at_once and not (old.nature != new.nature == "push" and new.size_n > old.size_n)


def _pushes_during(stretch: BodyStretch, pull: ForceEvent) -> Iterator[ForceEvent]:
    """A push on a robot that is on a rope shows as a short departure from the rope's pull."""
    wrenches = pull.finding.values - np.median(pull.finding.values[pull.frames], axis=0)
    level_n = np.linalg.norm(wrenches[:, :2], axis=1) * stretch.valid
    limit_n = max(2 * pull.limit_n, pull.size_n * float(np.linalg.norm(pull.direction[:2])))
    for frames in stretches(level_n > limit_n / 2):
        inside = pull.frames.start <= frames.start and frames.stop < pull.frames.stop and pull.duration_s > 1
        if inside and level_n[frames].max() > limit_n and 3 < frames.stop - frames.start < 0.5 / FRAME_S:
            event = _measured(stretch, replace(pull.finding, values=wrenches), frames, limit_n)
            yield from [event] if event.nature == "push" else ()


def _from_the_floor(stretch: BodyStretch, finding: BodyFinding, frames: slice) -> bool:
    for foot, leg in enumerate(stretch.legs):
        if finding.part in leg:
            blocks = (block.frames for block in stretch.feet.blocks if block.foot == foot)
            if any(each.start < frames.stop + 2 and frames.start < each.stop + 2 for each in blocks):
                return True
            force_n = finding.values[frames, :3].sum(axis=0)
            return bool(force_n[2] > 0.5 * np.linalg.norm(force_n)) or leg.index(finding.part) > len(leg) / 2
    return False


def _measured(stretch: BodyStretch, finding: BodyFinding, frames: slice, limit_n: float) -> ForceEvent:
    wrenches = finding.values[frames][stretch.valid[frames]]
    total = wrenches.sum(axis=0)
    direction = total[:3] / np.linalg.norm(total[:3])
    along_n = wrenches[:, :3] @ direction
    size_n = float(np.median(along_n[along_n >= 0.7 * np.quantile(along_n, 0.85)]))
    duration_s = float(along_n.sum() * FRAME_S / size_n)
    lasted_s, is_over = (along_n > 0.4 * size_n).sum() * FRAME_S, stretch.end_s(frames) is not None
    nature: Literal["push", "tether", "payload"] = "push"
    into_a_fall_s = LONGEST_LEVEL_PUSH_INTO_A_FALL_S if abs(direction[2]) < LEVEL else LONGEST_PUSH_INTO_A_FALL_S
    if lasted_s > (LONGEST_PUSH_S if is_over else into_a_fall_s) or (
        abs(direction[2]) > STEEP and lasted_s > LASTING_S * (2 if is_over else 1)
    ):
        nature = "payload" if direction[2] < -0.85 else "tether"
    elif stretch.start_s(frames) is None and not is_over:
        nature = "tether"
    if nature == "push":  # Smoothing spreads its edges.
        start = frames.start + int((finding.values[frames, :3] @ direction > 0.35 * size_n).argmax())
        frames = slice(start, frames.stop)
    link, moment_nm = stretch.link_names[finding.part], total[3:] * FRAME_S / duration_s
    return ForceEvent(nature, link, frames, size_n, direction, moment_nm, duration_s, limit_n, finding)


def under_the_policy(view: IncidentView, causes: Sequence[Cause]) -> list[Cause]:
    """Less the forces that ended as the policy started, or before. Someone steadies a robot until then."""
    try:
        sent = view.shared(commands)
    except NotCheckedError:
        return list(causes)

    def is_of_the_start(end_s: float) -> bool:
        held_until_s = end_s - LETTING_GO_S
        is_recorded = sent.time_s[0] < held_until_s - LETTING_GO_S
        return is_recorded and not sent.policy_ran(-np.inf, held_until_s) and sent.policy_ran(held_until_s, np.inf)

    return [cause for cause in causes if cause.end_s is None or not is_of_the_start(cause.end_s)]


def which_way(stretch: BodyStretch, frame: int, direction: Array) -> str:
    """A direction as the robot had it in a frame, such as "to its left"."""
    heading_rad = roll_pitch_yaw(stretch.frames.imu_turn[[frame]])[0, 2]
    side = _SIDES[round((np.arctan2(direction[1], direction[0]) - heading_rad) / (np.pi / 2)) % 4]
    rise, steep = abs(direction[2]) / np.linalg.norm(direction), "upwards" if direction[2] > 0 else "downwards"
    return steep if rise > 0.98 else f"{steep} and {side}" if rise > STEEP else side


def plain(vector: Array) -> list[float]:
    """A vector for JSON."""
    return [round(float(each), 3) + 0.0 for each in vector]
