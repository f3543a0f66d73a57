"""What the causes of missing torque share: which joints were weak, and the words and disturbances for that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from g1_flight_recorder.analysis.diagnosis.cause import Cause, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.motors.departures import TorqueDeparture, departures
from g1_flight_recorder.sim.disturbances import Disturbance, GainShare, TorqueCap, TorqueShare


def weak_joints(view: IncidentView) -> dict[str, TorqueDeparture]:
    """The joints that lacked torque, as far as the bundle shows."""
    try:
        return {each.joint: each for each in view.shared(departures) if each.weak}
    except NotCheckedError:
        return {}


def earliest_s(weak: Sequence[TorqueDeparture]) -> float | None:
    """When the first quarter of them had begun. One that was never seen in good order may not have been loaded."""
    starts_s = sorted(each.time_s for each in weak if each.time_s is not None)
    return starts_s[len(starts_s) // 4] if len(starts_s) > len(weak) / 2 else None


def loss_in_words(weak: TorqueDeparture) -> str:
    """Such as "gave 15 % of the torque asked of it"."""
    if weak.kind == "cap":
        return f"gave at most {weak.size:.1f} N m, whatever was asked of it"
    if weak.size < -0.2:
        return "turned against the torque asked of it"
    part = "the stiffness" if weak.kind == "stiffness" else "the torque"
    return f"gave {f'{100 * weak.size:.0f} %' if weak.size >= 0.02 else 'none'} of {part} asked of it"


def loss_details(weak: Sequence[TorqueDeparture]) -> dict[str, Any]:
    """A cause's details, from which `loss_disturbances` makes the loss again."""
    keys = ("kind", "size", "time_s", "end_s")
    return {"losses": {each.joint: {key: getattr(each, key) for key in keys} for each in weak}}


def loss_disturbances(cause: Cause) -> list[Disturbance]:
    """The torque that a cause took away."""
    losses = cause.details.get("losses", {})
    if not losses and "share" in cause.details:
        return [TorqueShare(size=max(cause.details["share"], 0), joint=cause.joint, **cause.schedule)]
    made: list[Disturbance] = []
    for joint, loss in losses.items():
        lasted = loss["end_s"] is not None and loss["time_s"] is not None and loss["end_s"] > loss["time_s"]
        fields = {"joint": joint, "size": max(loss["size"], 0), "start_s": loss["time_s"]}
        fields["duration_s"] = loss["end_s"] - loss["time_s"] if lasted else None
        kind = {"cap": TorqueCap, "share": TorqueShare}.get(loss["kind"])
        made.append(kind(**fields) if kind else GainShare(kd_share=1, **fields))
    return made
