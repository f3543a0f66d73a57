"""What is said of a fall for which no cause was found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from g1_flight_recorder.analysis.causes import detectors
from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.commands import commands
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.message_codes import TRIPPED


def unexplained_fall(view: IncidentView, not_checked: Mapping[str, str], leads: Sequence[Cause]) -> Cause:
    """`policy` if all else was checked and is in order, and otherwise `unknown`, with what would settle it."""
    tilt = view.reading.signal("tilt")
    plot = CausePlot("Tilt", "rad", tilt.time_s, {"tilt": np.asarray(tilt.values, np.float64)}) if tilt else None
    if view.reading.bundle.fall.time_ns is None:
        summary = "The robot was already down when the recording began"
        advice = "Record a longer window before the trigger: raise pre_window_s in the profile."
        return Cause("unknown", summary, "The fall itself is not in this bundle.", advice, "low", plot=plot)
    if (damped_s := _damped_upright_s(view)) is not None:
        guard = first_revocation(view, damped_s)
        why = f"the guard {guard} tripped" if guard else "its controller switched to damping"
        return Cause(
            "unknown",
            f"The robot was damped while still upright, because {why}",
            "Damped joints have no stiffness, so the robot fell. Nothing was found wrong before that.",
            "Ask whoever stopped the robot what they saw."
            if guard == "human_stop"
            else "Look for the reason in the controller's log.",
            "low",
            time_s=damped_s,
            plot=plot,
        )
    if not (not_checked or leads):
        return Cause(
            "policy",
            "The policy lost its balance by itself",
            "The policy ran as deployed and on time, the motors obeyed, and no outside force was found.",
            "Replay the fall in simulation with `g1-incident try-policy`, and train on start states from it.",
            "medium",
            time_s=view.fall_s,
            plot=plot,
        )
    open_titles = [detectors()[name].title for name in dict.fromkeys([*(c.name for c in leads), *not_checked])]
    reasons = "; ".join(dict.fromkeys(why for name, why in not_checked.items() if all(c.name != name for c in leads)))
    steps = [f"To find out, diagnose again with what was missing: {reasons}."] if reasons else []
    return Cause(
        "unknown",
        "The robot fell, and no cause was found",
        f"Still possible: {', '.join(open_titles)}, or the policy itself.",
        " ".join(steps + [f"See whether this recurs: {lead.summary}." for lead in leads[:1]]),
        "low",
        time_s=view.fall_s,
        plot=plot,
    )


def first_revocation(view: IncidentView, by_s: float) -> str | None:
    """The first guard that tripped by this time and did more than record."""
    for source in view.reading.sources.values():
        if source.role.name == "guard_event" and source.columns:
            for time_ns, event in zip(source.time_ns, source.messages, strict=True):
                acted = event.action != "record" or event.guard == "human_stop"
                if event.state == TRIPPED and acted and view.reading.seconds(time_ns) <= by_s + 0.05:
                    return str(event.guard)
    return None


def _damped_upright_s(view: IncidentView) -> float | None:
    with suppress(NotCheckedError):
        for start_s, end_s in view.shared(commands).damped_s:
            if start_s < view.until_s <= end_s + 1 and not view.upset_before(start_s):
                return start_s
    return None
