"""The options `--deploy` and `--terms`, and the deployment that they or a bundle stand for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from g1_common.program import FILE, complete_path

if TYPE_CHECKING:
    from g1_flight_recorder.bundle import Bundle
    from g1_flight_recorder.policy.deployment import Deployment

Command = TypeVar("Command", bound=Callable[..., Any])

terms_option = click.option(
    "--terms", type=FILE, multiple=True, help="A Python file with observation terms of your own. It is run. Repeatable."
)


def deploy_options(command: Command) -> Command:
    """Give a command the arguments `deploy` (text or None) and `terms` (paths)."""
    deploy = click.option(
        "--deploy",
        metavar="PATH",
        shell_complete=complete_path,
        help="The policy as it is deployed: its folder, its description, or an ONNX file that describes itself.",
    )
    return deploy(terms_option(command))


def deployment_of(deploy: str | Path | None, terms: Sequence[Path], bundle: Bundle | None = None) -> Deployment | None:
    """The deployment that `--deploy` names, or else the one kept beside the bundle. None if there is neither."""
    from g1_flight_recorder.policy.deployments import load_deployment
    from g1_flight_recorder.policy.deployments.kept import deployment_of_bundle

    if deploy:
        return load_deployment(deploy, bundle.signals.robot if bundle else None, terms=terms)
    return deployment_of_bundle(bundle, terms) if bundle else None
