"""Whether joints shook, which ones, how fast, and why."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from g1_flight_recorder.analysis.diagnosis.cause import Array, Cause, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.commands import commands
from g1_flight_recorder.analysis.diagnosis.series import Rows, usual_step_s
from g1_flight_recorder.analysis.diagnosis.view import IncidentView

WINDOW_S, HOPS_IN_A_WINDOW = 0.5, 4
LEAST_STEP_S = 0.002
# A gait and its first harmonics lie below this.
LEAST_HZ = 5.0
HARMONIC_HZ = 8.0
# A joint shakes where one tone has this speed, root mean square, and this share of all its motion's power.
LEAST_RAD_S, LEAST_SHARE = 0.8, 0.6
LEAST_WINDOWS = 3
# A joint with under this share of its twin's power at that tone is calm.
CALM_SHARE = 0.1
DELAYS = ("actuator_latency", "sensor_latency", "controller_stall")
_SIDES = (("left", "right"), ("FL_", "FR_"), ("RL_", "RR_"))


@dataclass(frozen=True)
class Shaking:
    """Joints that oscillate.

    Attributes:
        joints: The worst first.
        time_s: None if it was there throughout.
        speed_rad_s: That of the worst joint, root mean square.
        in_targets: Whether the targets oscillate too, so that the controller takes part. None if that is not known.
        one_sided: Whether the worst joint's twin on the other side is calm under the same gains. None without a twin.
    """

    joints: tuple[str, ...]
    frequency_hz: float
    time_s: float | None
    speed_rad_s: float
    in_targets: bool | None
    one_sided: bool | None


def find_shaking(view: IncidentView) -> Shaking | None:
    """The shaking before the fall, if there was any.

    Raises:
        NotCheckedError: The joints' speeds were not recorded for long enough.
    """
    step_s = max(usual_step_s(view.time_s), LEAST_STEP_S)
    end_s = min(view.time_s[-1], view.until_s)
    if not np.isfinite(step_s) or step_s > 0.5 / LEAST_HZ or end_s - view.time_s[0] < 1.5 * WINDOW_S:
        raise NotCheckedError("too little was recorded to tell shaking")
    time_s = np.arange(view.time_s[0], end_s, step_s)
    rows = np.searchsorted(view.time_s, time_s, "right") - 1
    starts, frequencies_hz, power = _spectra(view.by_joint("joint_velocity")[rows], step_s)
    peaks = np.where(frequencies_hz >= LEAST_HZ, power, 0).argmax(axis=2)
    peak_hz = frequencies_hz[peaks]
    near = (abs(frequencies_hz - peak_hz[..., None]) <= 1.6 / WINDOW_S) & (frequencies_hz >= LEAST_HZ - 1)
    tone = (power * near).sum(axis=2)
    shakes = (
        (tone > LEAST_RAD_S**2)
        & (tone > LEAST_SHARE * power.sum(axis=2))
        & (peak_hz > frequencies_hz[frequencies_hz >= LEAST_HZ][0])
    )
    # A trotting quadruped's knees swing twice a stride. Such a tone is shaking only if it outweighs the gait.
    gait = power[..., frequencies_hz < LEAST_HZ - 1].sum(axis=(1, 2))
    shakes &= (peak_hz > HARMONIC_HZ) | ((tone * shakes).sum(axis=1) > gait)[:, None]
    lasting = np.asarray(sliding_window_view(shakes, min(LEAST_WINDOWS, len(shakes)), axis=0).all(axis=2))
    columns = sorted(np.flatnonzero(lasting.any(axis=0)), key=lambda column: -tone[shakes[:, column], column].sum())
    if not columns:
        return None
    worst, windows = columns[0], shakes[:, columns[0]]
    first = int(lasting.any(axis=1).argmax())
    in_targets = one_sided = None
    with suppress(NotCheckedError):
        sent = view.shared(commands)
        rows, twin = sent.rows_at(time_s), _twin(view.joints, worst)
        gains = np.stack([sent.kp, sent.kd])[:, rows[starts[first]]]
        if twin is not None and np.array_equal(gains[:, worst], gains[:, twin]):
            twin_tone = (power[:, twin] * near[:, worst]).sum(axis=1)
            one_sided = bool(np.median((twin_tone / tone[:, worst])[windows]) < CALM_SHARE)
        targets = np.nan_to_num(sent.targets[rows][:, [worst]], posinf=0, neginf=0)
        target_tone = (_spectra(targets, step_s)[2][:, 0] * near[:, worst]).sum(axis=1)
        angle_tone = tone[:, worst] / (2 * np.pi * peak_hz[:, worst]) ** 2
        in_targets = bool(np.median((target_tone / angle_tone)[windows]) > 0.1)
    return Shaking(
        tuple(view.joints[column] for column in columns),
        round(float(np.median(peak_hz[windows, worst])), 1),
        float(time_s[starts[first]] + WINDOW_S / 4) if first else None,
        float(np.sqrt(np.median(tone[windows, worst]))),
        in_targets,
        one_sided,
    )


def source_of(shaking: Shaking, causes: Sequence[Cause], ruled_out: Sequence[str]) -> str | None:
    """One of the sources that docs/diagnose.md lists, or None if they can't be told apart."""
    for cause in causes:
        if cause.confidence == "low" or (shaking.time_s is not None and cause.start_s > shaking.time_s + WINDOW_S):
            continue
        if cause.name == "second_controller":
            return cause.name
        if cause.name == "deployment_mismatch":
            return "gains" if (cause.details["mistake"] or {}).get("kind") == "gains" else "deployment"
        if cause.name == "joint_friction" and cause.joint in shaking.joints:
            return "wear"
        # A late loop shakes a joint through its targets.
        if cause.name in DELAYS and shaking.in_targets is not False:
            return "delay"
    if shaking.in_targets is False and shaking.one_sided is not None:
        return "wear" if shaking.one_sided else "gains"
    in_order = {*DELAYS, "second_controller", "deployment_mismatch"} <= set(ruled_out)
    nothing_else = all(cause.name in ("policy", "unknown") for cause in causes)
    return "policy" if shaking.in_targets and in_order and nothing_else else None


def _twin(joints: Sequence[str], column: int) -> int | None:
    names = (joints[column].replace(a, b) for side in _SIDES for a, b in (side, side[::-1]))
    return next((joints.index(name) for name in names if name in joints and name != joints[column]), None)


def _spectra(values: Array, step_s: float) -> tuple[Rows, Array, Array]:
    """Each window's first row, the frequencies, and the mean square at each as (windows, columns, frequencies)."""
    size = round(WINDOW_S / step_s)
    hop, taper = max(size // HOPS_IN_A_WINDOW, 1), np.hanning(size)
    windows = sliding_window_view(np.nan_to_num(values, posinf=0, neginf=0), size, axis=0)[::hop]
    spectra = np.fft.rfft((windows - windows.mean(axis=2, keepdims=True)) * taper, 2 * size)
    return (
        hop * np.arange(len(windows)),
        np.fft.rfftfreq(2 * size, step_s).astype(np.float64),
        abs(spectra) ** 2 / (size * taper @ taper),
    )
