"""Parity over many incidents, as a regression suite."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from g1_common.errors import G1Error
from g1_flight_recorder.replay.parity.check import check_parity
from g1_flight_recorder.replay.parity.policy_spans import NoPolicyStepsError
from g1_flight_recorder.replay.parity.result import Parity
from g1_flight_recorder.replay.parity.tolerance import Tolerance
from g1_state_tools.batch import run_batch


@dataclass(frozen=True)
class Checked:
    """One bundle of a suite. `no_policy` is no problem: nothing ran that could differ."""

    path: Path
    status: Literal["pass", "fail", "not_checked", "no_policy"]
    detail: str
    parity: Parity | None = None


def check_suite(
    bundles: Sequence[Path],
    policies: Sequence[Path],
    normalizer: Path | None,
    tolerance: Tolerance,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
) -> list[Checked]:
    """Check each bundle, in parallel if there are several. No bundle's trouble stops the others."""
    if len(bundles) == 1 and not scheduler:
        return [_check(policies, normalizer, tolerance, bundles[0])]
    # A cluster's workers have their own working directory.
    work = partial(_check, [path.absolute() for path in policies], normalizer and normalizer.absolute(), tolerance)
    outcomes = run_batch(
        work, [path.absolute() for path in bundles], workers=workers, scheduler=scheduler, label="Parity"
    )
    return [outcome.value or Checked(outcome.item, "not_checked", str(outcome.error)) for outcome in outcomes]


def _check(policies: Sequence[Path], normalizer: Path | None, tolerance: Tolerance, path: Path) -> Checked:
    try:
        parity = check_parity(path, policies, normalizer, tolerance)
    except (G1Error, OSError) as error:
        return Checked(path, "no_policy" if isinstance(error, NoPolicyStepsError) else "not_checked", str(error))
    return Checked(path, "pass" if parity.ok else "fail", parity.summary, parity)
