"""Offline parity: does the recorded policy, given the recorded observations, give the recorded actions?"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from g1_common.errors import G1Error, MissingExtraError, name_some
from g1_flight_recorder.bundle import Bundle, open_bundle
from g1_flight_recorder.policy.base import SizeError
from g1_flight_recorder.policy.normalizer import Normalizer
from g1_flight_recorder.replay.parity.explanations import action_causes, unexplained_actions
from g1_flight_recorder.replay.parity.policy_files import MissingPolicyError, Paths, by_hash
from g1_flight_recorder.replay.parity.policy_spans import Files, Part, files_for, split_steps
from g1_flight_recorder.replay.parity.rerun import Answer, Rerun, StateFrom
from g1_flight_recorder.replay.parity.result import ActionComparison, Mismatch, Parity, ParityCause
from g1_flight_recorder.replay.parity.sampled import GIVEN_TO_STEP, is_sampled
from g1_flight_recorder.replay.parity.targets import Targets
from g1_flight_recorder.replay.parity.tolerance import Tolerance

DEFAULT_TOLERANCE = Tolerance()
_SAMPLED = (
    "because the actions that the environment was given are sampled or clipped. "
    'Record the policy\'s own output before each step, with recorder.add({"raw_action": mean}).'
)
_DTYPE_NAMES = {"float": "float32", "fp32": "float32", "half": "float16", "fp16": "float16", "double": "float64"}


def check_parity(
    bundle: Bundle | str | Path,
    policies: Paths = (),
    normalizer: str | Path | None = None,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
) -> Parity:
    """Run a bundle's policy steps again, and compare the raw actions and the joint targets.

    Args:
        policies: Checkpoints, which are matched to the recorded ones by hash. One that matches none runs in the
            candidate's place, and fails the check. The rest are looked for in `.policies/` beside the bundle.
        normalizer: The same for a normaliser beside the model.

    Raises:
        G1Error: The policy can't be checked. The message says why, with the hash of a file that is missing.
    """
    bundle = open_bundle(bundle)
    given, given_normalizer = by_hash(policies), by_hash(normalizer or ())
    result, missing = Parity(str(bundle.path), bundle.manifest.incident_id), []
    parts, unnamed = split_steps(bundle)
    hashed = any(part.under_test and part.identity.checkpoint_sha256 for part in parts)
    for (run_id, name), count in unnamed.items():
        which = f"the policy {name[:80]!r}" if name else "a policy"
        _skip(result, count, f"because run {run_id[:80]!r} was recorded with no identity that names {which}.")
    for part in parts:
        try:
            _check(bundle, part, files_for(bundle, part, given, given_normalizer), tolerance, result)
        except (MissingPolicyError, MissingExtraError) as error:
            _skip(result, len(part.steps), f"for {part.identity.name}: {error}")
            # In training, a file may hold the weights of the last steps alone.
            if part.under_test and (part.identity.checkpoint_sha256 or not hashed):
                missing.append(error)
    # The baseline's ticks alone are no pass.
    if result.ok and (missing or not result.ticks):
        raise missing[0] if missing else G1Error(" ".join(result.remarks))
    result.causes, result.remarks = list(dict.fromkeys(result.causes)), list(dict.fromkeys(result.remarks))
    return result


def _skip(result: Parity, count: int, why: str) -> None:
    result.skipped_ticks += count
    result.remarks.append(f"{count} tick(s) were not checked {why}")


def _answers(part: Part, rerun: Rerun) -> dict[int, Answer]:
    counts = any(step.episode_step for step in part.steps)
    answers = {row: rerun.answer(step, counts_episodes=counts) for row, step in enumerate(part.steps)}
    for row, answer in answers.items():
        if answer and len(answer.action) != len(part.steps[row].raw_action):
            step = part.steps[row]
            raise SizeError(
                f"The policy gives {len(answer.action)} actions, and tick {step.tick} has {len(step.raw_action)}."
            )
    return {row: answer for row, answer in answers.items() if answer}


def _check(bundle: Bundle, part: Part, files: Files, tolerance: Tolerance, result: Parity) -> None:
    other = bool(files.differences)
    try:
        answers = _answers(
            part, Rerun(files.policy, files.normalizer, "carried" if other else "recorded", cold_starts=other)
        )
    except SizeError as error:
        if other:
            raise
        result.causes.append(ParityCause("size", str(error)))
        return
    if unknown := len(part.steps) - len(answers):
        _skip(result, unknown, "because they have no recurrent state, and their episode's start is missing.")
    if not answers:
        return
    # Half precision is allowed its rounding only where both sides use it.
    tolerance = tolerance.for_dtype(files.policy.dtype if _dtype(part, files) == files.policy.dtype else "")
    steps, actions = [part.steps[row] for row in answers], _comparison(part, answers)
    differs = tolerance.exceeded(actions.recorded, actions.computed)
    given_to_step = any((pair.key, pair.value) == GIVEN_TO_STEP for pair in part.run.extra)
    if given_to_step and not other and differs.any() and is_sampled(actions.recorded, actions.computed, differs):
        _skip(result, len(steps), _SAMPLED)
        return
    result.ticks, result.other_policy = result.ticks + len(steps), result.other_policy or other
    result.max_abs_error = max(result.max_abs_error, float(actions.errors.max()))
    result.comparisons.append(actions)

    mismatch = actions.mismatch(differs)
    _add(result, mismatch, _causes(part, files, actions, tolerance) if mismatch else files.differences)
    targets = Targets(actions, steps, part.identity, part.run, tolerance)
    findings = list(targets.findings(files.policy, bundle.signals))
    for finding in findings:
        _add(result, *finding)
    mismatches = (mismatch, *(finding.mismatch for finding in findings))
    result.differing_ticks += max((each.ticks for each in mismatches if each), default=0)
    if targets.max_error_rad is not None:
        result.max_target_error_rad = max(result.max_target_error_rad or 0.0, targets.max_error_rad)
    result.remarks += (
        targets.remarks() + files.remarks + _state_remarks(steps, list(answers.values()), tolerance, other)
    )


def _comparison(part: Part, answers: Mapping[int, Answer]) -> ActionComparison:
    rows, computed = list(answers), np.array([answer.action for answer in answers.values()])
    joints, width = list(part.identity.joint_order), computed.shape[1]
    return ActionComparison(
        "raw_action",
        part.identity.name,
        joints if len(joints) == width else [f"action {index}" for index in range(width)],
        np.array([part.steps[row].tick for row in rows]),
        np.array(part.time_s)[rows],
        np.array([part.steps[row].raw_action for row in rows]),
        computed,
    )


def _add(result: Parity, mismatch: Mismatch | None, causes: list[ParityCause]) -> None:
    if mismatch and (not result.mismatch or mismatch.time_s < result.mismatch.time_s):
        result.mismatch = mismatch
    result.causes += causes


def _causes(part: Part, files: Files, actions: ActionComparison, tolerance: Tolerance) -> list[ParityCause]:
    def fits(normalizer: Normalizer | None, state_from: StateFrom) -> bool:
        try:
            answers = _answers(part, Rerun(files.policy, normalizer, state_from))
        except G1Error:
            return False
        tried = _comparison(part, answers) if answers else None
        return bool(tried and not tolerance.exceeded(tried.recorded, tried.computed).any())

    trials: dict[ParityCause, Callable[[], bool]] = {}
    if files.normalizer and not files.differences:
        detail = "The actions fit with no normaliser: the controller left it out, or recorded the observation after it."
        trials[ParityCause("normalizer", detail)] = partial(fits, None, "recorded")
    if len(part.steps[0].recurrent_state) and not files.differences:
        detail = "The actions fit the state of the step before: it was recorded after the policy ran, not before."
        trials[ParityCause("recurrent_state", detail)] = partial(fits, files.normalizer, "late")
    causes = action_causes(actions, tolerance, files.policy.dtype, trials)
    if (dtype := _dtype(part, files)) != files.policy.dtype and "dtype" not in (cause.kind for cause in causes):
        causes.append(
            ParityCause("dtype", f"The run's dtype is {dtype[:40]}, and the model's is {files.policy.dtype}.")
        )
    return causes + files.differences or [unexplained_actions(actions, tolerance, part.identity.device)]


def _dtype(part: Part, files: Files) -> str:
    """The run's dtype as NumPy spells it. A run that gives none is taken to have the model's."""
    name = str(part.identity.dtype).lower().removeprefix("torch.")
    return _DTYPE_NAMES.get(name, name) or files.policy.dtype


def _state_remarks(steps: list[Any], answers: list[Answer], tolerance: Tolerance, other: bool) -> list[str]:
    if other:
        cold = [str(step.tick) for step, answer in zip(steps, answers, strict=True) if answer.cold]
        start = "it starts from the recorded one if the size fits, or else from its initial one"
        return [f"At tick {name_some(cold)} this policy has no recurrent state of its own, so {start}."] if cold else []
    broken = [
        step.tick
        for step, (_, expected, _) in zip(steps, answers, strict=True)
        if expected is not None
        and len(step.recurrent_state)
        and tolerance.exceeded(step.recurrent_state, expected).any()
    ]
    if not broken:
        return []
    return [
        f"In {len(broken)} tick(s), first {broken[0]}, the recorded recurrent state is not the one that the "
        "tick before or the episode's start leads to. Check when the controller resets and updates it."
    ]
