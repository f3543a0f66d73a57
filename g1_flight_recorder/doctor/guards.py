"""Which guards get their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from g1_flight_recorder.doctor.channel_stats import ChannelStats
from g1_flight_recorder.doctor.findings import Check, Finding
from g1_flight_recorder.message_codes import STATE_NAMES, TRIPPED, UNAVAILABLE
from g1_flight_recorder.profile.safety import Button, StateSettings
from g1_flight_recorder.safety.guards import Guard
from g1_flight_recorder.safety.watch import GuardWatch

_WHEN_TRIPPED = {
    "ownership_conflict": "Stop the other controller. If that publisher is always there, raise max_publishers.",
    "battery": "Charge the battery.",
}


def check_guards(watch: GuardWatch, channels: Sequence[ChannelStats]) -> list[Check]:
    """One check for each guard, from a watch that was fed all that came."""
    if not watch.guards.guards:
        finding = Finding(
            "warning", "A fall will be saved only if someone runs `freeze`.", "List guards in the profile."
        )
        return [Check("guards", "none are switched on", {"state": None}, [finding])]
    routes = {h.channel.topic: watch.route(h.channel.topic, h.facts.type or "") for h in channels}
    return [
        _check(guard, [topic for topic, route in routes.items() if guard in (*route.urgent, *route.patient)])
        for guard in watch.guards.guards.values()
    ]


def _check(guard: Guard[Any], topics: list[str]) -> Check:
    findings = []
    detail = f"{guard.detail[:1].upper()}{guard.detail[1:]}."
    if guard.state == TRIPPED:
        advice = _WHEN_TRIPPED.get(guard.name, "Remove the cause, or change this guard's limit.")
        findings.append(Finding("problem", detail, advice))
    elif guard.lacks_input:
        advice = "This guard can't trip. If you add a source for its input, remove lacks_input."
        findings.append(Finding("warning", detail, advice))
    elif guard.state == UNAVAILABLE:
        if any(latch.unarmed_because for latch in guard.latches.values()):
            advice = "The guard arms once its input is within limits."
        elif not topics:
            advice = "No channel gives this guard's input. Add such a channel to the profile, or remove the guard."
        elif isinstance(guard.settings, (StateSettings, Button)):
            advice = f"The guard reads {', '.join(topics)}. The section Channels says why nothing usable arrived."
        elif guard.name == "lease_expired":
            advice = "This guard applies only to a controller with a tap and an arbiter."
        else:
            advice = "The guard arms with a controller's first command."
        blocks = guard.blocks_grant and guard.profile.authority.mode != "shadow"
        detail += " Meanwhile the candidate policy may not move the robot." if blocks else ""
        findings.append(Finding("problem" if blocks else "warning", detail, advice))
    state = STATE_NAMES[guard.state]
    summary = f"{state}; action {guard.action}"
    return Check(guard.name, summary, {"state": state, "action": guard.action}, findings)
