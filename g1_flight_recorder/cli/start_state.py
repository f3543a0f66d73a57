"""`g1-incident start-state`."""

from __future__ import annotations

import math
import shlex
from pathlib import Path

import click

from g1_common.files import OutputExistsError
from g1_common.program import OUT_FILE, json_option, overwrite_option, print_json
from g1_common.terminal import printable, progress, with_progress
from g1_flight_recorder.cli._options import bundle_argument

MAX_STATES = 500


def _times(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[float]:
    times: list[float] = []
    for text in texts:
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
@click.option(
    "--at",
    "times_s",
    multiple=True,
    default=["-1.0"],
    callback=_times,
    metavar="SECONDS|FROM:TO:STEP",
    help="A time from t0, the trigger, or a range of them. Repeatable. Default: -1.",
)
@click.option("--out", required=True, type=OUT_FILE, help="The HDF5 file to write.")
@click.option("--without-fault", is_flag=True, help="Leave the simulated fault out, from that moment on.")
@overwrite_option
@json_option
def command(bundle: Path, times_s: list[float], out: Path, without_fault: bool, overwrite: bool, as_json: bool) -> None:
    """Save moments of an incident as start states of the simulated G1.

    From a run with keyframes, such as the demo's, a state is exact, at the last control tick up to that time. From
    any other it is an estimate, and is marked so.

    \b
    Example:
      g1-incident start-state incidents/20261225T201608.123Z-7f3a --at -1.0 --out before.h5
    """
    with progress("Loading MuJoCo"):
        from g1_flight_recorder.bundle import open_bundle
        from g1_flight_recorder.bundle.paths import outside_bundles
        from g1_flight_recorder.replay.trials import start_states as bridge
        from g1_state_tools.store.start_state import write_start_states

    opened, out = open_bundle(bundle), outside_bundles(out)
    if out.exists() and not overwrite:
        raise OutputExistsError(out)
    states = bridge.start_states(opened, with_progress("Restoring", times_s))
    if without_fault:
        states = [bridge.without_fault(state) for state in states]
    write_start_states(out, states, overwrite=overwrite)
    sources = [state.provenance for state in states]
    if as_json:
        print_json({"path": str(out), "states": sources})
        return
    for index, source in enumerate(sources):
        kind = "estimated" if source["estimated"] else f"exact, fault: {source['fault']}"
        click.echo(f"{out}[{index}]  {source['time_s']:+.3f} s  {kind}")
    for assumption in dict.fromkeys(line for source in sources for line in source["assumptions"]):
        click.echo(f"  - {printable(assumption)}")
    click.echo(f"Try it with: g1-incident try-policy {shlex.quote(str(out))}")
