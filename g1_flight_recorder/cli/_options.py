"""The arguments and options that several commands have, and where their output goes."""

from __future__ import annotations

from pathlib import Path

import click
from click.shell_completion import CompletionItem

from g1_common.program import FILE, OUT_DIR, PATH, complete_path


def complete_profile(context: click.Context, option: click.Parameter, typed: str) -> list[CompletionItem]:
    """The shipped profiles that begin with what was typed, or else files."""
    from g1_flight_recorder.profile.loading import shipped_profiles

    names = [CompletionItem(name) for name in shipped_profiles() if name.startswith(typed)]
    return names or complete_path(context, option, typed)


bundle_argument = click.argument("bundle", type=PATH)
bundles_argument = click.argument("bundles", metavar="BUNDLE...", nargs=-1, required=True, type=PATH)
directory_argument = click.argument("directory", metavar="[DIR]", default="incidents", type=PATH)

bundles_out_option = click.option(
    "--out", type=OUT_DIR, metavar="DIR", default="incidents", help="Where bundles go. Default: incidents."
)
recorded_profile_option = click.option(
    "--profile",
    metavar="NAME_OR_FILE",
    shell_complete=complete_profile,
    help="What to record. Default: /imu, /joint_states, /policy_step and /actuator_ack.",
)
judging_profile_option = click.option(
    "--profile",
    metavar="NAME_OR_FILE",
    shell_complete=complete_profile,
    help="Judge by its limits, not by the bundle's own.",
)
baseline_option = click.option(
    "--baseline",
    "baselines",
    multiple=True,
    metavar="BUNDLE",
    type=PATH,
    help="A healthy bundle to compare with, instead of the window's start. Repeatable.",
)
sensitive_option = click.option("--include-sensitive", is_flag=True, help="Use the channels marked sensitive too.")
policies_option = click.option(
    "--policy",
    "policies",
    type=FILE,
    multiple=True,
    help="An ONNX or TorchScript file. TorchScript can run code, so it is loaded only from here. Repeatable, for the "
    "baseline. Default: the one in .policies/ beside the bundle.",
)
normalizer_option = click.option(
    "--normalizer", type=FILE, help="The normaliser beside the policy, if it is not in .policies/."
)


def file_in(out: Path | None, *, bundle: Path, suffix: str) -> Path:
    """`out` if it names a file, or else a file in that directory that is named after the bundle."""
    out = (out or Path()).expanduser()
    return out if out.suffix and not out.is_dir() else out / f"{bundle.resolve().name}{suffix}"
