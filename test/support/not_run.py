"""The commands in the docs that no test can run, each with its reason and with as much of a check as is possible."""

import ast
import re
import subprocess

from g1_flight_recorder.cli import main as g1_incident
from g1_flight_recorder.profile import load_profile
from g1_flight_recorder.sim.faults import FAULTS
from g1_state_tools.cli import main as g1_state
from support.pages import ROOT


def launch_arguments(line):
    """The arguments of a `ros2 launch` line, if its launch file declares them. `launch` need not be installed."""
    file, given = re.search(r"ros2 launch g1_flight_recorder (\S+)([^#']*)", line).groups()
    declared = set()
    for node in ast.walk(ast.parse((ROOT / "launch" / file).read_text())):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "DeclareLaunchArgument":
            declared.add(getattr(node.args[0], "value", None))
    arguments = dict(word.split(":=") for word in given.split())
    assert arguments.keys() <= declared, line
    assert arguments.get("fault", "none") in FAULTS
    load_profile(arguments.get("profile"))
    return arguments


def _is_shell(line):
    subprocess.run(["bash", "-n", "-c", line], check=True)  # With -n, it only parses.


def _names_a_shipped_file(line):
    assert (ROOT / line.partition(")/")[2]).is_file()


def _parses(line):
    program, name, *arguments = line.partition("#")[0].split()
    {"g1-state": g1_state, "g1-incident": g1_incident}[program].get_command(None, name).make_context(name, arguments)


NOT_RUN = [
    (r"scripts/pack-onboard", "It downloads a Python. .ci/onboard.sh runs it.", _is_shell),
    (r"g1-incident try-policy incidents --candidate retrained", "It is slow, and the walkthrough has it.", _parses),
    (r"scp ", "It needs a robot.", _is_shell),
    (r"sudo ", "It changes the computer: its network, packages, users or services.", _is_shell),
    (r'pip install "\.\[dds]"', "It changes the environment, which has that extra already.", _is_shell),
    (r"g1-incident .*--interface eth0", "It would let DDS leave loopback. test_plain_dds.py uses lo.", _parses),
    (r"export ROS_DOMAIN_ID=0|unset ROS_", "It would let DDS leave loopback.", _is_shell),
    (r"export FASTDDS_DEFAULT_PROFILES_FILE=", "It needs `ros2`, and a real network.", _names_a_shipped_file),
    (r"ros2 launch \S+ demo.launch.py", "It needs `ros2`. `g1-incident demo` runs the same nodes.", launch_arguments),
    (r"g1-state check-restore --scene maniskill:", "It needs ManiSkill, which only .ci/maniskill.sh has.", _parses),
]


def checked_instead(line):
    """Whether this is such a command. If so, it has been checked."""
    check = next((check for start, _, check in NOT_RUN if re.match(start, line)), None)
    if check:
        check(line)
    return bool(check)
