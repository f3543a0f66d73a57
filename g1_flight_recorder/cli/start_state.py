"""`g1-incident start-state`."""

from __future__ import annotations

import math
import re
import shlex
from pathlib import Path
from typing import Any

import click

from g1_common.files import OutputExistsError
from g1_common.program import OUT_FILE, json_option, overwrite_option, print_json
from g1_common.terminal import printable, progress, with_progress
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import bundle_argument
from g1_flight_recorder.cli._trial_options import cause_option, without_fault_option

MAX_STATES = 500
USUAL_S = -1.0


def _times(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[float]:
    times: list[float] = []
    for text in texts:
        if re.fullmatch(r"\s*[-+]?\d+,0*[1-9]\d*\s*", text):
            one, two = text.replace(",", "."), text.replace(",", ",+")
            raise click.BadParameter(f"{text!r} may be one time or two. Write {one} for one, or {two} for two.")
    for text in (part for each in texts for part in re.split(r"[,\s]+", re.sub(r"\s*:\s*", ":", each.strip(", ")))):
        try:
            numbers = [float(part) for part in text.split(":")]
        except ValueError:
            numbers = []
        if len(numbers) not in (1, 3) or not math.isfinite(sum(numbers)):
            raise click.BadParameter(f"{text!r} is neither seconds from t0, as in -1.0, nor a range, as in -2:0:0.25.")
        first, last, step = numbers if len(numbers) == 3 else (numbers[0], numbers[0], 1.0)
        if step <= 0 or last < first:
            raise click.BadParameter(f"{text!r} must go from an earlier to a later time, in steps above 0.")
        steps = (last - first) / step + 1e-9
        if len(times) + steps >= MAX_STATES:
            raise click.BadParameter(f"A file takes at most {MAX_STATES} times. Choose a longer step.")
        times += [round(first + number * step, 9) for number in range(int(steps) + 1)]
    return times


@click.command()
@bundle_argument
@deploy_options
@click.option(
    "--at",
    "times_s",
    multiple=True,
    callback=_times,
    metavar="TIMES",
    help="Seconds from t0, the trigger: one, a list as in -1,-0.5, or FROM:TO:STEP. Repeatable. Default: before the "
    "cause began, or else -1.",
)
@click.option("--out", required=True, type=OUT_FILE, help="The HDF5 file to write.")
@cause_option
@without_fault_option
@overwrite_option
@json_option
def command(
    bundle: Path,
    deploy: str | None,
    terms: tuple[Path, ...],
    times_s: list[float],
    out: Path,
    causes: tuple[str, ...],
    without_fault: bool,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Save moments of an incident as start states, with its cause.

    From a run with keyframes, such as the demo's, a state is exact and keeps the simulated fault. From other runs it
    is an estimate, is marked so, and keeps the diagnosed cause. A folder of these files is a regression suite. From a
    Gymnasium MuJoCo environment, a state is of that environment's model, unless --deploy or --cause is given.

    \b
    Example:
      g1-incident start-state incidents/20261225T201608.123Z-7f3a --deploy velocity/v0 --out suite/weak-hip.h5
    """
    with progress("Loading MuJoCo"):
        from g1_flight_recorder.analysis.proof.incident import DiagnosedIncident
        from g1_flight_recorder.bundle import open_bundle
        from g1_flight_recorder.bundle.paths import outside_bundles
        from g1_flight_recorder.embedded.mujoco_starts import model_start_states, mujoco_states
        from g1_flight_recorder.replay.moment import Moments, deployment_that_ran
        from g1_flight_recorder.replay.trials.given import typed_cause
        from g1_flight_recorder.replay.trials.run import Contender
        from g1_flight_recorder.replay.trials.start_states import causes_of, require_unchanged, start_state
        from g1_flight_recorder.replay.trials.suite import came_back, edited, with_as_recorded
        from g1_flight_recorder.sim.demo import deployment_named
        from g1_state_tools.store.start_state import write_start_states

    opened, out, typed = open_bundle(bundle), outside_bundles(out), list(map(typed_cause, causes))
    if out.exists() and not overwrite:
        raise OutputExistsError(out)
    require_unchanged(opened)
    if not (deploy or typed) and (recorded := mujoco_states(opened)):
        states = model_start_states(opened, recorded, times_s)
        write_start_states(out, states, overwrite=overwrite)
        _show_gymnasium_states(out, [state.provenance for state in states], as_json=as_json)
        return
    ran = deployment_named(deploy, opened.signals.robot, terms=terms) if deploy else deployment_that_ran(opened, terms)
    moments, notes = Moments(opened, ran), []
    usual_s = [max(USUAL_S, moments.span_s[0])]
    if moments.exact:
        kept = (start_state(moments, time_s) for time_s in with_progress("Restoring", times_s or usual_s))
        states = [edited(start, typed, without_own=without_fault) for start in kept]
    else:
        with progress("Diagnosing"):
            incident = DiagnosedIncident(opened, ran, typed, without_own=without_fault)
        times_s = times_s or (incident.start_times_s[:1] if incident.causes else usual_s)
        states = [incident.state_at(time_s) for time_s in with_progress("Estimating", times_s)]
        notes = [f"The diagnosed cause {name} can't be simulated." for name in incident.not_simulated]
        if ran and ran.policy_path and incident.diagnosis.fell and not without_fault:
            states = with_as_recorded(states, Contender(ran.name, ran))
            count = "{fell} of {trials} trials".format(**states[0].provenance["as_recorded"])
            notes.append(
                f"The fall comes back under {ran.name}, in {count}."
                if came_back(states[0])
                else f"The fall does not come back under {ran.name} ({count} fell), so this file can't show a fix."
            )
    write_start_states(out, states, overwrite=overwrite)
    sources = [state.provenance for state in states]
    if as_json:
        print_json({"path": str(out), "states": sources})
        return
    for index, source in enumerate(sources):
        kind = "estimated" if source["estimated"] else "exact"
        click.echo(f"{out}[{index}]  {source['time_s']:+.3f} s  {kind}, fault: {source['fault']}")
    notes += [f"The state keeps the cause {each}." for each in causes_of(states[0])[:3] if not moments.exact]
    for line in dict.fromkeys([*notes, *(line for source in sources for line in source["assumptions"])]):
        click.echo(f"  - {printable(line)}")
    what = "" if moments.exact and not deploy else f" --deploy {shlex.quote(deploy or 'PATH')}"
    click.echo(f"Try it with: g1-incident try-policy {shlex.quote(str(out))}{what}")


def _show_gymnasium_states(out: Path, sources: list[dict[str, Any]], *, as_json: bool) -> None:
    if as_json:
        print_json({"path": str(out), "states": sources})
        return
    for index, source in enumerate(sources):
        click.echo(f"{out}[{index}]  {source['time_s']:+.3f} s  {'estimated' if source['estimated'] else 'exact'}")
    for line in sources[0]["assumptions"]:
        click.echo(f"  - {line}")
    click.echo(f"Reset the environment to it with g1_state_tools.lanes.gym.StartStateWrapper(env, {str(out)!r})")
