"""What holds for every command of both programs."""

import json
import os
import pty
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from g1_flight_recorder import cli as incident
from g1_state_tools import cli as state
from support.bundles import scripted

PROGRAMS = {program.name: program for program in (incident.main, state.main)}
COMMANDS = {
    f"{program.name} {name}": program.get_command(None, name)
    for program in PROGRAMS.values()
    for name in program.list_commands(None)
}
OUTPUTS = {"catalog": "jsonl", "export": "csv", "view": "mcap", "report": "html"}
READERS = {"numpy", "pydantic", "mcap", "yaml"}
HEAVY = {"h5py", "rclpy", "mujoco", "onnx", "onnxruntime", "pyarrow", "torch", "rich", "rosbags", "jinja2"}


def call(line):
    name, *arguments = shlex.split(line)
    return CliRunner().invoke(PROGRAMS[name], arguments, catch_exceptions=False)


def imported(package, *arguments):
    script = f"import sys; from {package}.cli import main; main(standalone_mode=False); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("name", [*PROGRAMS, *COMMANDS])
def test_help_has_examples_that_parse(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory in ("raw", "annotations", "suite", "incidents/20261225T201608.123Z-7f3a"):
        Path(directory).mkdir(parents=True)
    examples = re.findall(r"^ +(g1-\w+ .*)", call(f"{name} --help").stdout.partition("Example")[2], re.MULTILINE)
    assert any(example.startswith(name) for example in examples)
    for program, command, *arguments in map(shlex.split, examples):
        for file in re.findall(r"\b\w+\.(?:onnx|h5|hdf5|json)\b", " ".join(arguments)):
            Path(file).touch()
        COMMANDS[f"{program} {command}"].make_context(command, arguments)


@pytest.mark.slow
@pytest.mark.parametrize("package", ["g1_flight_recorder", "g1_state_tools"])
def test_help_imports_nothing_heavy_so_it_is_quick_and_needs_no_extra(package):
    """The program's help loads every command."""
    assert (READERS | HEAVY) & imported(package, "--help") == set()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["ls", "pin", "catalog", "timeline"])
def test_a_quick_command_imports_only_what_reads_a_bundle(command, tmp_path):
    assert HEAVY & imported("g1_flight_recorder", command, scripted(tmp_path)) == set()


def test_one_flag_is_one_kind_of_thing_and_each_says_what_it_does():
    kinds = defaultdict(set)
    for command in COMMANDS.values():
        for option in (each for each in command.params if isinstance(each, click.Option)):
            (flag,) = option.opts
            assert option.help.endswith(".") and "he default is" not in option.help, flag
            kinds[flag].add((option.is_flag, option.metavar or option.type.name))
    # A place is a file or a directory; a moment is a time or a frame; `ls` takes dates and `replay` seconds;
    # `label` names a cause and `try-policy` describes one.
    assert {flag for flag, found in kinds.items() if len(found) > 1} == {"--out", "--at", "--until", "--cause"}


def test_every_command_that_ends_by_itself_has_json():
    lacking = [name for name, command in COMMANDS.items() if "as_json" not in (each.name for each in command.params)]
    assert lacking == ["g1-incident record"]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "ending"), OUTPUTS.items())
def test_an_output_is_replaced_only_with_overwrite(command, ending, tmp_path):
    out = tmp_path / f"mine.{ending}"
    out.write_text("mine")
    line = shlex.join(["g1-incident", command, str(scripted(tmp_path)), "--out", str(out), "--json"])
    refused = call(line)
    assert (refused.exit_code, "add --overwrite" in refused.stderr, out.read_text()) == (2, True, "mine")
    document = json.loads(call(f"{line} --overwrite").stdout)
    assert out.read_bytes() != b"mine"
    assert command == "catalog" or document.get("paths", [document.get("path")]) == [str(out)]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "ending"), [*OUTPUTS.items(), ("parity", "csv"), ("start-state", "h5")])
def test_nothing_is_written_into_a_bundle(command, ending, tmp_path):
    bundle = scripted(tmp_path)
    result = call(shlex.join(["g1-incident", command, str(bundle), "--out", str(bundle / f"out.{ending}")]))
    assert (result.exit_code, "inside the bundle" in result.stderr, len(os.listdir(bundle))) == (2, True, 4)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("g1-incident parity . --workers 2 --scheduler tcp://127.0.0.1:1", "can't go with --scheduler"),
        ("g1-incident try-policy FILE --scheduler tcp://127.0.0.1:1 --workers 2", "can't go with --scheduler"),
        ("g1-incident try-policy FILE --noise nan", "not a number"),
        ("g1-incident try-policy FILE --policy FILE --controller walk.py:Walker", "loads its own"),
        ("g1-incident freeze --timeout nan", "not a number"),
        ("g1-incident doctor g1_29dof", "go after --ros-args"),
        ("g1-state check-restore FILE --max-drift nan", "not a number"),
    ],
)
def test_a_bad_call_exits_with_2_and_its_cause(line, cause):
    result = call(line.replace("FILE", shlex.quote(__file__)))
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_a_wrong_guard_is_refused_before_any_node_starts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.yaml").write_text("guards: {human_stop: {chord: L3}}")
    result = call("g1-incident record --profile p.yaml")
    assert (result.exit_code, "R1, L1, start" in result.stderr, os.listdir()) == (2, True, ["p.yaml"])


def test_ctrl_c_is_not_taken_for_a_failed_check(monkeypatch):
    def interrupt(**_):
        raise KeyboardInterrupt

    monkeypatch.setattr(COMMANDS["g1-incident verify"], "callback", interrupt)
    assert call("g1-incident verify .").exit_code == 130


def on_a_terminal(command):
    """What the command writes to standard output, and to a terminal as its standard error."""
    screen, terminal = pty.openpty()
    shown, environment = b"", os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        with suppress(OSError), open(screen, "rb", buffering=0) as file:  # Linux ends a terminal with EIO.
            while part := file.read(4096):
                shown += part
        return process.stdout.read(), shown


def test_a_line_that_is_said_under_a_bar_erases_the_bar_first():
    script = "from g1_common.terminal import progress, say\nwith progress('Working'): say('[it] fell')"
    assert b"\x1b[2K[it] fell\r\n" in on_a_terminal([sys.executable, "-c", script])[1]


@pytest.mark.slow
def test_progress_shows_only_on_a_terminal_and_stays_out_of_the_json(tmp_path):
    command = [sys.executable, "-m", "g1_flight_recorder.cli", "catalog", scripted(tmp_path), "--json"]
    piped, (document, shown) = subprocess.run(command, capture_output=True, check=True), on_a_terminal(command)
    assert json.loads(document) == json.loads(piped.stdout) != []
    assert (b"Hashing" in shown, piped.stderr) == (True, b"")


def test_help_lists_every_command_once_under_its_job_with_diagnose_first():
    listed = re.findall(r"^  ([a-z][a-z-]*) ", call("g1-incident --help").stdout.partition("Options:")[2], re.MULTILINE)
    assert (listed[0], sorted(listed)) == ("diagnose", incident.main.list_commands(None))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("diag", ["diagnose"]),
        ("diagnose fall --dep", ["--deploy"]),
        ("record --profile g1_", ["g1_23dof", "g1_29dof"]),
        ("diagnose fall --deploy po", ["-o", "default"]),  # Bash then offers files.
    ],
)
@pytest.mark.slow
def test_bash_completes_commands_flags_profiles_and_paths(typed, offered):
    script = f"""eval "$(_G1_INCIDENT_COMPLETE=bash_source g1-incident)"
        compopt() {{ echo "$@"; }}
        COMP_WORDS=(g1-incident {typed}) COMP_CWORD={len(typed.split())}
        _g1_incident_completion g1-incident
        echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == offered
