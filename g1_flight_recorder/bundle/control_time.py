"""Counts the time for which a policy was in control, and keeps it beside the bundles in `.control/`.

A policy is in control while stiff targets keep changing, and not along one line, as they do in standing up.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from g1_common.files import atomic_file
from g1_flight_recorder.bundle.incident import Nanoseconds, Stored
from g1_flight_recorder.bundle.manifest import Manifest
from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.cdr.schema import Schema
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.signals.role import Context, Role

CONTROL_DIR = ".control"
# One command is read in each such period.
SAMPLE_NS = 100_000_000
# A longer pause ends a span. So do other gains, unless they last for less than this.
PAUSE_NS = 10**9
MARK_NS = 10 * 10**9
LEAST_TURN_RAD = 0.02
# A robot that goes down this soon after its policy was stopped has fallen under that policy.
AFTERMATH_NS = 3 * 10**9
_FALL_GUARDS = {"base_tilt", "base_height"}


class ControlSpan(Stored):
    """Unbroken control by one policy. Times are log times."""

    start_ns: Nanoseconds
    end_ns: Nanoseconds
    kp: list[float] | None = None
    """The stiffness of each joint. Null if it varied or was not recorded."""
    marks: dict[int, int] = {}
    """By time, a checksum of the targets. They show whether two bags hold the same run."""


class NotedIncident(Stored):
    """A bundle of the run. Its fall still counts when the bundle has been deleted."""

    incident_id: str
    time_ns: Nanoseconds
    fell: bool | None


class ControlLog(Stored):
    """One run of the recorder, or one recording in a bag."""

    format_version: Literal[1] = 1
    kind: Literal["recorder", "cut"]
    run_id: str = Field(pattern="^[0-9a-f]+$")
    deploy_sha256: str | None = None
    spans: list[ControlSpan] = []
    incidents: list[NotedIncident] = []

    def note(self, manifest: Manifest, offset_ns: int) -> None:
        """Add a bundle, once. `offset_ns` turns its window times into those of the spans."""
        if all(each.incident_id != manifest.incident_id for each in self.incidents):
            window, fall = manifest.window, manifest.fall
            time_ns = ((fall and fall.time_ns) or window.t0_ns) + offset_ns
            # A robot that lay there already is no new fall.
            fell = fall.fell and fall.time_ns is not None if fall else None
            self.incidents.append(NotedIncident(incident_id=manifest.incident_id, time_ns=time_ns, fell=fell))

    def path_in(self, output_dir: Path) -> Path:
        """Where it is kept."""
        return output_dir / CONTROL_DIR / f"{self.kind}-{self.run_id}.json"

    def save(self, output_dir: Path) -> None:
        """Write it in place of its earlier state."""
        (path := self.path_in(output_dir)).parent.mkdir(0o750, parents=True, exist_ok=True)
        with atomic_file(path, overwrite=True) as staged:
            staged.write_text(self.model_dump_json(), encoding="utf-8")


def span_at(spans: Iterable[ControlSpan], time_ns: int) -> ControlSpan | None:
    """The span that an incident at this time belongs to."""
    near = [span for span in spans if span.start_ns <= time_ns <= span.end_ns + AFTERMATH_NS]
    return max(near, key=lambda span: span.start_ns, default=None)


def output_dir_of(bundle: Path) -> Path:
    """The directory that a bundle was written into. A sample of a good walk lies one level further down."""
    folder = bundle.resolve().parent
    return folder.parent if folder.name == CONTROL_DIR else folder


def watches_for_falls(guards: Iterable[str]) -> bool:
    """Time in which a fall would have left no bundle must not be counted."""
    return not _FALL_GUARDS.isdisjoint(guards)


def targets_name(role: Role) -> str | None:
    """The signal in which a channel of this role gives the legs' targets, if it does."""
    names = () if role.name == "arm_command" else ("commanded_position", "applied_action")
    return next((name for name in names if name in role.quantities), None)


class ControlCounter:
    """Adds to `spans` as it is fed the commands of one channel, in order.

    Args:
        marked: Whether the spans get marks.
    """

    def __init__(self, profile: Profile, spans: list[ControlSpan], *, marked: bool = False) -> None:
        self.spans = spans
        self._context = Context(profile.robot.resolve())
        self._marked = marked
        self._last_ns = -SAMPLE_NS
        self._targets: NDArray[np.float64] = np.zeros(0)
        self._direction: NDArray[np.float64] = np.zeros(0)
        self._kp: list[float] | None = None
        self._kp_since_ns = 0

    def feed(self, role: Role, schema: Schema, payloads: Sequence[bytes], times_ns: NDArray[np.int64]) -> None:
        """Take some commands with their log times."""
        rows = np.flatnonzero(np.diff(times_ns // SAMPLE_NS, prepend=self._last_ns // SAMPLE_NS))
        if not (len(rows) and (name := targets_name(role))) or role.refusal(schema):
            return
        columns, gains = schema.columns([payloads[row] for row in rows]), role.quantities.get("commanded_kp")
        try:
            targets = role.quantities[name].read(columns, self._context) if columns else None
            kp = gains.read(columns, self._context) if targets and gains else None
        except (DecodeError, LookupError, TypeError, ValueError):  # A foreign type may have one of our names.
            return
        for row, time_ns in enumerate(times_ns[rows][columns.decodable].tolist()):
            if targets:
                self._take(time_ns, np.ravel(targets.values[row]).astype(float), kp.values[row] if kp else None)

    def _take(self, time_ns: int, targets: NDArray[np.float64], gains: NDArray[np.float64] | None) -> None:
        before_ns, self._last_ns = self._last_ns, time_ns
        kp = np.ravel(gains).astype(float).round(3).tolist() if gains is not None and np.isfinite(gains).all() else None
        if not (self._turns(np.nan_to_num(targets, posinf=0, neginf=0)) and (kp is None or any(kp))):
            return
        span = self.spans[-1] if self.spans and 0 <= time_ns - self.spans[-1].end_ns <= PAUSE_NS else None
        if span and span.kp != kp:
            # Gains that had been steady, or have become so, show another policy. Any others are one policy's output.
            was_steady = span.kp is not None and span.end_ns - span.start_ns >= PAUSE_NS
            is_steady = span.kp is None and kp == self._kp and time_ns - self._kp_since_ns >= PAUSE_NS
            if was_steady or is_steady:
                span = None
            else:
                span.kp = None
        if kp != self._kp:
            self._kp, self._kp_since_ns = kp, time_ns
        if not span:
            start_ns = before_ns if 0 < time_ns - before_ns <= PAUSE_NS else time_ns
            self.spans.append(span := ControlSpan(start_ns=start_ns, end_ns=time_ns, kp=kp))
        if self._marked:
            # There is one for the span's end, and one for the last sample of each MARK_NS.
            if span.end_ns // MARK_NS == time_ns // MARK_NS:
                span.marks.pop(span.end_ns, None)
            span.marks[time_ns] = zlib.crc32(targets.tobytes())
        span.end_ns = time_ns

    def _turns(self, targets: NDArray[np.float64]) -> bool:
        """Whether the targets have moved twice running, in different directions."""
        step = targets - self._targets if targets.shape == self._targets.shape else 0 * targets
        length, before = float(np.linalg.norm(step)), self._direction
        self._targets, self._direction = targets, step / length if length > 1e-4 else np.zeros(0)
        moved = len(before) == len(self._direction) > 0
        return moved and bool(np.linalg.norm(self._direction - before) > LEAST_TURN_RAD)
