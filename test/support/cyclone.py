"""Programs that speak plain Cyclone DDS 0.10.2, the G1's version, and the environment that they need.

That version has no wheel for Python 3.11 or later. Run this file to set the environment up ahead of the tests.
"""

import fcntl
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
VENV = Path(os.environ.get("VIRTUAL_ENV", sys.prefix))
REQUIREMENTS = ("cyclonedds==0.10.2", "numpy==1.26.4")


class UnavailableError(Exception):
    pass


def _without_ros():
    ours = ("PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CYCLONEDDS_HOME", "CYCLONEDDS_URI")
    return {name: value for name, value in os.environ.items() if name not in ours}


def _run(*command):
    return subprocess.run(command, env=_without_ros(), capture_output=True, text=True, check=False, timeout=280)


def _python_310():
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates = [os.environ.get("G1_PYTHON310"), shutil.which("python3.10"), *pyenv.glob("versions/3.10*/bin/python")]
    for python in filter(None, candidates):
        if shutil.which(python) and _run(python, "--version").stdout.startswith("Python 3.10."):
            return python
    raise UnavailableError("cyclonedds 0.10.2 needs Python 3.10. Put it on PATH, or set G1_PYTHON310")


@cache
def interpreter():
    """The Python of an environment that has cyclonedds and NumPy, and no ROS."""
    home = VENV / "cyclone"
    python, stamp = str(home / "bin" / "python"), home / "installed"
    with (VENV / ".cyclone.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (Path(python).exists() and stamp.exists() and stamp.read_text() == str(REQUIREMENTS)):
            install = (python, "-m", "pip", "install", "--only-binary=:all:", *REQUIREMENTS)
            for command in ((_python_310(), "-m", "venv", "--clear", home), install):
                if (done := _run(*command)).returncode:
                    raise UnavailableError(f"cyclonedds 0.10.2 can't be installed: {done.stderr.strip()[-300:]}")
            stamp.write_text(str(REQUIREMENTS))
    return python


def require():
    """Skip the test where the environment can't be had, unless G1_REQUIRE_CYCLONE is set."""
    try:
        return interpreter()
    except UnavailableError as error:
        if os.environ.get("G1_REQUIRE_CYCLONE"):
            raise
        pytest.skip(str(error))


class Program:
    """A script in plain_dds/, which answers each line of JSON with one."""

    def __init__(self, process):
        self.process = process

    def ask(self, **settings):
        print(json.dumps(settings), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, f"{self.process.args[1]} ended with {self.process.wait()}"
        return json.loads(line)

    def end(self):
        """Let it finish by itself, and return its exit status."""
        self.process.stdin.close()
        return self.process.wait(60)


@contextmanager
def start(script, *arguments, python=None):
    """A running script. Its DDS domain is that of ROS_DOMAIN_ID."""
    command = [python or require(), Path(__file__).with_name("plain_dds") / f"{script}.py", *arguments]
    environment = {**_without_ros(), "PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            program = Program(process)
            program.ask()
            yield program
        finally:
            process.kill()


if __name__ == "__main__":
    try:
        print(interpreter())
    except UnavailableError as error:
        sys.exit(str(error))
