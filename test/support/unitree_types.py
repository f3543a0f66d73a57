"""Builds the types in test/unitree_types/ once for an environment. Run it to build them ahead of the tests."""

import fcntl
import hashlib
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from g1_flight_recorder.cdr.definitions import join_msg_texts
from g1_flight_recorder.cdr.schema import schema_for

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "test" / "unitree_types"
PACKAGES = ("unitree_hg", "unitree_go")
VENV = Path(os.environ.get("VIRTUAL_ENV", sys.prefix))


def definition(type_name):
    """A type's schema text. This needs no build."""
    return join_msg_texts(type_name, lambda name: (SOURCES / f"{name}.msg").read_text())


def schema(type_name):
    return schema_for(type_name, definition(type_name))


@cache
def prefixes():
    """Where each package is built. Building them takes about a minute."""
    files = sorted(path for path in SOURCES.rglob("*") if path.is_file())
    key = hashlib.sha256(b"".join(path.read_bytes() for path in [*files, *sorted(ROOT.glob("requirements/ros-*"))]))
    built, partial = VENV / f"unitree-types-{key.hexdigest()[:12]}", VENV / ".unitree-types.partial"
    with (VENV / ".unitree-types.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            partial.mkdir(exist_ok=True)
            for package in PACKAGES:
                build = [ROOT / "scripts/build-messages", "--from", SOURCES.relative_to(ROOT) / package]
                subprocess.run(["nice", *build, sys.executable, partial / package], check=True)
            partial.rename(built)
    return [built / package for package in PACKAGES]


def with_types(environment):
    """A copy of `environment` in which a ROS process finds the types."""
    environment = dict(environment)
    for name, folder in {"AMENT_PREFIX_PATH": "", "LD_LIBRARY_PATH": "lib", "PYTHONPATH": "python"}.items():
        paths = [str(prefix / folder) for prefix in prefixes()]
        environment[name] = os.pathsep.join(filter(None, [*paths, environment.get(name)]))
    return environment


if __name__ == "__main__":
    print(*prefixes(), sep="\n")
