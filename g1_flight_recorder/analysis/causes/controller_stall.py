"""The policy stopped giving new targets, for a while or for good, or gave them ever more slowly."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.analysis.causes._delays import OF_A_LATE_LOOP, late_stretch
from g1_flight_recorder.analysis.diagnosis.cause import Cause, CausePlot, Confidence, Detector, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.commands import JointCommands, commands
from g1_flight_recorder.analysis.diagnosis.series import usual_step_s, within
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.motors.law import motor_law
from g1_flight_recorder.sim.disturbances import Disturbance, LoopStall

# A healthy loop misses a tick now and then.
LEAST_STALL_S, LEAST_STALL_TICKS = 0.07, 3.4
SLOWER_BY, LEAST_SLOW_TICKS = 1.6, 10
# No policy walks a robot at a lower rate.
LONGEST_PERIOD_S = 0.055
LEAST_LAST_STEP_RAD = 1e-4
ADVICE = (
    "Look in the controller's log for that moment. The usual reasons are a blocking print or write, a lost SSH "
    "session, garbage collection, a busy or throttled processor, and a crash."
)


class _Pause(NamedTuple):
    start_s: float
    length_s: float
    resumed: bool
    confidence: Confidence
    evidence: str


class ControllerStall(Detector):
    """A silence counts only if the robot didn't get the commands either: the recorder alone may have lost them."""

    name, title = "controller_stall", "a stalled controller"
    brings = OF_A_LATE_LOOP
    rests_on_timing = False

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        sent = view.shared(commands)
        ticks_s = sent.time_s[sent.ticks]
        if not sent.policy_ran(-np.inf, np.inf):
            return _never_ran(view, sent)
        steps_s = np.diff(ticks_s)
        period_s = float(np.median(steps_s[: max(len(steps_s) // 3, 3)]))
        view.measurements["policy_rate_hz"] = 1 / period_s if period_s else None
        since_ms = 1e3 * (view.time_s - ticks_s[(np.searchsorted(ticks_s, view.time_s) - 1).clip(0)]).clip(0)
        plot = CausePlot("Age of the newest targets", "ms", view.time_s, {"age": since_ms}, 1e3 * LEAST_STALL_S)
        pauses = list(_pauses(view, sent, max(LEAST_STALL_S, LEAST_STALL_TICKS * period_s)))
        pauses = [pause for pause in pauses if pause.start_s < view.until_s] or pauses
        sure = [pause for pause in pauses if pause.confidence != "low"]
        slowed = [] if sure else _slowed(view, sent, period_s, plot)
        return slowed or ([_stalled(sure or pauses, plot)] if pauses else [])

    def explains(self, cause: Cause, other: Cause) -> bool:
        if other.name in ("deployment_mismatch", "sensor_latency"):
            # A stall upsets a policy's clock and history, and its first targets after one are from old readings.
            return cause.time_s is not None and other.start_s >= cause.time_s - 0.1 and other.confidence != "high"
        return super().explains(cause, other)

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        if "period_s" in cause.details:
            period_s = cause.details["period_s"]
            return [LoopStall(start_s=cause.time_s, duration_s=max(period_s - 0.02, 0.02), every_s=period_s)]
        return [
            LoopStall(start_s=start_s, duration_s=length_s) for start_s, length_s in cause.details.get("stalls", ())
        ]


def _pauses(view: IncidentView, sent: JointCommands, least_s: float) -> Iterator[_Pause]:
    # Targets stand until new ones come, or until the gains change, as when the controller turns to damping.
    regained = np.flatnonzero(np.diff(np.nan_to_num(sent.kp), axis=0).any(axis=1)) + 1
    unsound = np.flatnonzero(np.isnan(sent.position).all(axis=1))
    changes = np.unique(np.concatenate([sent.ticks, regained, unsound]))
    ends_s = np.append(sent.time_s[changes[1:]], max(view.time_s[-1], sent.time_s[-1]))
    for index in np.flatnonzero(ends_s - sent.time_s[changes] >= least_s):
        row, end_s = changes[index], float(ends_s[index])
        start_s, resumed = float(sent.time_s[row]), index + 1 < len(changes)
        step_rad = np.nan_to_num(abs(sent.targets[row] - sent.targets[row - 1])).max()
        if row in regained or not (sent.stiff[row] and step_rad >= LEAST_LAST_STEP_RAD):
            continue
        if np.nanmax(abs(sent.targets[row] - sent.targets[row].round(3))) < 1e-6:
            continue  # Round numbers are a pose that someone typed in, and that is held on purpose.
        if not (sent.policy_ran(start_s - 4 * least_s, start_s + 1e-9) or sent.policy_ran(end_s, end_s + 4 * least_s)):
            continue
        if not sent.policy_ran(start_s - 2, start_s + 1e-9):
            continue  # A pose was held until the policy started.
        repeats_s = np.append(sent.time_s[within(sent.time_s, start_s, end_s)], end_s)
        if end_s - start_s - np.diff(repeats_s).max() >= 0.75 * least_s and len(repeats_s) > 3:
            evidence = (
                f"The same targets were sent {len(repeats_s) - 1} times, so the sender ran and the policy didn't."
            )
            yield _Pause(start_s, end_s - start_s, resumed, "high", evidence)
        elif judged := _silence(view, sent, float(repeats_s[np.diff(repeats_s).argmax()]), end_s):
            yield _Pause(start_s, end_s - start_s, resumed, *judged)


def _silence(view: IncidentView, sent: JointCommands, start_s: float, end_s: float) -> tuple[Confidence, str] | None:
    """How sure it is that no command was sent, and why. None if the recorder lost them."""
    held, lost = _motors_held(view, start_s, end_s), view.lost_between(sent.signal, start_s, end_s)
    if held:
        return "high", "No command was recorded, and the motors kept following the last one, so they got none either."
    if lost or held is False:
        return None
    if lost is False:
        return "high", "No command came, and the sequence numbers show that none was sent."
    states_s = view.time_s[within(view.time_s, start_s, end_s)]
    if np.diff([start_s, *states_s, end_s]).max() > 0.5 * (end_s - start_s):
        return "low", "No command came, but no state either, so it may be the recorder that paused."
    unsure = "States came, but no commands. The recording can't show whether only the recorder missed the commands."
    return "medium" if view.fell_soon_after(end_s) else "low", unsure


def _motors_held(view: IncidentView, start_s: float, end_s: float) -> bool | None:
    """Whether the torques late in a silence follow the command before it rather than the one after. None if unclear."""
    try:
        law = view.shared(motor_law)
    except NotCheckedError:
        return None
    sent, rows = law.sent, within(law.time_s, max((start_s + end_s) / 2, end_s - 0.06), end_s)
    before = int(sent.rows_at(np.array([start_s + 1e-6]))[0])
    if rows.stop - rows.start < 2:
        return None
    q, dq, torque = view.by_joint("joint_position")[rows], view.by_joint("joint_velocity")[rows], law.torque[rows]

    def misfit(row: int) -> float:
        asked = np.nan_to_num(sent.kp[row] * (sent.targets[row] - q)) + sent.kd[row] * (sent.velocity[row] - dq)
        limit = np.maximum(law.available[rows], abs(torque))
        return float(np.nanmean(abs(torque - (asked + sent.effort[row]).clip(-limit, limit))))

    if before + 1 == len(sent.time_s):
        return True if misfit(before) < 0.15 * np.nanmean(abs(torque)) else None
    if before + 1 not in sent.ticks:  # The sender went on where it had stopped.
        return True
    held, followed = misfit(before), misfit(before + 1)
    return True if held < 0.5 * followed else False if followed < 0.7 * held else None


def _stalled(pauses: Sequence[_Pause], plot: CausePlot) -> Cause:
    longest, first, last = max(pauses, key=lambda pause: pause.length_s), pauses[0], pauses[-1]
    summary = f"The controller gave no new targets for {longest.length_s:.2f} s"
    if len(pauses) > 1:
        summary = f"The controller stalled {len(pauses)} times, for up to {longest.length_s:.2f} s"
    elif not longest.resumed:
        summary = "The controller stopped giving new targets"
    return Cause(
        "controller_stall",
        summary,
        longest.evidence,
        ADVICE,
        longest.confidence,
        time_s=first.start_s,
        end_s=last.start_s + last.length_s if last.resumed else None,
        size=longest.length_s,
        unit="s",
        details={"stalls": [[pause.start_s, pause.length_s if pause.resumed else None] for pause in pauses]},
        plot=plot,
    )


def _slowed(view: IncidentView, sent: JointCommands, period_s: float, plot: CausePlot) -> list[Cause]:
    ticks_s = sent.time_s[sent.ticks]
    limit_s = min(SLOWER_BY * max(period_s, 0.02), LONGEST_PERIOD_S)
    slow = late_stretch(ticks_s[:-1], np.diff(ticks_s), limit_s, LEAST_SLOW_TICKS, view.until_s)
    if not slow:
        return []
    start_s, end_s = slow.time_s or ticks_s[0], slow.end_s or ticks_s[-1]
    messages = len(sent.time_s[within(sent.time_s, start_s, end_s)])
    repeated = messages > 2 * (end_s - start_s) / slow.size_s
    if not repeated and view.lost_between(sent.signal, start_s, end_s):
        return []
    if not repeated and usual_step_s(view.time_s) > 0.7 * slow.size_s:
        raise NotCheckedError(f"states and commands alike were recorded at only {1 / slow.size_s:.0f} Hz")
    sure = slow.usual_s is not None and (repeated or view.lost_between(sent.signal, start_s, end_s) is False)
    before = (
        f"Before that they came every {1e3 * slow.usual_s:.0f} ms." if slow.usual_s else "Most policies run at 50 Hz."
    )
    return [
        Cause(
            "controller_stall",
            f"The policy ran at only {1 / slow.size_s:.0f} Hz",
            f"New targets came every {1e3 * slow.size_s:.0f} ms. {before}",
            "Time the controller's loop. Look for slow inference, a busy or throttled processor, or a blocking write.",
            "high" if sure else "medium" if view.fell else "low",
            time_s=slow.time_s,
            end_s=slow.end_s,
            size=slow.size_s,
            unit="s",
            details={"period_s": slow.size_s},
            plot=plot,
        )
    ]


def _never_ran(view: IncidentView, sent: JointCommands) -> list[Cause]:
    if not (view.fell and sent.stiff.any()):
        raise NotCheckedError("no policy was running")
    return [
        Cause(
            "controller_stall",
            "No policy was giving targets",
            "The commands only held a pose or ramped to one. The policy had stopped earlier, or was never started.",
            ADVICE,
            "low",
        )
    ]
