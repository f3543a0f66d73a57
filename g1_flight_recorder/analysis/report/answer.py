"""What a page or a viewer's file leads with: whether the robot fell, and why."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from g1_common.errors import G1Error
from g1_flight_recorder.analysis.causes import detectors
from g1_flight_recorder.analysis.diagnosis.result import Diagnosis, diagnosis_of
from g1_flight_recorder.analysis.diagnosis.text import describe, headline, moments
from g1_flight_recorder.analysis.reading import Reading


def attempt_diagnosis(reading: Reading) -> Diagnosis | str:
    """The diagnosis, or else a sentence that says why there is none. The recording is worth seeing either way."""
    try:
        return diagnosis_of(reading)
    except Exception as error:
        return f"The diagnosis failed: {error if isinstance(error, G1Error) else repr(error)}"


def answer_of(diagnosis: Diagnosis) -> dict[str, Any]:
    """A diagnosis in the page's words."""
    if diagnosis.causes:
        title = headline(diagnosis.causes[0], diagnosis)
    else:
        title = "No cause was found among those checked." if diagnosis.ruled_out else "No cause could be checked."
    not_checked = defaultdict(list)
    for name, why in diagnosis.not_checked.items():
        not_checked[why].append(detectors()[name].title)
    return {
        "title": title,
        "causes": diagnosis.causes,
        "headline": lambda cause: headline(cause, diagnosis),
        "ruled_out": [detectors()[name].title for name in diagnosis.ruled_out],
        "not_checked": not_checked,
        "times": moments(diagnosis),
        "measured": [line.split(": ", 1) for line in describe(diagnosis) if line.startswith(("Shaking:", "Measured:"))],
        "notes": diagnosis.notes,
    }
