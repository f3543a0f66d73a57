"""How long it takes from `pip install ".[dds]"` in a new venv to a G1 profile being recorded on plain DDS.

Nothing comes from pip's cache, so the time includes the downloads. The floor is to install the same dependencies alone.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from g1_flight_recorder.loopback import claim_domain

ROOT = Path(__file__).resolve().parents[1]
TARGET_S = 60
OF_THE_CHECKOUT = ("PYTHONPATH", "LD_LIBRARY_PATH", "AMENT_PREFIX_PATH", "VIRTUAL_ENV")


@contextmanager
def timed(name: str, times_s: dict[str, float]) -> Iterator[None]:
    start_s = time.monotonic()
    yield
    times_s[name] = time.monotonic() - start_s
    print(f"{name:<28}{times_s[name]:6.1f} s", flush=True)


def new_venv(folder: Path) -> Path:
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", folder], check=True)
    return folder / "bin"


def install(programs: Path, *requirements: str) -> None:
    subprocess.run([programs / "pip", "install", "--quiet", "--no-cache-dir", *requirements], check=True)


def main() -> None:
    for name in OF_THE_CHECKOUT:
        os.environ.pop(name, None)
    times_s: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch, claim_domain() as domain:
        os.environ |= {"ROS_DOMAIN_ID": str(domain), "XDG_STATE_HOME": scratch}
        subprocess.run(["git", "clone", "--quiet", ROOT, f"{scratch}/clone"], check=True)
        programs = new_venv(Path(scratch, "venv"))
        with timed("pip install", times_s):
            install(programs, f"{scratch}/clone[dds]")
        command = [programs / "g1-incident", "record", "--profile", "g1_29dof", "--interface", "lo"]
        with subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as recorder:
            with timed("until it records", times_s):
                recording = any(b"To freeze" in line for line in recorder.stdout or ())
            recorder.terminate()
            recorder.communicate()
        if not recording:
            sys.exit("The recorder did not start.")
        total_s = sum(times_s.values())

        frozen = subprocess.check_output([programs / "pip", "freeze", "--exclude", "g1_flight_recorder"], text=True)
        programs = new_venv(Path(scratch, "floor"))
        with timed("floor: the dependencies", times_s):
            install(programs, *frozen.split())
    ratio = total_s / times_s["floor: the dependencies"]
    print(f"From pip install to recording: {total_s:.0f} s, {ratio:.2f} of the floor. The target is {TARGET_S} s.")


if __name__ == "__main__":
    main()
