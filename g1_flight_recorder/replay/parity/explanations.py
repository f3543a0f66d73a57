"""Why recorded values differ from computed ones. A cause is named only if the numbers or the files show it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.policy.loading import is_archive
from g1_flight_recorder.policy.onnx_graph import weight_difference
from g1_flight_recorder.replay.parity.result import ActionComparison, ParityCause
from g1_flight_recorder.replay.parity.tolerance import Matrix, Tolerance

# A line goes through any two points, so a fit says something only with more.
MIN_ROWS_TO_FIT = 4
# The share of the largest action by which arithmetic in 16 bits can be off.
HALF_PRECISION_ERROR = 0.1


class LinearFit(NamedTuple):
    """A recorded column is `slope * action[source] + offset`, in every tick."""

    source: int
    slope: float
    offset: float


def checkpoint_cause(given: Path, given_sha256: str, recorded_sha256: str, original: Path | None) -> ParityCause:
    """How a file differs from the checkpoint that ran. `original` is that one, if it is at hand."""
    hashes = f"{given} has the SHA-256 {given_sha256}, and the checkpoint that ran has {recorded_sha256}."
    both_onnx = original and not is_archive(original) and not is_archive(given)
    difference = weight_difference(original, given) if original and both_onnx else None
    if not (difference and difference.names):
        return ParityCause("checkpoint", hashes)
    if difference.only_normalizer:
        return ParityCause(
            "normalizer", f"Only the normaliser inside the model differs: {name_some(difference.names)}. {hashes}"
        )
    return ParityCause("checkpoint", f"{hashes} These weights differ: {name_some(difference.names)}.")


def action_causes(
    actions: ActionComparison, tolerance: Tolerance, dtype: str, trials: dict[ParityCause, Callable[[], bool]]
) -> list[ParityCause]:
    """What turns the computed raw actions into the recorded ones.

    Args:
        dtype: The model's.
        trials: Causes that need the policy to be run another way, each with the function that tries it.
    """
    recorded, computed = actions.recorded, actions.computed
    if (narrow := _narrow_dtype(recorded, computed)) and narrow != dtype:
        return [ParityCause("dtype", f"Every recorded action is a {narrow} value, and the model computes in {dtype}.")]
    lines = _lines(recorded, computed, computed, tolerance)
    ones = np.ones(len(actions.joints))
    causes = _line_causes(lines, actions, computed, ones, 0 * ones, tolerance)
    # An offset alone is what another bias in the last layer gives.
    if causes := [cause for cause in causes if cause.kind != "default_pose"]:
        return causes
    limit = float(abs(recorded[np.isfinite(recorded)]).max(initial=0))
    if limit and not tolerance.exceeded(recorded, computed.clip(-limit, limit)).any():
        detail = f"The recorded actions are the model's, clipped to {limit:.6g}. Record them before they are clipped."
        return [ParityCause("clipping", detail)]
    return [cause for cause, explains in trials.items() if explains()]


def target_causes(
    targets: ActionComparison, raw: Matrix, scale: Matrix, pose: Matrix, tolerance: Tolerance
) -> list[ParityCause]:
    """What turns raw actions into the recorded targets, if not the identity's scale and default pose."""
    lines = _lines(targets.recorded, raw, targets.computed, tolerance)
    return _line_causes(lines, targets, raw, scale, pose, tolerance)


def unexplained_actions(actions: ActionComparison, tolerance: Tolerance, device: str) -> ParityCause:
    """What is left when the files are the recorded ones and no other cause fits."""
    wrong = tolerance.exceeded(actions.recorded, actions.computed)
    if wrong.any(axis=1).mean() < 0.5:
        left = "Most ticks agree, so in the others the controller recorded another observation or action than it used."
    elif not wrong.any(axis=0).all():
        left = "Some joints always agree, so the controller ran other last-layer weights or changed the action."
    else:
        left = "The controller ran other weights or another normaliser than it named, or added noise to the action."
    if device not in ("", "cpu"):
        left += f" It ran on {device[:40]} and this check on the CPU; if the error is small, allow it with --atol."
    return ParityCause("unexplained", f"The files have the recorded hashes, and no order, scale or dtype fits. {left}")


def _narrow_dtype(recorded: Matrix, computed: Matrix) -> str | None:
    finite = np.isfinite(recorded) & np.isfinite(computed)
    values, close_to = recorded[finite], computed[finite]
    if not values.any() or abs(values - close_to).max() > HALF_PRECISION_ERROR * abs(close_to).max():
        return None
    with np.errstate(over="ignore"):
        if not (values.astype(np.float32).view(np.uint32) & 0xFFFF).any():
            return "bfloat16"
        return "float16" if (values.astype(np.float16) == values).all() else None


def _lines(recorded: Matrix, actions: Matrix, expected: Matrix, tolerance: Tolerance) -> dict[int, LinearFit]:
    """For each column that is not as expected, the action that it follows exactly. Empty if any follows none."""
    wrong = np.flatnonzero(tolerance.exceeded(recorded, expected).any(axis=0))
    rows = (abs(recorded[:, wrong]) < 1e100).all(axis=1) & (abs(actions) < 1e100).all(axis=1)
    if rows.sum() < MIN_ROWS_TO_FIT:
        return {}
    x = actions[rows]
    centred = x - x.mean(axis=0)
    spread = (centred**2).sum(axis=0)
    lines = {}
    for column in wrong.tolist():
        y = recorded[rows, column, None]
        slopes = (centred * y).sum(axis=0) / np.where(spread > 0, spread, np.inf)
        offsets = y.mean() - slopes * x.mean(axis=0)
        fits = np.flatnonzero(~tolerance.exceeded(y, slopes * x + offsets).any(axis=0)).tolist()
        if not fits or not tolerance.exceeded(y, y[:1]).any():  # A constant follows anything.
            return {}
        source = column if column in fits else fits[0]
        lines[column] = LinearFit(source, float(slopes[source]), float(offsets[source]))
    return lines


def _line_causes(
    lines: dict[int, LinearFit],
    values: ActionComparison,
    actions: Matrix,
    scale: Matrix,
    pose: Matrix,
    tolerance: Tolerance,
) -> list[ParityCause]:
    joints, moved, scaled, shifted = values.joints, [], [], []
    for column, line in lines.items():
        own = actions[np.isfinite(actions[:, column]), column]
        if line.source != column:
            moved.append(f"{joints[column]} has the action of {joints[line.source]}")
        elif tolerance.exceeded(line.slope * own, scale[column] * own).any():
            scaled.append(f"{line.slope:.4g}, not {scale[column]:.4g}, for {joints[column]}")
        else:
            shifted.append(f"{line.offset:.4g}, not {pose[column]:.4g}, for {joints[column]}")
    causes = [
        moved
        and ParityCause(
            "joint_order", f"The joint order differs. In the recorded {values.signal}, {name_some(moved)}."
        ),
        scaled
        and ParityCause("action_scale", f"The action scale in the recorded {values.signal} is {name_some(scaled)}."),
        shifted
        and ParityCause("default_pose", f"The default pose in the recorded {values.signal} is {name_some(shifted)}."),
    ]
    return [cause for cause in causes if isinstance(cause, ParityCause)]
