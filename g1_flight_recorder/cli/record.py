"""`g1-incident record`."""

from __future__ import annotations

from pathlib import Path

import click

from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import bundles_out_option, recorded_profile_option
from g1_flight_recorder.cli._ros import (
    PASSES_ROS_ARGS,
    check_transport,
    interface_option,
    namespace_option,
    parameter_args,
    ros_args_argument,
)


@click.command(context_settings=PASSES_ROS_ARGS)
@recorded_profile_option
@bundles_out_option
@deploy_options
@click.option("--all", "every", is_flag=True, help="Also record every other topic, as it appears.")
@click.option(
    "--exclude", multiple=True, metavar="PATTERN", help="Topics not to record, such as '/camera/*'. Repeatable."
)
@click.option(
    "--max-memory",
    default="",
    metavar="SIZE",
    help="The memory for the topics that --all or the profile's patterns add. Default: 512MiB.",
)
@click.option("--use-sim-time", is_flag=True, help="Use a simulator's time, from /clock.")
@interface_option
@namespace_option
@ros_args_argument
def command(
    profile: str | None,
    out: Path,
    deploy: str | None,
    terms: tuple[Path, ...],
    every: bool,
    exclude: tuple[str, ...],
    max_memory: str,
    use_sim_time: bool,
    interface: str | None,
    namespace: str,
    ros_args: tuple[str, ...],
) -> None:
    """Run the recorder until Ctrl-C.

    It saves the seconds around each trigger as a bundle. A trigger is one of the profile's guards, such as too much
    tilt, or `g1-incident freeze`. The processes that run the guards and serve a controller's tap start too, and any
    process that dies is restarted. With --deploy, a copy of the policy is kept beside the bundles.

    \b
    Example:
      g1-incident record --profile g1_29dof --out incidents --deploy ~/policies/walk
      g1-incident record --profile g1_29dof --interface eth0
    """
    from g1_flight_recorder.cli._launcher import run_nodes
    from g1_flight_recorder.policy.deployments.kept import keep_with_profile
    from g1_flight_recorder.profile import load_profile
    from g1_flight_recorder.profile.loading import with_topic_options
    from g1_flight_recorder.safety.guards import build_guards

    settings = with_topic_options(load_profile(profile), every, exclude, max_memory)
    build_guards(settings)  # A wrong chord, joint or topic is refused before any node has started.
    check_transport(interface, ros_args)
    # Once, so that a recorder that is started again names the same copy, whatever has become of the folder.
    settings = keep_with_profile(settings, out.expanduser(), deploy, terms)
    kept = {"deploy": settings.deploy, "deploy_sha256": settings.deploy_sha256}
    topics = {"all": every or None, "exclude": " ".join(exclude) or None, "max_memory": max_memory or None}
    # The first rule for a name wins, so the default must not hide one in `ros_args`.
    moved = [] if namespace == "/" else ["-r", f"__ns:={namespace}"]
    arguments = [
        *(["--interface", interface] if interface else []),
        *parameter_args(profile=profile, output_dir=str(out), use_sim_time=use_sim_time, **kept, **topics),
        *moved,
        *ros_args,
    ]
    raise SystemExit(run_nodes(settings.nodes, arguments))
