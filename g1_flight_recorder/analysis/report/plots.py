"""What the page plots, and in which order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.analysis.derived import column_names, table
from g1_flight_recorder.analysis.diagnosis.cause import Cause
from g1_flight_recorder.analysis.onsets.lineage import STATE_NAMES
from g1_flight_recorder.analysis.onsets.onset import Onset
from g1_flight_recorder.analysis.onsets.rules import RULES
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.analysis.report.samples import Trace
from g1_flight_recorder.analysis.report.traces import Traces
from g1_flight_recorder.signals import Signal
from g1_flight_recorder.signals.fields import fields_of
from g1_flight_recorder.signals.named import Source

MAX_JOINTS = 100
MAX_LINES = 6
MAX_PLOTS_OF_A_CHANNEL = 24
MAX_ITEMS = 64
MAX_TEXTS = 20
MAX_TEXT_CHARS = 300
SUSPECTS = 3

_BODY = ("tilt", "attitude", "angular_velocity", "base_height", "base_velocity", "foot_gap", "foot_force")
_TIMING = ("sensor_age", "tick_latency", "command_delay")
_AUTHORITY = ("authority_state", "action_source", "applied_alpha")
_POSITION = ("joint_position", "commanded_position", "tracking_error")
_TORQUE = ("joint_torque", "commanded_torque", "torque_mismatch", "torque_saturation", "commands_not_followed")
_ACTIONS = ("raw_action", "composed_action", "applied_action")
_SHOWN_ELSEWHERE = (*_POSITION, *_TORQUE, *_ACTIONS, "orientation", "tick", "acked_tick")
# Their thresholds are not on the scale of the plots that show them.
_COMPARISONS = ("tracking_error", "torque_mismatch", "torque_saturation", "silence", "guard", "motor_fault")
# The signals whose plots show an onset, the best first. A guard is known by its name.
_SHOWN_BY = {rule.kind: (rule.signal,) for rule in RULES} | {
    "base_tilt": ("tilt",),
    "non_finite": ("raw_action", "commanded_position"),
    "guard": ("authority_state", "tilt"),
    "authority": ("authority_state",),
    "fallback": ("action_source", "commanded_position"),
}


@dataclass
class Figure:
    """One plot.

    Attributes:
        shows: The signals and topics that can be seen in it.
        marks: The numbers of its onsets, each with the threshold to draw, if any.
        cause_s: From when to when its cause acted.
    """

    title: str
    unit: str
    lines: Sequence[Trace]
    shows: Sequence[str] = ()
    joint: str | None = None
    states: Sequence[str] = ()
    limit: float | None = None
    cause_s: tuple[float, float] | None = None
    folded: bool = False
    marks: list[tuple[int, float | None]] = field(default_factory=list)


@dataclass
class Group:
    """Plots that stand together, such as one joint's. Plots are numbers into `Plots.figures`."""

    title: str
    plots: list[int]
    texts: list[tuple[float, str]] = field(default_factory=list)


class PageSection(NamedTuple):
    """A part of the page. `more` is folded away."""

    anchor: str
    title: str
    groups: list[Group]
    more: Sequence[Group] = ()
    more_title: str = ""


class Plots:
    """The sections of a page and their figures.

    Attributes:
        of_cause: For each cause, the number of its figure, or None.
        of_onset: The same for each onset.
    """

    def __init__(self, reading: Reading, onsets: Sequence[Onset], causes: Sequence[Cause]) -> None:
        self._reading, self._onsets, self._causes = reading, onsets, causes
        self.traces = Traces(reading)
        self.figures: list[Figure] = []
        self.of_cause = [self._cause(cause) for cause in causes]
        self.sections: list[PageSection] = []
        for part in (self._body, self._joints, self._actions, self._timing, self._authority, self._others):
            first = len(self.figures)
            with reading.attempt(f"The section {part.__name__[1:]}"):
                section = part()
                self.sections += [section] if section.groups or section.more else []
                for number in (number for group in section.more for number in group.plots):
                    self.figures[number].folded = True
                first = len(self.figures)
            del self.figures[first:]  # Those of a section that failed.
        self.of_onset = [self._mark(number, onset) for number, onset in enumerate(onsets)]

    def _cause(self, cause: Cause) -> int | None:
        if not (cause.plot and len(cause.plot.time_s) and cause.plot.lines):
            return None
        plot, lines = cause.plot, []
        order = np.argsort(plot.time_s, kind="stable")
        for name, values in plot.lines.items():
            stepped = bool((np.diff(values[order]) == 0).sum() > len(order) / 2)
            lines.append(Trace(name, plot.time_s[order], values[order], held=stepped, wide=name == "asked"))
        lines.sort(key=lambda line: line.wide)  # It has the colour that commands have in the other plots.
        known = cause.time_s is not None and cause.name not in ("policy", "unknown")
        until_s = max(float(plot.time_s.max()), cause.start_s) if cause.end_s is None else cause.end_s
        cause_s = (cause.start_s, until_s) if known else None
        return self._add(Figure(plot.title, plot.unit, lines, limit=plot.limit, cause_s=cause_s))[0]

    def _mark(self, number: int, onset: Onset) -> int | None:
        wanted = _SHOWN_BY.get(onset.kind, (onset.subject if onset.kind == "silence" else onset.kind,))
        wanted = (*_SHOWN_BY.get(onset.subject, (onset.subject,)), *wanted) if onset.kind == "guard" else wanted
        joint = onset.joint or (onset.subject if onset.kind == "raw_action" else None)
        for name in wanted:
            for place, figure in enumerate(self.figures):
                if name in figure.shows and (not joint or figure.joint in (None, joint)):
                    figure.marks.append((number, None if onset.kind in _COMPARISONS else onset.threshold))
                    return place
        return None

    def _body(self) -> PageSection:
        return PageSection("body", "Attitude and base", self._whole(_BODY))

    def _timing(self) -> PageSection:
        paced = [s for s in self._reading.sources.values() if s.role.name in ("policy_step", "low_command", "command")]
        lines = []
        for source in (source for source in paced if len(source.time_ns) > 1):
            time_s = (np.sort(source.time_ns) - self._reading.t0_ns) / 1e9
            lines.append(Trace(source.topic, time_s[1:], np.diff(time_s).round(7), periodic=False))
        plots = [number for group in self._whole(_TIMING) for number in group.plots]
        plots += self._add(Figure("time between commands", "s", lines, [line.name for line in lines]))
        return PageSection("timing", "Latency", [Group("", plots)] if plots else [])

    def _authority(self) -> PageSection:
        return PageSection("authority", "Authority", self._whole(_AUTHORITY))

    def _joints(self) -> PageSection:
        signal, line, groups = self._reading.signal, self.traces.of, []
        measured, targets = signal("joint_position"), signal("commanded_position") or signal("applied_action")
        torque, asked = signal("joint_torque"), signal("commanded_torque")
        topics = [each.topic for each in (measured, targets) if each]
        for joint in self._suspects_first(measured, targets):
            position = [*line(measured, joint, "measured"), *line(targets, joint, "commanded", held=True, wide=True)]
            torques = [*line(torque, joint, "measured"), *line(asked, joint, "commanded", wide=True)]
            plots = self._add(Figure("position", "rad", position, [*_POSITION, *topics], joint))
            groups.append(Group(joint, plots + self._add(Figure("torque", "N m", torques, _TORQUE, joint))))
        return _folded("joints", "Joints: commanded against measured", groups)

    def _actions(self) -> PageSection:
        raw, composed, applied = map(self._reading.signal, _ACTIONS)
        line, groups = self.traces.of, []
        for joint in self._suspects_first(raw, composed, applied, lead="raw_action"):
            targets = line(applied, joint, "applied", held=True) + line(
                composed, joint, "composed", held=True, wide=True
            )
            title = "raw action (inferred)" if raw and raw.inferred else "raw action"
            plots = self._add(Figure(title, "", line(raw, joint, "", held=True), ["raw_action"], joint))
            plots += self._add(Figure("joint target", "rad", targets, _ACTIONS[1:], joint))
            groups.append(Group(f"action {joint}" if joint.isdigit() else joint, plots))
        return _folded("actions", "Actions: the policy's output", groups)

    def _others(self) -> PageSection:
        shown = {*_BODY, *_TIMING, *_AUTHORITY, *_SHOWN_ELSEWHERE}
        names = [signal.name for signal in self._reading.signals() if signal.name not in shown]
        own = {*self._reading.users_names, "reward", *(onset.kind for onset in self._onsets)}
        # With no joints to look at, the observation is the state.
        own |= set() if self._reading.signal("joint_position") else {"observation"}
        groups = self._whole(name for name in names if name in own)
        for source in self._reading.sources.values():
            if (source.role.name == "none" or source.refusal) and source.columns:
                groups += [group for group in [self._unknown(source)] if group.plots or group.texts]
        rest = self._whole(name for name in names if name not in own)
        if not self.sections:
            return PageSection("others", "Channels", groups + rest)
        return PageSection("others", "Other channels", groups, rest, f"{sum(len(g.plots) for g in rest)} more signals")

    def _unknown(self, source: Source) -> Group:
        """A channel with no role: plots of its numbers, and those of its texts that are nearest to the trigger."""
        order, units = np.argsort(source.time_ns, kind="stable"), self._reading.tracks[source.topic].channel.units
        time_s = (source.time_ns[order] - self._reading.t0_ns) / 1e9
        parts: dict[str, list[Trace]] = {}
        texts = []
        for found in fields_of(source, MAX_ITEMS):
            parent, _, last = found.path.rpartition(".")
            if found.values is None or "stamp." in found.path or found.path == "header.frame_id":
                continue
            if found.values.dtype == object:
                texts.append(found.values[order])
            else:
                key = parent if parent and last in tuple("xyzw") else found.path
                for name, each in found.columns():
                    line = Trace(name.removeprefix(key).lstrip("."), time_s, each[order], held=each.dtype.kind != "f")
                    parts.setdefault(key, []).append(line)
        plots: list[int] = []
        for path, lines in list(parts.items())[:MAX_PLOTS_OF_A_CHANNEL]:
            title = f"{path}, the first {MAX_LINES} of {len(lines)}" if len(lines) > MAX_LINES else path
            plots += self._add(Figure(title, units.get(path, ""), lines[:MAX_LINES], [source.topic]))
        said = [" · ".join(filter(None, row))[:MAX_TEXT_CHARS] for row in zip(*texts, strict=True)]
        new = [(float(time_s[row]), text) for row, text in enumerate(said) if text and said[row - 1 : row] != [text]]
        return Group(source.topic, plots, texts=sorted(sorted(new, key=lambda line: abs(line[0]))[:MAX_TEXTS]))

    def _suspects_first(self, *signals: Signal | None, lead: str = "") -> list[str]:
        joints = list(dict.fromkeys(name for signal in signals if signal for name in column_names(signal)))
        onsets = sorted(self._onsets, key=lambda onset: onset.kind != lead)
        named = [*(cause.joint for cause in self._causes), *(onset.joint or onset.subject for onset in onsets)]
        return list(dict.fromkeys([*(name for name in named if name and name in joints), *joints]))[:MAX_JOINTS]

    def _whole(self, names: Iterable[str]) -> list[Group]:
        """One plot for each signal. Of a wide one, the columns that have an onset or vary most."""
        plots: list[int] = []
        for signal in filter(None, map(self._reading.signal, names)):
            labels, title = column_names(signal), signal.name.replace("_", " ")
            title += " (inferred)" if signal.inferred and signal.name != "attitude" else ""
            shown = labels[:2] if signal.name == "attitude" else labels
            if len(shown) > MAX_LINES:
                spread = np.ptp(np.nan_to_num(table(signal)), axis=0)
                spread[np.isin(labels, [o.subject for o in self._onsets if o.kind == signal.name])] = np.inf
                shown = [labels[column] for column in np.argsort(-spread, kind="stable")[:MAX_LINES]]
                title += f", the {len(shown)} of {len(labels)} that vary most"
            held = signal.values.dtype.kind != "f" or signal.name in _AUTHORITY or signal.name.startswith("commanded_")
            lines = [line for label in shown for line in self.traces.of(signal, label, label, held=held)]
            shows = [signal.name] if signal.inferred else [signal.name, signal.topic]
            plots += self._add(Figure(title, signal.unit, lines, shows, states=STATE_NAMES.get(signal.name, ())))
        return [Group("", plots)] if plots else []

    def _add(self, figure: Figure) -> list[int]:
        """The figure's number, unless it has no lines."""
        self.figures += [figure] if figure.lines else []
        return [len(self.figures) - 1] if figure.lines else []


def _folded(anchor: str, title: str, groups: list[Group]) -> PageSection:
    rest = groups[SUSPECTS:]
    return PageSection(anchor, title, groups[:SUSPECTS], rest, f"The other {len(rest)} joints, by first onset")
