"""The layout that goes with a viewer file. It names only what that file has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from g1_flight_recorder.analysis.onsets.order import Timeline
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle.bag import stored_as
from g1_flight_recorder.signals.fields import fields_of

SIGNALS, EVENTS, ROBOT = "/derived/signals/", "/derived/events", "/derived/robot"
SUSPECTS = 2
MAX_PLOTS = 8
MAX_PATHS = 6

Panel = tuple[str, dict[str, Any]]


def for_view(
    reading: Reading, timeline: Timeline, fields: Mapping[str, Mapping[str, str]], robot_m: list[float] | None
) -> dict[str, Any]:
    """The robot and the events on the left, and plots on the right, with the suspect joints first.

    Args:
        fields: For each signal in the file, the field of each of its labels.
        robot_m: Where the camera looks, if the file has a robot.
    """

    def paths(label: str, *names: str) -> dict[str, str]:
        return {f"{SIGNALS}{name}.{fields[name][label]}": name for name in names if label in fields.get(name, ())}

    suspects = [*(onset.joint for onset in timeline.onsets if onset.joint), *fields.get("joint_position", ())]
    plots = {"Tilt, height and foot gap": paths("", "tilt", "base_height", "foot_gap")}
    for joint in list(dict.fromkeys(suspects))[:SUSPECTS]:
        plots[f"{joint}: position"] = paths(joint, "joint_position", "commanded_position")
        plots[f"{joint}: torque"] = paths(joint, "joint_torque", "torque_mismatch")
        plots[f"{joint}: action"] = paths(joint, "raw_action", "composed_action", "applied_action")
    plots["Latency"] = paths("", "sensor_age", "tick_latency")
    for topic, source in reading.sources.items():
        if source.role.name == "none":
            numbers = (f for f in fields_of(source, MAX_PATHS) if f.values is not None and f.values.dtype != object)
            names = [name for field in numbers for name, _ in field.columns() if "stamp." not in name]
            plots[topic] = {f"{stored_as(topic)}.{name}": name for name in names[:MAX_PATHS]}

    left: list[Panel] = []
    if robot_m:
        camera = {"distance": 3.5, "phi": 70, "thetaOffset": 120, "perspective": True, "targetOffset": robot_m}
        grid = {"layerId": "foxglove.Grid", "instanceId": "grid", "visible": True, "size": 20, "divisions": 40}
        view = {"followTf": "world", "cameraState": camera, "topics": {ROBOT: {"visible": True}}}
        scene = {"transforms": {"showLabel": False, "axisScale": 0, "lineWidth": 0}}
        left.append(("3D", view | {"layers": {"grid": grid}, "scene": scene}))
    left.append(("RosOut", {"searchTerms": [], "minLogLevel": 1, "topicToRender": EVENTS}))
    if states := paths("", "authority_state", "action_source"):
        left.append(("StateTransitions", {"paths": _paths(states), "isSynced": True}))
    right = [("Plot", _plot(title, lines)) for title, lines in plots.items() if lines][:MAX_PLOTS]
    half = -(-len(right) // 2) if len(right) > 4 else len(right)
    return _arranged([left, right[:half], right[half:]])


def _paths(lines: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {"value": path, "label": label, "enabled": True, "timestampMethod": "receiveTime"}
        for path, label in lines.items()
    ]


def _plot(title: str, lines: Mapping[str, str]) -> dict[str, Any]:
    titles = {"foxglovePanelTitle": title, "lichtblickPanelTitle": title}
    return {"paths": _paths(lines), "xAxisVal": "timestamp", "isSynced": True, "showLegend": True, **titles}


def _arranged(columns: Sequence[Sequence[Panel]]) -> dict[str, Any]:
    configs: dict[str, Any] = {}
    trees = []
    for column in filter(None, columns):
        named = {f"{kind}!g1{len(configs) + place}": config for place, (kind, config) in enumerate(column)}
        configs |= named
        trees.append(_split(list(named), "column"))
    rest = {"globalVariables": {}, "userNodes": {}, "playbackConfig": {"speed": 0.2}}
    return {"configById": configs, "layout": _split(trees, "row"), **rest}


def _split(parts: Sequence[Any], direction: str) -> Any:
    if len(parts) == 1:
        return parts[0]
    share = round(100 / len(parts), 1)
    return {"first": parts[0], "second": _split(parts[1:], direction), "direction": direction, "splitPercentage": share}
