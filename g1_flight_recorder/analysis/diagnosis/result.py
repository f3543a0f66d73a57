"""Looks for every cause in a bundle."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from g1_common.errors import MissingExtraError
from g1_flight_recorder.analysis.causes import detectors
from g1_flight_recorder.analysis.diagnosis.cause import Cause, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.measurements import measure
from g1_flight_recorder.analysis.diagnosis.no_cause import first_revocation, unexplained_fall
from g1_flight_recorder.analysis.diagnosis.ranking import rank
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle import Bundle

if TYPE_CHECKING:
    from g1_flight_recorder.policy.deployment import Deployment
    from g1_flight_recorder.replay.parity.wire import WireParity
    from g1_flight_recorder.sim.disturbances import Disturbance


@dataclass(frozen=True)
class Diagnosis:
    """Why a robot fell.

    Attributes:
        causes: The likeliest root cause first. Empty for a healthy run.
        ruled_out: The causes that were looked for and not found.
        not_checked: For each cause that could not be looked for or decided, why not.
        fell: None if the bundle can't show it.
        fall_s: When the fall was plainly under way, in seconds from the trigger.
        measurements: Plain values by name, as docs/diagnose.md lists them.
        deployment: The name of the deployment that the commands were checked against, if any.
        notes: What else the reader should know, in sentences.
        wire: The check of the commands against the deployment, if it was made. Not public.
        down_s: When the robot was down, in seconds from the trigger.
    """

    incident_id: str
    path: Path
    causes: tuple[Cause, ...]
    ruled_out: tuple[str, ...]
    not_checked: Mapping[str, str]
    fell: bool | None
    fall_s: float | None
    measurements: Mapping[str, Any]
    deployment: str | None = None
    notes: tuple[str, ...] = ()
    wire: WireParity | None = field(default=None, compare=False, repr=False)
    down_s: float | None = None

    def as_json(self) -> dict[str, Any]:
        """Plain values, as `g1-incident diagnose --json` prints them."""
        return {
            "incident_id": self.incident_id,
            "path": str(self.path),
            "fell": self.fell,
            "fall_s": self.fall_s,
            "down_s": self.down_s,
            "causes": [cause.as_json() for cause in self.causes],
            "ruled_out": list(self.ruled_out),
            "not_checked": list(self.not_checked),
            "why_not_checked": dict(self.not_checked),
            "measurements": dict(self.measurements),
            "deployment": self.deployment,
            "notes": list(self.notes),
        }


def disturbances_of(cause: Cause) -> list[Disturbance]:
    """A cause as the simulator applies it, with times from the trigger. Empty if it can't be simulated."""
    return list(detectors()[cause.name].disturbances(cause)) if cause.name in detectors() else []


def diagnose(bundle: Bundle | str | Path, deploy: Deployment | str | Path | None = None) -> Diagnosis:
    """Say why the robot in a bundle fell, or what is wrong with one that didn't.

    Args:
        deploy: The deployment that is said to have run. None takes the one that is kept with the bundle, if any.

    Raises:
        G1Error: The bundle or the deployment can't be read.
    """
    return diagnosis_of(Reading(bundle, deploy=deploy))


def diagnosis_of(reading: Reading) -> Diagnosis:
    """The same for a bundle that is already being read, with the reading's deployment."""
    return diagnose_view(IncidentView(reading))


def diagnose_view(view: IncidentView) -> Diagnosis:
    """The same for a caller that goes on to use what the view has worked out."""
    reading = view.reading
    with np.errstate(all="ignore"):
        found, not_checked = _detect(view)
        roots, leads, late = rank(found, view)
        for lead in leads:
            not_checked.setdefault(lead.name, f"there is only a faint sign of it: {lead.summary}")
        if view.fell and not roots:
            roots = [unexplained_fall(view, not_checked, leads), *leads]
        if roots:
            roots[0] = replace(roots[0], consequences=(*roots[0].consequences, *late))
        named = {each.name for root in roots for each in (root, *root.consequences)}
        ruled_out = tuple(name for name in detectors() if name not in named and name not in not_checked)
        measurements = measure(view, roots, ruled_out)
    guard = first_revocation(view, view.until_s)
    return Diagnosis(
        reading.manifest.incident_id,
        reading.bundle.path,
        tuple(roots),
        ruled_out,
        {name: why for name, why in not_checked.items() if name not in named},
        view.fell,
        view.fall_s,
        measurements,
        view.deployment.name if view.deployment else None,
        (*([f"The guard {guard} took control from the policy."] if guard and not roots else []), *view.notes),
        reading.wire,
        view.down_s,
    )


def _detect(view: IncidentView) -> tuple[list[Cause], dict[str, str]]:
    found: list[Cause] = []
    not_checked = {}
    for name, detector in detectors().items():
        try:
            if not (causes := detector.detect(view)):
                view.require_enough_of("joint_position")
                if detector.of_the_commands:
                    view.require_enough_of("commanded_position")
            # The times in a recording that keeps pausing are too far off for what rests on them.
            doubtful = detector.rests_on_timing and view.keeps_pausing
            found += [replace(cause, confidence="low") if doubtful else cause for cause in causes]
        except NotCheckedError as error:
            not_checked[name] = str(error)
        except MissingExtraError as error:
            not_checked[name] = f"the extra {error.args[1]} is not installed (pip install '.[{error.args[1]}]')"
    return found, not_checked
