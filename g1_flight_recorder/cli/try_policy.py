"""`g1-incident try-policy`."""

from __future__ import annotations

import statistics
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from g1_common.program import CHECK_FAILED, FILE, Number, batch_options, controller_option, json_option, print_json
from g1_common.terminal import output_to_stderr, print_table, printable, progress

if TYPE_CHECKING:
    from g1_flight_recorder.replay.trials.run import StateResult


@click.command()
@click.argument("start_states", metavar="START_STATES...", nargs=-1, required=True, type=FILE)
@click.option("--policy", type=FILE, help="An ONNX policy with the demo's inputs. Default: the demo's.")
@controller_option
@click.option(
    "--trials", type=click.IntRange(1, 1000), default=5, metavar="N", help="Runs from each state. Default: 5."
)
@click.option(
    "--duration", type=Number(0.02, 600), default=5.0, metavar="SECONDS", help="How long to stay up. Default: 5."
)
@click.option("--noise", type=Number(0, 100), default=1.0, metavar="X", help="Scales the changes. Default: 1.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Decides the changes. Default: 0.")
@click.option("--without-fault", is_flag=True, help="Leave the simulated fault out, from that moment on.")
@batch_options
@json_option
def command(
    start_states: tuple[Path, ...],
    policy: Path | None,
    controller: str,
    trials: int,
    duration: float,
    noise: float,
    seed: int,
    without_fault: bool,
    workers: int | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Try a policy or a controller from start states, and see who stays up.

    It runs the simulated G1 from every state of every file. The first trial starts from the state as it is, the
    others with seeded changes to its velocities. No guard steps in. A fall is a tilt over 45 degrees or a pelvis
    under 0.45 m. Exits with 1 if any trial fell.

    \b
    Examples:
      g1-incident try-policy before.h5 --policy retrained.onnx
      g1-incident try-policy before.h5 --controller walk.py:Walker
    """
    if policy and controller:
        raise click.UsageError("--policy is for the demo's controller. Your --controller loads its own.")

    with progress("Loading MuJoCo"):
        from g1_flight_recorder.replay.trials.run import Setup, last_avoidable, try_policy

    setup = Setup(policy and policy.absolute(), duration, noise, seed, without_fault, controller=controller)
    with output_to_stderr():
        results = try_policy(start_states, setup, trials=trials, workers=workers, scheduler=scheduler)
    ok, last = all(result.stayed_up == trials for result in results), last_avoidable(results)
    if as_json:
        states = [{**asdict(result), "stayed_up": result.stayed_up} for result in results]
        print_json({"ok": ok, "states": states, "last_avoidable": last})
    else:
        head = ("START STATE", "TIME (s)", f"UP FOR {duration:g} s", "FELL AFTER (s)", "WORST TILT (deg)", "")
        print_table(head, map(_row, results), right=range(1, 5))
        for incident, moments in last.items():
            _print_last(printable(incident), moments["every_trial_s"], moments["any_trial_s"])
        if broken := sum(trial.non_finite for result in results for trial in result.trials):
            click.echo(f"In {broken} trial(s) the policy's action was not finite, which counts as a fall.")
        if policy is None and any(result.same_policy is False for result in results):
            click.echo("This was the demo's policy, and the incident ran another. Give --policy or --controller.")
        if controller and not without_fault and any(_has_fault(result) for result in results):
            click.echo("The simulated fault was left out, since only the demo's controller can run it.")
    if not ok:
        raise SystemExit(CHECK_FAILED)


def _row(result: StateResult) -> tuple[str, ...]:
    falls = [trial.fell_after_s for trial in result.trials if trial.fell_after_s is not None]
    return (
        f"{result.path}[{result.index}]",
        "" if result.time_s is None else f"{result.time_s:+.2f}",
        f"{result.stayed_up} of {len(result.trials)}",
        f"{statistics.median(falls):.2f}" if falls else "",
        f"{max(trial.max_tilt_deg for trial in result.trials):.0f}",
        "(estimated)" if result.estimated else "",
    )


def _has_fault(result: StateResult) -> bool:
    from g1_state_tools.lanes import read_start_state

    return bool(read_start_state(result.path, result.index).provenance.get("fault", "none") != "none")


def _print_last(incident: str, every_s: float | None, any_s: float | None) -> None:
    if any_s is None:
        click.echo(f"\n{incident}: it fell from every moment tried.")
    else:
        every = "none" if every_s is None else f"{every_s:+.2f} s"
        click.echo(
            f"\n{incident}: the last moment from which every trial stayed up: {every}. Any trial: {any_s:+.2f} s."
        )
