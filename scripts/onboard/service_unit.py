"""Prints the systemd unit that runs `g1-incident record`, after checking that its user can record with those options.

python3 service_unit.py PROGRAM USER [OPTION...]
"""

from __future__ import annotations

import os
import pwd
import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from g1_common.errors import G1Error
from g1_common.program import UNUSABLE
from g1_flight_recorder.cli._ros import check_transport
from g1_flight_recorder.cli.record import command as record
from g1_flight_recorder.nodes.transport.libddsc import domain_id
from g1_flight_recorder.policy.deployments.kept import keep_with_profile
from g1_flight_recorder.profile import load_profile
from g1_flight_recorder.profile.loading import with_topic_options
from g1_flight_recorder.safety.guards import build_guards

UNIT = """\
[Unit]
Description=G1 flight recorder
After=network.target
RequiresMountsFor={out}
# It is started again until the interface has its address, however long that takes.
StartLimitIntervalSec=0

[Service]
User={user}
WorkingDirectory=~
Environment=ROS_DOMAIN_ID={domain}
ExecStart={command}
Restart=always
RestartSec=3
# Only the first process is told to stop, so that the recorder can commit an open incident.
KillMode=mixed
TimeoutStopSec=60
# If memory runs out, the kernel ends the recorder before the controller.
OOMScoreAdjust=500
OOMPolicy=continue

[Install]
WantedBy=multi-user.target
"""


def service_options(words: list[str], home: Path) -> dict[str, Any]:
    """The options that were given, by name. Paths are made absolute, since the service starts in another folder."""
    context = record.make_context("g1-incident record", words)
    given = {
        name: value
        for name, value in context.params.items()
        if context.get_parameter_source(name) != ParameterSource.DEFAULT and value not in (None, ())
    }
    for name in ("profile", "interface"):
        if not given.get(name):
            raise G1Error(f"--service needs --{name}, as in: --service --profile g1_29dof --interface eth0")
    given["out"] = Path(given.get("out", home / "incidents")).expanduser().absolute()
    for name, is_path in (("profile", Path.is_file), ("deploy", Path.exists)):
        if given.get(name) and is_path(path := Path(given[name]).expanduser()):
            given[name] = str(path.absolute())
    if "terms" in given:
        given["terms"] = tuple(path.absolute() for path in given["terms"])
    return given


def check(options: dict[str, Any]) -> None:
    """Raise what would otherwise stop the service at every start, where nobody sees it."""
    check_transport(options["interface"], options.get("ros_args", ()))
    topics = options.get("every", False), options.get("exclude", ()), options.get("max_memory", "")
    profile = with_topic_options(load_profile(options["profile"]), *topics)
    build_guards(profile)
    keep_with_profile(profile, options["out"], options.get("deploy"), options.get("terms", ()))
    options["out"].mkdir(parents=True, exist_ok=True)
    if not os.access(options["out"], os.W_OK | os.X_OK):
        raise G1Error(f"The service's user can't write to {options['out']}. Choose another folder with --out.")


def command_line(options: dict[str, Any]) -> list[str]:
    """The words that give `record` these options."""
    words = []
    for parameter in (parameter for parameter in record.params if parameter.name in options):
        value = options[str(parameter.name)]
        if isinstance(parameter, click.Argument):
            words += value
        elif isinstance(value, bool):
            words += (parameter.opts if value else parameter.secondary_opts)[:1]
        else:
            words += [f"{parameter.opts[0]}={each}" for each in (value if parameter.multiple else [value])]
    return words


def unit(program: str, user: str, options: dict[str, Any]) -> str:
    """The text of the unit file."""
    words = (quoted(word).replace("$", "$$") for word in [program, "record", *command_line(options)])
    return UNIT.format(out=quoted(str(options["out"])), user=user, domain=domain_id(), command=" ".join(words))


def quoted(word: str) -> str:
    """One word as systemd reads it back."""
    if not word.isprintable():
        raise G1Error(f"{word!r} has a character that a service's command can't hold.")
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def become(user: str) -> Path:
    """Take on the user's rights and home, and return the home. A file of observation terms is never run as root."""
    account = pwd.getpwnam(user)
    if os.getuid() != account.pw_uid:
        os.initgroups(user, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    os.environ["HOME"] = account.pw_dir
    return Path(account.pw_dir)


def main(program: str, user: str, *words: str) -> None:
    try:
        options = service_options(list(words), become(user))
        text = unit(program, user, options)
        check(options)
    except click.exceptions.Exit:
        sys.exit("For the options that can follow --service, install without it and run: g1-incident record --help")
    except (click.ClickException, G1Error, OSError) as error:
        print(f"Error: {error.format_message() if isinstance(error, click.ClickException) else error}", file=sys.stderr)
        sys.exit(UNUSABLE)
    print(f"The service will record as {user}, into {options['out']}.", file=sys.stderr)
    print(text, end="")


if __name__ == "__main__":
    main(*sys.argv[1:])
