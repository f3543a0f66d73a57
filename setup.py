"""The pip route. colcon ignores this file and uses CMakeLists.txt.

Where this Python can use a ROS 2, sourced or from wheels, the messages are compiled into the package, so its nodes run.
G1_BUILD_MESSAGES=0 leaves them out, and G1_BUILD_MESSAGES=1 makes a missing ROS an error.
A wheel with messages fits only that distribution, Python version and platform, and only its Python can import them.
"""

import sys

# pip runs this file before it reads requires-python, and an old Python would fail at the imports below.
if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit(
        f"g1_flight_recorder needs Python 3.10 or later, and this is Python {sys.version.split()[0]}. "
        "docs/onboard.md shows how to install it with a Python of its own, as on a robot's computer."
    )

import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
NAME = "g1_flight_recorder"
LOADER = f"from {NAME}.resources import load_packaged_messages as _load\n\n_load()\n\n"


def user_environment():
    """pip hides the user's packages from a build by replacing PYTHONPATH. This gives them back, a sourced ROS too."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONNOUSERSITE"}
    python = f"python3.{sys.version_info.minor}"
    prefixes = filter(None, environment.get("AMENT_PREFIX_PATH", "").split(os.pathsep))
    folders = (f"lib/{python}/site-packages", f"local/lib/{python}/dist-packages")  # The second is Humble's.
    environment["PYTHONPATH"] = os.pathsep.join(str(Path(prefix, folder)) for prefix in prefixes for folder in folders)
    return environment


@cache
def with_messages():
    choice = os.environ.get("G1_BUILD_MESSAGES", "")
    if choice not in ("", "0", "1"):
        sys.exit(f"G1_BUILD_MESSAGES is {choice!r}. It takes 0 or 1.")
    if choice == "0":
        return False
    probe = [sys.executable, "-c", "import rclpy.node, rosidl_generator_py, diagnostic_msgs"]
    found = subprocess.run(probe, env=user_environment(), capture_output=True, text=True, check=False)
    if found.returncode:
        problem = f"{sys.executable} finds no ROS 2 with its message generators ({found.stderr.splitlines()[-1]})."
        if choice:
            sys.exit(f"{problem} Install or source ROS 2 first: see docs/install.md.")
        print(f"{problem} The nodes will not run from this install.", file=sys.stderr)
    return not found.returncode


def add_messages(package):
    """Make `package` a small ROS prefix: libraries in lib/, and the generated Python beside our own."""
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch, "messages")
        command = ["bash", ROOT / "scripts/build-messages", sys.executable, built]
        if subprocess.call([*command, "-DCMAKE_INSTALL_RPATH=$ORIGIN;$ORIGIN/lib"], env=user_environment()):
            sys.exit("The ROS messages were not built. To install without the nodes, set G1_BUILD_MESSAGES=0.")
        (built / "python" / NAME / "__init__.py").unlink()
        leave_out = shutil.ignore_patterns("*.c", "__pycache__")
        shutil.copytree(built / "python" / NAME, package, ignore=leave_out, dirs_exist_ok=True)
        shutil.copytree(built / "lib", package / "lib")
    for kind in ("msg", "srv"):
        generated = package / kind / "__init__.py"
        generated.write_text(LOADER + generated.read_text(encoding="utf-8"), encoding="utf-8")


class BuildWithShare(build_py):
    """Puts the definitions, the profiles and the compiled messages inside the package, for resources.py to find."""

    def run(self):
        if self.editable_mode:
            return
        package = Path(self.build_lib, NAME)
        for stale in (NAME, "g1_common", "g1_state_tools"):  # An earlier build may have had another ROS.
            shutil.rmtree(Path(self.build_lib, stale), ignore_errors=True)
        super().run()
        share = package / "share" / NAME
        for name in ("msg", "srv", "config"):
            shutil.copytree(ROOT / name, share / name)
        shutil.copy(ROOT / "package.xml", share)
        if with_messages():
            add_messages(package)


class MaybeCompiled(Distribution):
    """A wheel with compiled messages is tagged for one Python and one platform."""

    def has_ext_modules(self):
        return with_messages()


setup(cmdclass={"build_py": BuildWithShare}, distclass=MaybeCompiled)
