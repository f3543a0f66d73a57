"""The layout that goes with a viewer file. It names only what that file has."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from g1_flight_recorder.analysis.diagnosis.cause import Cause
from g1_flight_recorder.analysis.onsets.lineage import STATE_NAMES
from g1_flight_recorder.analysis.onsets.order import Timeline
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle.bag import stored_as
from g1_flight_recorder.signals.fields import fields_of

SIGNALS, EVENTS, DIAGNOSIS = "/derived/signals/", "/derived/events", "/derived/diagnosis"
# The signal that has the lines of the cause's plot.
CAUSE = "cause_plot"
SUSPECTS = 2
PLOTS_IN_A_TAB, MAX_OTHER_PLOTS = 4, 8
MAX_PATHS = 6
LEGEND_PX = 190
# A viewer draws a line that stays at zero on a scale of ±1, which for seconds hides all that matters.
LEAST_LATENCY_RANGE_S = 0.02

Panel = tuple[str, dict[str, Any]]
Fields = Mapping[str, Mapping[str, str]]

_JOINT_PLOTS = {
    "position (rad)": {"joint_position": "measured", "commanded_position": "commanded"},
    "torque (N m)": {"joint_torque": "measured", "commanded_torque": "commanded"},
    "action": {"raw_action": "raw", "composed_action": "composed", "applied_action": "applied"},
}
_BODY = {"tilt": "tilt (rad)", "base_height": "height (m)", "foot_gap": "foot gap (m)"}
_LATENCY = {"sensor_age": "sensor age", "tick_latency": "tick latency", "command_delay": "command delay"}


def for_view(
    reading: Reading, timeline: Timeline, cause: Cause | None, fields: Fields, scene: dict[str, Any] | None
) -> dict[str, Any]:
    """The robot and the diagnosis on the left, and tabs of plots on the right, with the cause's plot first.

    Args:
        fields: For each signal in the file, the field of each of its labels.
        scene: The 3D panel's settings, if the file has a robot.
    """
    overview = [*_cause_plot(cause, fields), *_plot("The base", _lines(fields, "", _BODY)), *_latency(reading, fields)]
    if states := {f"{SIGNALS}{name}.state": name.replace("_", " ") for name in STATE_NAMES if name in fields}:
        overview.append(("StateTransitions", {"paths": _paths(states), "isSynced": True} | _titled("Who had control")))
    tabs = {"Overview": overview}
    suspects = [cause and cause.joint, *(onset.joint for onset in timeline.onsets), *fields.get("joint_position", ())]
    for joint in list(dict.fromkeys(name for name in suspects if name))[:SUSPECTS]:
        plots = (_plot(f"{joint}: {title}", _lines(fields, joint, names)) for title, names in _JOINT_PLOTS.items())
        tabs[joint] = [panel for each in plots for panel in each]
    tabs["Guards"] = list(_guards(reading))
    others = list(_other_plots(reading))[:MAX_OTHER_PLOTS]
    tabs |= {"Other topics": others[:PLOTS_IN_A_TAB], "More topics": others[PLOTS_IN_A_TAB:]}

    configs: dict[str, Any] = {}
    layout = _column([_log("Diagnosis", DIAGNOSIS), _log("Evidence and onsets, as they are played", EVENTS)], configs)
    if scene:
        robot = _column([("3D", scene)], configs)
        layout = {"first": robot, "second": layout, "direction": "column", "splitPercentage": 46}
    if pages := [{"title": title, "layout": _column(panels, configs)} for title, panels in tabs.items() if panels]:
        right = _column([("Tab", {"activeTabIdx": 0, "tabs": pages})], configs)
        layout = {"first": layout, "second": right, "direction": "row", "splitPercentage": 40}
    # A slow channel, such as the battery's, may begin a minute before the rest, and the viewers count from there.
    if (early_s := round((reading.manifest.window.start_ns - opens_ns(reading)) / 1e9, 3)) > 0:
        for name, config in configs.items():
            if key := {"Plot": "minXValue", "StateTransitions": "xAxisMinValue"}.get(name.partition("!")[0]):
                config[key] = early_s
    rest = {"globalVariables": {}, "userNodes": {}, "playbackConfig": {"speed": 0.2}}
    return {"configById": configs, "layout": layout, **rest}


def opens_ns(reading: Reading) -> int:
    """The window time of the file's first message."""
    firsts_ns = (int(min(track.window_ns)) for track in reading.tracks.values() if track.payloads)
    return min(firsts_ns, default=reading.manifest.window.start_ns)


def _log(title: str, topic: str) -> Panel:
    return "RosOut", {"searchTerms": [], "minLogLevel": 1, "topicToRender": topic} | _titled(title)


def _cause_plot(cause: Cause | None, fields: Fields) -> list[Panel]:
    if not (cause and (plot := cause.plot) and CAUSE in fields):
        return []
    # The first line is drawn on top, and what was asked must not hide what was given.
    labels = sorted(fields[CAUSE], key=lambda label: label == "asked")
    lines = {f"{SIGNALS}{CAUSE}.{fields[CAUSE][label]}": label for label in labels}
    # A path that is a number is a level line.
    lines |= {} if plot.limit is None else {f"{plot.limit:.4g}": "limit"}
    return _plot(f"Cause: {cause.name}. {plot.title}" + (f" ({plot.unit})" if plot.unit else ""), lines)


def _latency(reading: Reading, fields: Fields) -> list[Panel]:
    signals = filter(None, map(reading.signal, _LATENCY))
    most_s = max((each.values.max(initial=0, where=np.isfinite(each.values)) for each in signals), default=0)
    scale = {"minYValue": 0, "maxYValue": round(max(1.1 * float(most_s), LEAST_LATENCY_RANGE_S), 4)}
    return [(kind, config | scale) for kind, config in _plot("Latency (s)", _lines(fields, "", _LATENCY))]


def _guards(reading: Reading) -> Iterator[Panel]:
    """The events of the guards that ran live, and of those that `cut` ran over a bag."""
    for topic, source in reading.sources.items():
        if source.role.name == "guard_event" and source.columns:
            # A filter such as {state==2} would match nothing: Lichtblick loads only the field that a path ends in.
            path = stored_as(topic)
            lines = {f"{path}.guard": "latest guard", f"{path}.state": "its state (2 is tripped)"}
            yield "StateTransitions", {"paths": _paths(lines), "isSynced": True} | _titled(f"Guards on {topic}")
            yield "RawMessages", {"topicPath": path} | _titled(f"The latest event on {topic}")


def _other_plots(reading: Reading) -> Iterator[Panel]:
    for topic, source in reading.sources.items():
        if source.role.name == "none":
            numbers = (f for f in fields_of(source, MAX_PATHS) if f.values is not None and f.values.dtype != object)
            names = [name for field in numbers for name, _ in field.columns() if "stamp." not in name]
            yield from _plot(topic, {f"{stored_as(topic)}.{name}": name for name in names[:MAX_PATHS]})


def _lines(fields: Fields, column: str, labels: Mapping[str, str]) -> dict[str, str]:
    """By path, the label of each of these signals that has this column."""
    return {f"{SIGNALS}{s}.{fields[s][column]}": label for s, label in labels.items() if column in fields.get(s, ())}


def _paths(lines: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {"value": path, "label": label, "enabled": True, "timestampMethod": "receiveTime"}
        for path, label in lines.items()
    ]


def _titled(title: str) -> dict[str, Any]:
    return {"foxglovePanelTitle": title, "lichtblickPanelTitle": title}


def _plot(title: str, lines: Mapping[str, str]) -> list[Panel]:
    """A plot with its legend beside it, or none if it has no lines."""
    legend = {"showLegend": True, "legendDisplay": "left", "sidebarDimension": LEGEND_PX}
    config = {"paths": _paths(lines), "xAxisVal": "timestamp", "isSynced": True, **legend, **_titled(title)}
    return [("Plot", config)] if lines else []


def _column(panels: Sequence[Panel], configs: dict[str, Any]) -> Any:
    """Panels of equal height, one above the other. Their settings are added to `configs`."""
    (kind, config), *rest = panels
    configs[name := f"{kind}!g1{len(configs)}"] = config
    if not rest:
        return name
    share = round(100 / len(panels), 1)
    return {"first": name, "second": _column(rest, configs), "direction": "column", "splitPercentage": share}
