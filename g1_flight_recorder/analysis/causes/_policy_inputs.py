"""What running the deployment again on the recorded states shows: whether it ran, and on which states."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.analysis.diagnosis.cause import Array, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.series import runs
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.replay.parity.wire import WireParity

LEAST_AGES = 5


def wire_parity(view: IncidentView) -> WireParity:
    """The check of the commands against the deployment."""
    if view.reading.wire:
        return view.reading.wire
    failures = [note.partition("not rebuilt. ")[2] for note in view.reading.notes if "not rebuilt. " in note]
    raise NotCheckedError(as_clause(failures[0]) if failures else "no deployment was given with --deploy")


def sensor_ages(view: IncidentView) -> tuple[Array, Array]:
    """Each tick's time, and the age of the readings that it used, or NaN. Ask for it through `view.shared`."""
    if view.has("sensor_age"):
        told = view.signal("sensor_age")
        if np.isfinite(told.values).sum() >= LEAST_AGES:
            return told.time_s, np.asarray(told.values, np.float64)
    parity = wire_parity(view)
    if np.isfinite(parity.sensor_ages_s).sum() < LEAST_AGES:
        why = why_unchecked(parity) if parity.ok is None else "no recorded state gives the policy's targets"
        raise NotCheckedError(why)
    return parity.time_s, parity.sensor_ages_s


def held_readings(time_s: Array, ages_s: Array) -> list[tuple[int, int]]:
    """The first and last tick of each stretch in which the policy kept using one reading."""
    same = abs(np.diff(time_s - ages_s)) < 0.2 * np.diff(time_s)
    return [(first, last + 1) for first, last in runs(same) if last - first >= 2]


def why_unchecked(parity: WireParity) -> str:
    """Why the commands could not be compared with the deployment's, as a clause."""
    return as_clause(
        parity.reason.removeprefix("The policy can't be checked, because ").replace("it needs", "the policy needs")
    )


def as_clause(sentence: str) -> str:
    """A sentence as it stands after "because"."""
    return (
        sentence[:1].lower() + sentence[1:] if sentence[1:2].islower() or sentence[1:2] == " " else sentence
    ).rstrip(".")
