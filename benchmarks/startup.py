"""How long each command of both programs takes to start, beside Python itself.

`--help` is what a command costs before it needs anything. The real call is the least work that it takes: it reads an
empty directory, or refuses a file that holds nothing, after it has imported what it runs on.
The floor of that is to import the libraries that reading a bundle needs, and none of our code.
Each figure is the least of several runs. The CPU time is that of all threads.
"""

from __future__ import annotations

import compileall
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import g1_flight_recorder
import g1_state_tools
from g1_flight_recorder.cli import main as incident
from g1_state_tools.cli import main as state

TARGET_S = 0.5
REPEATS = 5
LIBRARIES = "import click, mcap.reader, numpy, pydantic, rich.console, yaml; pydantic.create_model('A', a=(int, 0))"
PACKAGES = {incident: "g1_flight_recorder.cli", state: "g1_state_tools.cli"}
# Those that are not here need ROS and other nodes to do anything.
LEAST_WORK = {
    **dict.fromkeys(
        ["catalog", "export", "ls", "parity", "pin", "replay", "report", "timeline", "verify", "view"], "."
    ),
    "cut": "empty --at 0",
    "start-state": ". --out out.h5",
    "try-policy": "empty",
    "batch": ". --frames 0 --out out",
    "check-restore": "empty",
    "fold": "empty --frames 0 --out out.h5",
    "inspect": "empty",
}


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(arguments: list[str], directory: str) -> str:
    walls_s, cpus_s = [], []
    for _ in range(REPEATS):
        wall_s, cpu_s = time.perf_counter(), children_cpu_s()
        done = subprocess.run([sys.executable, *arguments], cwd=directory, capture_output=True, text=True, check=False)
        walls_s.append(time.perf_counter() - wall_s)
        cpus_s.append(children_cpu_s() - cpu_s)
        if "Traceback" in done.stderr or "Usage:" in done.stderr:
            raise SystemExit(f"{' '.join(arguments)} didn't get to its work:\n{done.stderr}")
    return f"{min(walls_s):8.2f}{min(cpus_s):6.2f}"


def main() -> None:
    for package in (g1_flight_recorder, g1_state_tools):  # As an install does, whatever PYTHONDONTWRITEBYTECODE says.
        compileall.compile_dir(package.__path__[0], quiet=1)
    print(f"Seconds to start; the target is {TARGET_S}.")
    print(f"{'':26}{'--help':>14}{'real call':>14}\n{'':26}{'    wall   CPU' * 2}")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "empty").touch()
        print(f"{'python -c pass':26}{measure(['-c', 'pass'], scratch)}")
        print(f"{'the libraries':40}{measure(['-c', LIBRARIES], scratch)}")
        print(f"{'with MuJoCo and h5py':40}{measure(['-c', f'{LIBRARIES}; import h5py, mujoco'], scratch)}")
        for program, package in PACKAGES.items():
            print(f"{program.name:26}{measure(['-m', package, '--help'], scratch)}")
            for name in program.list_commands(None):
                line = f"{f'{program.name} {name}':26}{measure(['-m', package, name, '--help'], scratch)}"
                if name in LEAST_WORK:
                    line += measure(["-m", package, name, *LEAST_WORK[name].split()], scratch)
                print(line, flush=True)


if __name__ == "__main__":
    main()
