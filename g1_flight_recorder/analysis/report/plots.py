"""What the page plots, in which order, and the samples for it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.analysis import derived
from g1_flight_recorder.analysis.derived import column_names, table
from g1_flight_recorder.analysis.onsets.lineage import SOURCES
from g1_flight_recorder.analysis.onsets.onset import Onset
from g1_flight_recorder.analysis.onsets.rules import RULES
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.analysis.report.samples import packed, thinned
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

_STATES = {"authority_state": ("waiting", "granted", "revoked"), "action_source": SOURCES}
_BODY = ("tilt", "attitude", "angular_velocity", "base_height", "base_velocity", "foot_gap", "foot_force")
# Their thresholds are not on the scale of the plots that show them.
_COMPARISONS = ("tracking_error", "torque_mismatch", "torque_saturation")
_TIMING = ("sensor_age", "tick_latency", "command_delay")
_AUTHORITY = ("authority_state", "action_source", "applied_alpha")
_SHOWN_ELSEWHERE = {"joint_position", "joint_torque", "raw_action", "composed_action", "applied_action", "orientation"}
_SHOWN_ELSEWHERE |= {
    "tracking_error",
    "torque_mismatch",
    "torque_saturation",
    "commanded_position",
    "commanded_torque",
    "tick",
    "acked_tick",
}


class Trace(NamedTuple):
    """One trace. A `held` value stays until the next sample."""

    name: str
    time_s: NDArray[np.float64]
    values: NDArray[Any]
    held: bool = False


@dataclass
class Group:
    """Plots that stand together, such as one joint's. Plots are numbers into `Plots.figures`."""

    title: str
    plots: list[int]
    why: list[Onset] = field(default_factory=list)
    texts: list[tuple[float, str]] = field(default_factory=list)


class PageSection(NamedTuple):
    """A part of the page. `more` is folded away."""

    anchor: str
    title: str
    groups: list[Group]
    more: Sequence[Group] = ()
    more_title: str = ""


class Plots:
    """The sections of a page, and the figures and time axes that its script draws."""

    def __init__(self, reading: Reading, onsets: Sequence[Onset]) -> None:
        self._reading, self._onsets = reading, onsets
        self.figures: list[dict[str, Any]] = []
        self.times: dict[str, int] = {}
        self.sections: list[PageSection] = []
        for part in (self._body, self._joints, self._actions, self._timing, self._authority, self._others):
            with reading.attempt(f"The section {part.__name__[1:]}"):
                section = part()
                self.sections += [section] if section.groups or section.more else []

    def _body(self) -> PageSection:
        return PageSection("body", "Attitude and base", self._whole(_BODY))

    def _timing(self) -> PageSection:
        groups = self._whole(_TIMING)
        paced = [s for s in self._reading.sources.values() if s.role.name in ("policy_step", "low_command", "command")]
        lines = []
        for source in paced:
            time_s = (np.sort(source.time_ns) - self._reading.t0_ns) / 1e9
            lines += [Trace(source.topic, time_s[1:], np.diff(time_s).round(7))] if len(time_s) > 1 else []
        if lines:
            groups.append(Group("", [self._figure("time between commands", "s", lines, broken=False)]))
        return PageSection("timing", "Latency", groups)

    def _authority(self) -> PageSection:
        return PageSection("authority", "Authority", self._whole(_AUTHORITY))

    def _joints(self) -> PageSection:
        signal = self._reading.signal
        measured, targets, torque = signal("joint_position"), derived.targets(self._reading), signal("joint_torque")
        groups, asked = [], signal("commanded_torque")
        for joint in self._suspects_first(measured, targets):
            position = [*self._lines(measured, joint, "measured"), *self._lines(targets, joint, "commanded", held=True)]
            forces = [*self._lines(torque, joint, "measured"), *self._lines(asked, joint, "commanded")]
            plots = [
                self._figure(
                    "position",
                    "rad",
                    position,
                    self._of(joint, "joint_position", "commanded_position", "tracking_error"),
                ),
                self._figure("torque", "N m", forces, self._of(joint, "torque_mismatch", "torque_saturation")),
            ]
            groups.append(Group(joint, plots, self._of(joint)))
        return self._folded("joints", "Joints: commanded against measured, and torque", groups)

    def _actions(self) -> PageSection:
        raw, composed, applied = (self._reading.signal(f"{name}_action") for name in ("raw", "composed", "applied"))
        groups = []
        for joint in self._suspects_first(raw, composed, applied, lead="raw_action"):
            targets = [
                *self._lines(composed, joint, "composed", held=True),
                *self._lines(applied, joint, "applied", held=True),
            ]
            plots = [
                self._figure("raw action", "", self._lines(raw, joint, "", held=True), self._of(joint, "raw_action")),
                self._figure("joint target", "rad", targets),
            ]
            title = f"action {joint}" if joint.isdigit() else joint
            groups.append(Group(title, plots, self._of(joint, "raw_action")))
        return self._folded("actions", "Actions: raw, composed and applied", groups)

    def _others(self) -> PageSection:
        shown = {*_BODY, *_TIMING, *_AUTHORITY, *_SHOWN_ELSEWHERE}
        names = [signal.name for signal in self._reading.signals() if signal.name not in shown]
        # With no joints to look at, the observation is the state.
        own = {
            *self._reading.users_names,
            "reward",
            *(() if self._reading.signal("joint_position") else ["observation"]),
        }
        first = [name for name in names if name in own or self._of(None, name)]
        groups = self._whole(first)
        for source in self._reading.sources.values():
            if (source.role.name == "none" or source.refusal) and source.columns:
                groups += [group for group in [self._unknown(source)] if group.plots or group.texts]
        rest = self._whole(name for name in names if name not in first)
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
                lines = [
                    Trace(name.removeprefix(key).lstrip("."), time_s, each[order]) for name, each in found.columns()
                ]
                parts.setdefault(key, []).extend(lines)
        plots = []
        for path, lines in list(parts.items())[:MAX_PLOTS_OF_A_CHANNEL]:
            title = f"{path}, the first {MAX_LINES} of {len(lines)}" if len(lines) > MAX_LINES else path
            plots.append(self._figure(title, units.get(path, ""), lines[:MAX_LINES]))
        said = [" · ".join(filter(None, row))[:MAX_TEXT_CHARS] for row in zip(*texts, strict=True)]
        new = [(float(time_s[row]), text) for row, text in enumerate(said) if text and said[row - 1 : row] != [text]]
        return Group(source.topic, plots, texts=sorted(sorted(new, key=lambda line: abs(line[0]))[:MAX_TEXTS]))

    def _folded(self, anchor: str, title: str, groups: list[Group]) -> PageSection:
        for group in groups:
            group.plots = [number for number in group.plots if number >= 0]
        rest = groups[SUSPECTS:]
        return PageSection(anchor, title, groups[:SUSPECTS], rest, f"The other {len(rest)} joints, by first onset")

    def _suspects_first(self, *signals: Signal | None, lead: str = "") -> list[str]:
        joints = list(dict.fromkeys(name for signal in signals if signal for name in column_names(signal)))
        onsets = sorted(self._onsets, key=lambda onset: onset.kind != lead)
        suspects = [name for onset in onsets if (name := onset.joint or onset.subject) in joints and name]
        return list(dict.fromkeys([*suspects, *joints]))[:MAX_JOINTS]

    def _of(self, joint: str | None, *signals: str) -> list[Onset]:
        """The onsets of a joint (None: any) that these signals (none: any) show."""
        read = {rule.kind: rule.signal for rule in RULES}
        return [
            onset
            for onset in self._onsets
            if joint in (None, onset.joint or onset.subject)
            and (not signals or read.get(onset.kind, onset.kind) in signals)
        ]

    def _whole(self, names: Iterable[str]) -> list[Group]:
        """One plot for each signal. Of a wide one, the columns that vary most."""
        plots = []
        for signal in filter(None, map(self._reading.signal, names)):
            values, labels, title = table(signal), column_names(signal), signal.name.replace("_", " ")
            title += " (inferred)" if signal.inferred and signal.name != "attitude" else ""
            columns = list(range(2 if signal.name == "attitude" else len(labels)))
            if len(columns) > MAX_LINES:
                columns = np.argsort(-np.ptp(np.nan_to_num(values), axis=0), kind="stable")[:MAX_LINES].tolist()
                title += f", the {len(columns)} of {len(labels)} that vary most"
            held = signal.values.dtype.kind != "f" or signal.name in _AUTHORITY
            lines = [Trace(labels[column], signal.time_s, values[:, column], held) for column in columns]
            onsets, states = self._of(None, signal.name), _STATES.get(signal.name, ())
            plots.append(self._figure(title, signal.unit, lines, onsets, states, broken=not held))
        return [Group("", plots)] if plots else []

    @staticmethod
    def _lines(signal: Signal | None, joint: str, name: str, *, held: bool = False) -> list[Trace]:
        if not signal or joint not in (labels := column_names(signal)):
            return []
        return [Trace(name, signal.time_s, signal.values.reshape(len(signal.time_s), -1)[:, labels.index(joint)], held)]

    def _figure(
        self,
        title: str,
        unit: str,
        lines: Sequence[Trace],
        onsets: Sequence[Onset] = (),
        states: Sequence[str] = (),
        *,
        broken: bool = True,
    ) -> int:
        """Add a figure and give its number, or -1 if it has no lines."""
        if not lines:
            return -1
        traces = []
        for line in lines:
            time_s, values = thinned(line.time_s, np.asarray(line.values, np.float64), broken=broken)
            axis = self.times.setdefault(packed(time_s), len(self.times))
            traces.append({"name": line.name, "t": axis, "y": packed(values), "held": line.held})
        marks = [{"t": o.time_s, "level": None if o.kind in _COMPARISONS else o.threshold} for o in onsets]
        self.figures.append({"title": title, "unit": unit, "lines": traces, "marks": marks, "states": states})
        return len(self.figures) - 1
