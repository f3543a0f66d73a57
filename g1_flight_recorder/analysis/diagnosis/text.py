"""A diagnosis in a few plain lines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from g1_common.errors import name_some
from g1_flight_recorder.analysis.causes import detectors
from g1_flight_recorder.analysis.diagnosis.cause import Cause
from g1_flight_recorder.analysis.diagnosis.result import Diagnosis

SHAKING_SOURCES = {
    "delay": "The delay in the loop is the likeliest reason.",
    "second_controller": "The second controller is the likeliest reason.",
    "gains": "The gains are the likeliest reason: compare kp and kd with those of training.",
    "deployment": "The difference from the deployment is the likeliest reason.",
    "wear": "Wear is the likeliest reason: with the power off, feel that joint for play and drag.",
    "policy": "The targets shake too, though they are on time and as deployed. Train with delay and sensor noise.",
}


def describe(diagnosis: Diagnosis) -> list[str]:
    """Paragraphs, of which those that belong to the one before begin with two spaces."""
    lines = []
    for number, cause in enumerate(diagnosis.causes):
        label = "Cause" if not number else "Possibly" if cause.confidence == "low" else "Also"
        sure = "" if cause.name == "unknown" else f", {cause.confidence} confidence"
        lines += [f"{label} ({cause.name}{sure}): {headline(cause, diagnosis)}", f"  {cause.evidence}"]
        lines += [f"  It led to: {headline(each, diagnosis)}" for each in cause.consequences[:3]]
        lines += (
            [f"  It had {more} more consequences, which --json lists."]
            if (more := len(cause.consequences) - 3) > 0
            else []
        )
        lines.append(f"  {cause.advice}")
    if not diagnosis.causes:
        state = "The robot did not fall" if diagnosis.fell is False else "The bundle can't show whether the robot fell"
        found = "no cause was found among those checked" if diagnosis.ruled_out else "no cause could be checked"
        lines.append(f"{state}, and {found}.")
    elif diagnosis.fell is False:
        lines.append("The robot did not fall.")
    if times := moments(diagnosis):
        lines.append(f"Times: {times}")
    if shaking := diagnosis.measurements["shaking"]:
        lines.append(_shaking(shaking))
    if measured := _measured(diagnosis.measurements):
        lines.append(f"Measured: {measured}.")
    if diagnosis.ruled_out:
        lines.append(f"Ruled out: {', '.join(detectors()[name].title for name in diagnosis.ruled_out)}.")
    titles = defaultdict(list)
    for name, why in diagnosis.not_checked.items():
        titles[why].append(detectors()[name].title)
    lines += [f"Not checked: {', '.join(each)}, because {why}." for why, each in titles.items()]
    return [*lines, *diagnosis.notes]


def headline(cause: Cause, diagnosis: Diagnosis) -> str:
    """What happened and when, as one sentence."""
    if cause.name in ("policy", "unknown"):
        return f"{cause.summary}."
    if cause.time_s is None:
        return f"{cause.summary}, throughout."
    event, at_s = next(iter(_fall(diagnosis).items()), ("the trigger", 0.0))
    if abs(lead_s := at_s - cause.time_s) < 0.05:
        return f"{cause.summary}, {'at' if diagnosis.fall_s is None else 'just as'} {event}."
    when = f"{abs(lead_s):.1f} s {'before' if lead_s > 0 else 'after'} {event}"
    return f"{cause.summary}, {'from ' if cause.end_s is None else 'starting '}{when}."


def moments(diagnosis: Diagnosis, *, with_cause: bool = True) -> str:
    """When the cause began, the fall began and the robot was down, on the clock of every plot and table. Or nothing."""
    times_s = _fall(diagnosis)
    if with_cause and diagnosis.causes:
        first = diagnosis.causes[0]
        if first.time_s is not None and first.name not in ("policy", "unknown"):
            times_s = {"the cause began": first.time_s} | times_s
    if not times_s:
        return ""
    *earlier, last = (f"{event} at {time_s:+.2f} s" for event, time_s in times_s.items())
    listed = f"{', '.join(earlier)} and {last}" if earlier else last
    return f"0 s is the trigger of the recording. {listed[0].upper()}{listed[1:]}."


def _fall(diagnosis: Diagnosis) -> dict[str, float]:
    """A recording may show that the robot is down, and not how its fall began."""
    began_s = None if diagnosis.fall_s == diagnosis.down_s else diagnosis.fall_s
    times_s = {"the fall began": began_s, "the robot was down": diagnosis.down_s}
    return {event: time_s for event, time_s in times_s.items() if time_s is not None}


def _shaking(shaking: Mapping[str, Any]) -> str:
    text = f"Shaking: {name_some(shaking['joints'], 3)} at {shaking['frequency_hz']:.0f} Hz."
    if shaking["source"]:
        return f"{text} {SHAKING_SOURCES[shaking['source']]}"
    if shaking["in_targets"] is None:
        return text
    if shaking["in_targets"]:
        return f"{text} The targets shake too, so the controller takes part."
    return f"{text} The targets are calm, so look for play in the joint, or too high a kp or kd."


def _measured(measurements: Mapping[str, Any]) -> str:
    phrases = (
        ("actuator_delay_s", 1e3, "{:.0f} ms from command to torque"),
        ("sensor_age_s", 1e3, "readings {:.0f} ms old at the command"),
        ("policy_rate_hz", 1, "new targets at {:.0f} Hz"),
    )
    return ", ".join(
        text.format(scale * measurements[key]) for key, scale, text in phrases if measurements[key] is not None
    )
