"""`g1-incident try-policy`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from g1_common.program import (
    CHECK_FAILED,
    FILE,
    OUT_DIR,
    Number,
    batch_options,
    complete_path,
    controller_option,
    json_option,
)
from g1_common.terminal import progress
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._trial_options import cause_option, without_fault_option

TRIALS = click.IntRange(1, 1000)


@click.command()
@click.argument(
    "paths", metavar="BUNDLE|START_STATES...", nargs=-1, required=True, type=click.Path(True, path_type=Path)
)
@deploy_options
@click.option(
    "--candidate",
    "candidates",
    multiple=True,
    metavar="PATH",
    shell_complete=complete_path,
    help="A deployment to test. Repeatable.",
)
@click.option("--policy", type=FILE, help="Test this checkpoint in the deployment that ran.")
@click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change a setting, such as kp_factor=1.5, in each candidate. With no candidate, the changed deployment is the "
    "candidate. Repeatable.",
)
@controller_option
@click.option(
    "--controller-arg",
    "arguments",
    multiple=True,
    metavar="KEY=VALUE",
    help="A keyword argument for --controller. Repeatable.",
)
@cause_option
@without_fault_option
@click.option(
    "--sweep",
    "sweeps",
    multiple=True,
    type=click.Choice(["push", "delay", "torque", "cause"]),
    help="Also find the largest size of this disturbance that each policy survives. Repeatable.",
)
@click.option(
    "--trials",
    type=TRIALS,
    metavar="N",
    help="Trials in each row. Default: 16, or 32 if the result is in doubt, or 5 for each start state.",
)
@click.option(
    "--duration",
    type=Number(0.02, 600),
    metavar="SECONDS",
    help="How long the robot must stay up. Default: until 2 s after the recorded fall, and at least 3.5 s past the "
    "cause or 5 s from a start state.",
)
@click.option(
    "--noise", type=Number(0, 100), default=1.0, metavar="X", help="Scales how much the trials vary. Default: 1."
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Seeds how the trials vary. Default: 0.")
@click.option("--save", type=OUT_DIR, metavar="DIR", help="Save a trial of each row as a bundle in this folder.")
@click.option(
    "--save-trial",
    type=click.IntRange(0),
    metavar="N",
    help="The trial to save, counting from 0. Default: a typical trial.",
)
@batch_options
@json_option
def command(paths: tuple[Path, ...], **options: Any) -> None:
    """Prove an incident's cause in simulation, and test a fix against it.

    Given a bundle, it diagnoses it and runs seeded trials: as recorded, without the cause, and each candidate against
    the cause. Exits with 0 if the fall comes back and every candidate holds, or with no candidate, if the cause is
    confirmed.

    Given files or folders of start states, it runs each policy from every state, against the cause that the state
    keeps. Exits with 1 if a trial fell. Beside a candidate, the trials of --deploy are only for comparison.

    \b
    Examples:
      g1-incident try-policy incidents/20261225T201608.123Z-7f3a --deploy velocity/v0 --candidate velocity/v1
      g1-incident try-policy incidents/20261225T201608.123Z-7f3a --deploy velocity/v0 --set kp_factor=1.3
      g1-incident try-policy suite --candidate velocity/v2
    """
    if options["policy"] and options["controller"]:
        raise click.UsageError("--policy replaces a deployment's checkpoint. Your --controller loads its own.")
    for option, needs in (("arguments", "controller"), ("save_trial", "save")):
        if options[option] not in (None, ()) and not options[needs]:
            raise click.UsageError(f"{'--save-trial' if needs == 'save' else '--controller-arg'} needs --{needs}.")

    with progress("Loading MuJoCo"):
        from g1_flight_recorder.cli._trials import TrialRequest

    if not TrialRequest(**options).run(paths):
        raise SystemExit(CHECK_FAILED)
