"""`g1-incident record`."""

from __future__ import annotations

import click

from g1_flight_recorder.cli._ros import node_module, parameter_args


@click.command(context_settings={"ignore_unknown_options": True})
@click.option("--profile", metavar="NAME_OR_FILE", help="What to record. Default: the four usual topics.")
@click.option("--out", "--output-dir", metavar="DIR", default="incidents", show_default=True, help="Where bundles go.")
@click.option("--use-sim-time", is_flag=True, help="Follow /clock.")
@click.argument("ros_args", nargs=-1, type=click.UNPROCESSED, metavar="[--ros-args ...]")
def command(profile: str | None, out: str, use_sim_time: bool, ros_args: tuple[str, ...]) -> None:
    """Run the recorder until Ctrl-C.

    Where the profile has guards or a tap, the authority and the relay run too, each as its own process.

    \b
    Example:
      g1-incident record --profile g1_29dof --out incidents
    """
    from g1_flight_recorder.cli._launcher import run_nodes
    from g1_flight_recorder.profile import load_profile

    if ros_args and ros_args[0] != "--ros-args":
        raise click.UsageError(f"Unexpected argument {ros_args[0]!r}. Arguments for ROS go after --ros-args.")
    arguments = [*parameter_args(profile=profile, output_dir=out, use_sim_time=use_sim_time), *ros_args]
    names = load_profile(profile).nodes
    if len(names) == 1:
        node_module("recorder").main(["g1-incident", *arguments])
    else:
        node_module("relay")
        raise SystemExit(run_nodes(names, arguments))
