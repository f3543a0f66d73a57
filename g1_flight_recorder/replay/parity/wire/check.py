"""The check itself: find the ticks, fit what is hidden, judge, and name the mistake.

Fitted for each tick are the state that each sensor was read from (up to 250 ms before), the velocity command, the
gait's phase, and the place and heading in a reference motion. A recurrent state is warmed up from zero, and the last
action follows from the last targets. `judgement` says how near the rebuilt targets have to be.
"""

from __future__ import annotations

import numpy as np

from g1_common.errors import name_some
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.mistakes import Mistake
from g1_flight_recorder.replay.parity.result import ActionComparison
from g1_flight_recorder.replay.parity.ticks import HANDOVER_NS, PolicyRun, Ticks, find_ticks, pace
from g1_flight_recorder.replay.parity.wire import settings
from g1_flight_recorder.replay.parity.wire.hypotheses import Hypothesis
from g1_flight_recorder.replay.parity.wire.judgement import MIN_TICKS, Judgement
from g1_flight_recorder.replay.parity.wire.readings import other_readings
from g1_flight_recorder.replay.parity.wire.rebuild import CLOCK, COMMAND, HEADING
from g1_flight_recorder.replay.parity.wire.recording import Mask, NotOnTheWireError, read_wire, timer_period_s
from g1_flight_recorder.replay.parity.wire.result import WireParity
from g1_flight_recorder.replay.parity.wire.search import explain, fit
from g1_flight_recorder.signals import Signals

# From one tick to the next, some target of a walking robot changes by 0.05 rad or more.
MOVING_RAD = 0.01
_OFF_THE_WIRE = {"linear_velocity": "the base's linear velocity", "position": "the robot's position"}


def check_wire(
    signals: Signals, deployment: Deployment, atol: float | None = None, *, name_mistake: bool = True
) -> WireParity:
    """Whether the recorded commands are those that the deployment gives for the recorded states.

    Args:
        atol: The error of a target in rad that still counts as exact. The default is what float32 leaves.
        name_mistake: False skips the search, so that targets which differ are quickly put down to `other_policy`.

    Raises:
        G1Error: The policy can't be run.
    """
    ticks = find_ticks(signals)
    result = WireParity(None, "", deployment, deployment, stretches=ticks.stretches, notes=list(deployment.notes))
    try:
        _check(signals, ticks, result, atol, name_mistake=name_mistake)
    except NotOnTheWireError as error:
        result.ok, result.reason = None, f"The policy can't be checked, because {error}."
        result.not_checked.append(f"The joint targets, because {error}.")
    return result


def _check(signals: Signals, ticks: Ticks, result: WireParity, atol: float | None, *, name_mistake: bool) -> None:
    deployment = result.deployment
    runs = _own_runs(signals, ticks, result)
    result.period_s, result.jitter_s = pace(runs)
    if timer_s := timer_period_s(runs[-1], deployment):
        result.period_s, result.jitter_s = timer_s, None
    found = [settings.wrong_gains(deployment, runs[-1], ticks.labels), settings.wrong_rate(deployment, result.period_s)]
    if runs[-1].kp is None:
        result.not_checked.append("The gains, because the recorded commands have none.")
    if missing := [what for key, what in _OFF_THE_WIRE.items() if key in deployment.reads]:
        # Nothing shows that this policy ran at all, so its gains and its rate are no ground for a failure.
        result.notes += [f"Unlike in the description, {each.what}." for each in found if each]
        raise NotOnTheWireError(f"it needs {missing[0]}, which is not on the wire")
    try:
        given = Judgement(fit(deployment, read_wire(signals, deployment, runs, ticks.labels, result.period_s)), atol)
        if not given.is_sure:
            given = _read_otherwise(given, result, atol)
            deployment = result.deployment
        if timer_s:
            _note_timer(result, given)
            found[1] = settings.wrong_rate(deployment, result.period_s)
        if given.compared.sum() < MIN_TICKS:
            raise NotOnTheWireError("too few of its ticks have their states and their history in the recording")
        searched = name_mistake and not (given.is_sure or given.mostly_exact)
        explained = explain(given, deployment, atol) if searched else None
        best = explained.judgement if explained else given
        _fill(result, given, best, signals.t0_ns)
        if not (explained or given.differs or given.matches):
            raise NotOnTheWireError(
                f"its targets are typically {given.typical_error_rad:.1g} rad from the recorded ones. That is not "
                "exact, but one missing state could explain it"
                + ("" if timer_s else ". Record the states at their full rate")
            )
    except NotOnTheWireError as error:
        if not any(found):
            raise
        result.not_checked.append(f"The joint targets, because {error}.")
        return _fail(result, [each for each in found if each])
    if best.differs and not explained:
        return _fail(result, [_nothing_fits(given, result), *(each for each in found if each)])
    if "command" in deployment.reads:
        note, misread = settings.command_origin(best)
        result.notes.append(note)
        found.append(misread)
    found.append(settings.wrong_gait(best, result.period_s))
    if explained:
        errors = (
            f": the recorded joint targets are typically {given.typical_error_rad:.2g} rad from the deployment's, "
            f"and {best.typical_error_rad:.1g} rad once this mistake is allowed for"
        )
        found.insert(0, explained.hypothesis._replace(what=explained.hypothesis.what + errors))
    if best.differs:
        result.not_checked.append(f"{_ticks(best.wrong.sum())} that this mistake does not explain.")
    if any(found):
        return _fail(result, [each for each in found if each])
    result.ok, result.as_run = True, best.rebuild.deployment
    result.reason = (
        f"{result.ticks - result.approximate_ticks} ticks give the recorded targets within {result.max_abs_error:.1g} "
        f"rad, at the described rate{'' if runs[-1].kp is None else ' and gains'}."
    )
    return None


def _note_timer(result: WireParity, given: Judgement) -> None:
    """A command that is sent twice means a slower policy if no tick went unsent, which exact ticks show."""
    rebuild = given.rebuild
    if given.exact.sum() >= max(0.9 * rebuild.known.sum(), MIN_TICKS):
        steps_s = np.diff(rebuild.track.time_ns) / 1e9
        result.period_s = float(steps_s[steps_s < 2.5 * np.median(steps_s)].mean())
    result.notes.append(
        "The commands were sent by a timer that is no faster than the policy, so some of its ticks may never have "
        "been sent. Publish after each tick, or at least twice as often."
    )


def _own_runs(signals: Signals, ticks: Ticks, result: WireParity) -> list[PolicyRun]:
    """The runs of the controller that was last in charge before the trigger. Of two at once, the deployment's."""
    if not ticks.runs:
        kinds = name_some(list(dict.fromkeys(each.kind.replace("_", " ") for each in ticks.stretches)))
        raise NotOnTheWireError(f"the commands show only {kinds}" if kinds else "the recording has no commands")
    begun = [run for run in ticks.runs if run.time_ns[0] <= signals.t0_ns] or ticks.runs
    end_ns = min(max(run.time_ns[-1] for run in begun), max(signals.t0_ns, begun[0].time_ns[0]))
    last = [run for run in begun if run.time_ns[-1] >= end_ns - HANDOVER_NS]

    def unlike(run: PolicyRun) -> tuple[bool, bool, int]:
        gains = settings.wrong_gains(result.deployment, run, ticks.labels)
        return bool(gains), bool(settings.wrong_rate(result.deployment, pace([run])[0])), int(run.time_ns[0])

    chosen, runs = min(last, key=unlike), list[PolicyRun]()
    for run in ticks.runs:
        overlaps = any(
            run.time_ns[0] < each.time_ns[-1] and each.time_ns[0] < run.time_ns[-1] for each in (chosen, *runs)
        )
        if run is chosen or (np.array_equal(np.asarray(run.kp), np.asarray(chosen.kp)) and not overlaps):
            runs.append(run)
        else:
            start_s, end_s = (run.time_ns[[0, -1]] - signals.t0_ns) / 1e9
            result.not_checked.append(f"The commands of another controller, from {start_s:+.2f} s to {end_s:+.2f} s.")
    return runs


def _read_otherwise(given: Judgement, result: WireParity, atol: float | None) -> Judgement:
    """The judgement under another reading of the description, if the commands match that."""
    for shown, other in other_readings(result.deployment):
        if (judgement := Judgement(fit(other, given.rebuild.wire), atol)).matches:
            result.deployment = result.as_run = other
            result.notes.append(f"The commands show that {shown}, so that is used.")
            return judgement
    return given


def _nothing_fits(judgement: Judgement, result: WireParity) -> Hypothesis:
    rebuild, wrong = judgement.rebuild, judgement.wrong
    error = f"{np.median(rebuild.error[wrong]):.2g} rad"
    if result.mismatch_from_s is None:
        what = f"the targets are typically {error} from this policy's, and no known mistake explains that"
        return Hypothesis("other_policy", f"{what}, so another policy or another version of it probably ran", {})
    residual = np.abs(rebuild.residual[judgement.first_differing])
    joints = [
        name
        for name, off in zip(rebuild.deployment.action_joints, residual, strict=True)
        if off > 0.05 * residual.max()
    ]
    where = f", at first only at {name_some(joints)}" if len(joints) <= 3 else ""
    what = f"the commands are this policy's until {result.mismatch_from_s:+.2f} s, and differ in {_ticks(wrong.sum())}"
    return Hypothesis("other_policy", f"{what}{where}. They are typically {error} off", {})


def _fail(result: WireParity, found: list[Hypothesis]) -> None:
    """The first gives the kind."""
    changes = {key: value for each in found for key, value in each.changes.items()}
    detail = ". Also, ".join(each.what for each in found)
    result.as_run = result.deployment.changed(changes)
    changed = None if found[0].kind == "other_policy" else result.as_run
    result.ok, result.mistake = False, Mistake(found[0].kind, detail, changes, changed)
    result.reason = f"{detail[0].upper() if detail.startswith('the ') else detail[0]}{detail[1:]}."


def _fill(result: WireParity, given: Judgement, best: Judgement, t0_ns: int) -> None:
    """The figures of the deployment as it was given, and what was learned with the best one."""
    error, rebuild, sent = given.rebuild.error, best.rebuild, best.rebuild.track.sent
    approximate = given.compared & ~given.exact if given is best and given.matches else np.zeros(len(sent), bool)
    if not given.exact.any():
        approximate[:] = False
    result.ticks, result.approximate_ticks = int(given.compared.sum()), int(approximate.sum())
    result.differing_ticks = int((given.wrong if given is best else given.compared & ~given.exact).sum())
    result.max_abs_error = float(error[given.compared & ~approximate].max())
    if approximate.any():
        why = "a message was lost" + (" or the recurrent state was warming up" if rebuild.is_recurrent else "")
        result.max_approximate_error, result.differing_ticks = float(error[approximate].max()), 0
        within = f"{result.max_approximate_error:.1g} rad"
        result.not_checked.append(f"{_ticks(approximate.sum())} that matched only within {within}, as when {why}.")
    first = given.first_differing
    if given.differs and given.exact[:first].sum() >= MIN_TICKS:
        result.mismatch_from_s = float(rebuild.track.time_ns[first] - t0_ns) / 1e9
    not_finite = int((sent & ~np.isfinite(rebuild.targets).all(axis=1)).sum())
    if not_finite:
        result.not_checked.append(f"{_ticks(not_finite)} whose targets are not finite.")
    if left_out := int((sent & ~best.compared).sum()) - not_finite:
        why = "where the policy's input depends on earlier ticks that were not recorded"
        result.not_checked.append(f"{_ticks(left_out)} just after a start or a gap, {why}.")
    matched = best.exact | (best.close & ((not best.differs) | _near_exact(best)))
    telling = matched & (best.step_rad > np.where(best.exact, 2 * rebuild.error, 0))
    # A robot that stands still gets nearly the same targets from a state of any age.
    telling &= best.exact | (np.abs(np.diff(rebuild.targets, axis=0, prepend=np.nan)).max(axis=1) > MOVING_RAD)
    result.rebuild, result.time_ns = rebuild, rebuild.track.time_ns[sent]
    result.time_s, result.matched = (result.time_ns - t0_ns) / 1e9, matched[sent]
    result.error_rad = np.where(best.compared, rebuild.error, np.nan)[sent]
    result.sensor_ages_s = np.where(telling, rebuild.ages_ns / 1e9, np.nan)[sent]
    result.sensor_age_s = float(np.nanmedian(result.sensor_ages_s)) if telling.any() else None
    commanded = matched & ("command" in rebuild.deployment.reads)
    result.commands = np.where(commanded[:, None], rebuild.guess[:, COMMAND], np.nan)[sent]
    result.observations, result.actions = rebuild.observations[sent].astype(np.float64), rebuild.computed[sent]
    plain, rows = given.rebuild, np.flatnonzero(given.compared)
    columns = (
        rows,
        (plain.track.time_ns[rows] - t0_ns) / 1e9,
        plain.targets[rows],
        plain.builder.action_targets(plain.computed[rows]),
    )
    result.comparisons = [
        ActionComparison("commanded_position", plain.deployment.name, list(plain.deployment.action_joints), *columns)
    ]
    if matched.any():
        result.notes += _hidden_state(best)


def _ticks(count: int) -> str:
    return f"{count} tick{'' if count == 1 else 's'}"


def _near_exact(judgement: Judgement) -> Mask:
    return np.asarray(np.convolve(judgement.exact, np.ones(21))[10 : 10 + len(judgement.exact)] > 0)


def _hidden_state(judgement: Judgement) -> list[str]:
    rebuild, deployment = judgement.rebuild, judgement.rebuild.deployment
    rows = judgement.exact if judgement.exact.any() else judgement.compared
    notes = []
    if deployment.motion:
        first_s, last_s = rebuild.guess[rows, CLOCK][[0, -1]] * deployment.described_period_s
        notes.append(f"The place in the reference motion was fitted: from {first_s:.2f} s to {last_s:.2f} s.")
    elif "clock" in deployment.reads:
        notes.append("The gait's phase was fitted.")
    if "heading" in deployment.reads:
        heading_rad = np.angle(np.exp(1j * rebuild.guess[rows, HEADING]).mean())
        notes.append(f"The heading of the reference motion was fitted: {heading_rad:+.3f} rad.")
    if rebuild.is_recurrent:
        notes.append("The recurrent state was warmed up from zero.")
    if deployment.rounding:
        notes.append(f"The pose and the action scale were fitted within their rounding, {deployment.rounding:g}.")
    if rebuild.derives_an_imu:
        notes.append("The torso's IMU was not recorded, so it was worked out from the waist's joints.")
    return notes
