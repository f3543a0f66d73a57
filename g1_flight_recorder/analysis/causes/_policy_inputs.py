"""What running the deployment again on the recorded states shows: whether it ran, and on which states."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.analysis.diagnosis.cause import Array, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.view import IncidentView

LEAST_AGES = 5


def sensor_ages(view: IncidentView) -> tuple[Array, Array]:
    """Each tick's time, and the age of the readings that it used, or NaN. Ask for it through `view.shared`."""
    if view.has("sensor_age"):
        told = view.signal("sensor_age")
        if np.isfinite(told.values).sum() >= LEAST_AGES:
            return told.time_s, np.asarray(told.values, np.float64)
    raise NotCheckedError("the controller did not record the age of its readings")


def as_clause(sentence: str) -> str:
    """A sentence as it stands after "because"."""
    return (
        sentence[:1].lower() + sentence[1:] if sentence[1:2].islower() or sentence[1:2] == " " else sentence
    ).rstrip(".")
