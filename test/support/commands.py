"""Runs `g1-incident` in the test's own process."""

import json

from click.testing import CliRunner

from g1_flight_recorder.cli import main


def g1_incident(*arguments):
    """The command's result. With --json and any output, `.json` is its document."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    result.json = json.loads(result.stdout) if "--json" in arguments and result.stdout else None
    return result


def cli(*arguments, code=0):
    """The same, for a command that must end with this status."""
    result = g1_incident(*arguments)
    assert result.exit_code == code, result.output
    return result


def cli_json(*arguments):
    return cli(*arguments, "--json").json
