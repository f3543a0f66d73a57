"""Looks for every cause in a bundle."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from g1_common.errors import MissingExtraError
from g1_flight_recorder.analysis.causes import detectors
from g1_flight_recorder.analysis.diagnosis.cause import Cause, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.ranking import rank
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle import Bundle


@dataclass(frozen=True)
class Diagnosis:
    """Why a robot fell.

    Attributes:
        causes: The likeliest root cause first. Empty for a healthy run.
        ruled_out: The causes that were looked for and not found.
        not_checked: For each cause that could not be looked for, why not.
        fell: None if the bundle can't show it.
        fall_s: When the fall was plainly under way, in seconds from the trigger.
        measurements: Plain values by name, as docs/diagnose.md lists them.
    """

    causes: tuple[Cause, ...]
    ruled_out: tuple[str, ...]
    not_checked: Mapping[str, str]
    fell: bool | None
    fall_s: float | None
    measurements: Mapping[str, Any]


def diagnose(bundle: Bundle | str | Path, deploy: str | Path | None = None) -> Diagnosis:
    """Say why the robot in a bundle fell. `deploy` is the deployment that is said to have run."""
    view = IncidentView(Reading(bundle), deploy)
    found: list[Cause] = []
    ruled_out, not_checked = [], {}
    for name, detector in detectors().items():
        try:
            with np.errstate(all="ignore"):
                causes = detector.detect(view)
        except NotCheckedError as error:
            not_checked[name] = str(error)
        except MissingExtraError:
            not_checked[name] = "it needs the extra sim: pip install '.[sim]'"
        else:
            found += causes
            ruled_out += [] if causes else [name]
    return Diagnosis(tuple(rank(found)), tuple(ruled_out), not_checked, view.fell, view.fall_s, view.measurements)
