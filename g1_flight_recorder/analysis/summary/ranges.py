"""The ranges that a robot's bundles show, beside those that training randomised over."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from g1_common.documents import each_key_once
from g1_common.errors import G1Error
from g1_flight_recorder.analysis.summary.entries import Entry
from g1_flight_recorder.analysis.summary.findings import Findings
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.bundle.paths import find_bundles

RANDOMIZATION = "randomization.json"
MAX_FILE_BYTES = 1 << 20
# The rarest values at each end are left out, since a fit is sometimes far off. Pushes and loads all count.
TAIL = 0.025
# The next robot and the next day will differ a little more than those that were seen.
MARGIN = 0.1
# In these bundles the value is the fault, which is to be repaired and not trained for.
_FAULTS = {
    "actuator_delay_s": {"actuator_latency", "controller_stall", "second_controller"},
    "sensor_age_s": {"sensor_latency", "sensor_dropout", "controller_stall"},
    "kp_share": {"weak_motor", "overheat", "motor_fault", "low_battery", "encoder_offset", "second_controller"},
    "kd_share": {"weak_motor", "overheat", "motor_fault", "low_battery", "encoder_offset", "second_controller"},
    "friction_nm": {"joint_friction"},
}

Range = tuple[float, float]
_NUMBER = Annotated[float, Field(allow_inf_nan=False, strict=True)]
_RANGE: TypeAdapter[Range] = TypeAdapter(tuple[_NUMBER, _NUMBER])


class RandomizedQuantity(NamedTuple):
    """Something that training can randomise. Values that differ by less than `resolution` are not told apart."""

    key: str
    title: str
    unit: str
    scale: float
    resolution: float
    least: float = 0.0


QUANTITIES = (
    RandomizedQuantity("actuator_delay_s", "delay from command to torque", "ms", 1000, 0.001),
    RandomizedQuantity("sensor_age_s", "age of the policy's readings", "ms", 1000, 0.001),
    RandomizedQuantity("kp_share", "effective kp", "of commanded", 1, 0.02),
    RandomizedQuantity("kd_share", "effective kd", "of commanded", 1, 0.05),
    RandomizedQuantity("friction_nm", "dry friction in a joint", "N m", 1, 0.2),
    RandomizedQuantity("added_mass_kg", "mass beyond the model's", "kg", 1, 0.5, -np.inf),
    RandomizedQuantity("push_m_s", "push, as a change of velocity", "m/s", 1, 0.1),
)


@dataclass(frozen=True)
class SeenRange:
    """One quantity.

    Attributes:
        seen: None if no bundle shows it.
        by_joint: Each joint's median, for what is measured by joint.
        faulty: The bundles that were left out, in whole or for one joint, because this was their fault.
    """

    quantity: RandomizedQuantity
    bundles: int
    seen: Range | None
    trained: Range | None
    by_joint: Mapping[str, float]
    faulty: int

    @property
    def advised(self) -> Range | None:
        """What was seen with a margin, in round numbers. It never narrows what training already covers."""
        if not self.seen:
            return None
        (low, high), step = self.seen, self.quantity.resolution
        if self.quantity.key == "push_m_s" and not high:
            return self.trained
        margin = max(MARGIN * (high - low), step)
        low = max(round(float(np.floor((low - margin) / step + 1e-6)) * step, 6), self.quantity.least)
        high = round(float(np.ceil((high + margin) / step - 1e-6)) * step, 6)
        return (min(low, self.trained[0]), max(high, self.trained[1])) if self.trained else (low, high)

    @property
    def covered(self) -> bool | None:
        """Whether training covered what was seen, as closely as that was measured. None if either is unknown."""
        if not (self.seen and self.trained):
            return None
        slack = self.quantity.resolution
        return self.trained[0] - slack <= self.seen[0] and self.seen[1] <= self.trained[1] + slack

    def as_json(self) -> dict[str, Any]:
        """Plain values, as docs/summary.md lists them."""
        keys = ("bundles", "faulty", "seen", "advised", "trained", "covered", "by_joint")
        return {key: getattr(self, key) for key in keys}


def seen_ranges(entries: Sequence[Entry], trained: Mapping[str, Range]) -> list[SeenRange]:
    """One for each of QUANTITIES. Gains and friction span the middle half of each joint's values, and delays 95 %."""
    found = []
    for quantity in QUANTITIES:
        values: dict[str | None, list[float]] = defaultdict(list)
        bundles = faulty = 0
        for entry in entries:
            own = list(_values(entry.findings, quantity.key))
            is_fault = entry.cause in _FAULTS.get(quantity.key, ())
            kept = [
                (joint, value) for joint, value in own if not is_fault or (joint and entry.joint not in (None, joint))
            ]
            for joint, value in kept:
                values[joint].append(max(value, quantity.least))
            bundles, faulty = bundles + bool(kept), faulty + (len(kept) < len(own))
        tail = 0 if quantity.key in ("added_mass_kg", "push_m_s") else TAIL
        # Each joint has its say, however few of them differ from the rest.
        ends = np.array(
            [np.quantile(each, [tail, 1 - tail] if None in values else [0.25, 0.75]) for each in values.values()]
        )
        seen = (round(float(ends.min()), 5), round(float(ends.max()), 5)) if values else None
        by_joint = {joint: round(float(np.median(each)), 5) for joint, each in values.items() if joint}
        found.append(SeenRange(quantity, bundles, seen, trained.get(quantity.key), by_joint, faulty))
    return found


def _values(findings: Findings, key: str) -> Iterator[tuple[str | None, float]]:
    if key == "push_m_s" and findings.pushes_m_s is not None:
        yield from ((None, each) for each in (0.0, *findings.pushes_m_s))
    if key in findings.of_the_robot:
        yield None, findings.of_the_robot[key]
    yield from findings.by_joint.get(key, {}).items()


def read_trained(path: Path) -> dict[str, Range]:
    """The ranges in a file, in a training run's folder, or in the newest bundle from training there."""
    file = path / RANDOMIZATION if path.is_dir() else path
    if file.is_file() and file.suffix.lower() != ".zip":
        if file.stat().st_size > MAX_FILE_BYTES:
            raise G1Error(f"{file} has more than {MAX_FILE_BYTES} bytes, too many for a file of ranges.")
        return parse_trained(file.read_bytes(), str(file))
    if not path.exists():
        raise G1Error(f"{path} doesn't exist. Give {RANDOMIZATION}, or the folder that a training run recorded into.")
    for bundle in reversed(find_bundles([path])):
        identity = open_bundle(bundle).manifest.identity
        if identity and (text := identity.extra.get("randomization")):
            return parse_trained(text, str(bundle))
    raise G1Error(f"{path} has no {RANDOMIZATION}, and no bundle there says what training randomised.")


def parse_trained(text: str | bytes, source: str) -> dict[str, Range]:
    """Keys other than those of QUANTITIES are kept, so that a caller can name them."""
    try:
        document = json.loads(text, object_pairs_hook=each_key_once)
    except (ValueError, RecursionError) as error:
        raise G1Error(f"The ranges in {source} are not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise G1Error(f'{source} must hold an object of ranges, such as {{"kp_share": [0.9, 1.1]}}.')
    found = {}
    for key, value in document.items():
        try:
            found[key] = _RANGE.validate_python(value)
        except ValidationError:
            raise G1Error(f"In {source}, {key[:80]!r} must be two numbers, such as [0.9, 1.1].") from None
        if found[key][0] > found[key][1]:
            raise G1Error(f"In {source}, the first number of {key[:80]!r} is above the second.")
    return found
