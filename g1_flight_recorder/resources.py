"""Where the package's own files are, in a checkout, a pip install or a colcon install."""

from __future__ import annotations

import importlib.util
import os
import sys
from functools import cache
from pathlib import Path

from g1_common.errors import G1Error

VERSION = "0.1.0"


def share_dir(name: str) -> Path:
    """The shipped directory `name`: "msg" or "config"."""
    package = Path(__file__).resolve().parent
    installed = [prefix / "share" / package.name for prefix in (package, *package.parents)]
    for root in (installed[0], package.parent, *installed[1:]):
        if (root / "package.xml").is_file() and (root / name).is_dir():
            return root / name
    raise G1Error(f"This install of g1_flight_recorder lacks its {name}/ directory. Install it again.")


def user_cache() -> Path:
    """Where results and unpacked files are kept. It may be deleted at any time."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "g1_flight_recorder"
    return Path(os.environ.get("G1_CACHE") or default).expanduser().resolve()


def load_packaged_messages() -> None:
    """Do for a pip install what sourcing does for a workspace. setup.py makes `msg` and `srv` call this on import.

    Raises:
        ImportError: The ROS that the messages were compiled against is not there.
    """
    package = Path(__file__).resolve().parent
    _load_type_support(package)
    # The ROS wheels keep their definitions in the venv, and set no variable.
    wheels = [Path(sys.prefix)] if Path(sys.prefix, "share", "ament_index").is_dir() else []
    _set_ros_prefixes([package, *_ros_prefixes(), *wheels])


@cache
def add_unitree_packages() -> None:
    """Make our build of `unitree_hg` and of `unitree_go` importable, each only if the user has none of that name.

    Raises:
        ImportError: The ROS that they were compiled against is not there.
    """
    package = Path(__file__).resolve().parent
    for name in ("unitree_hg", "unitree_go"):
        builds = (prefix / "lib" / package.name / name for prefix in (package, *_ros_prefixes()))
        if not _is_installed(name) and (build := next(filter(Path.is_dir, builds), None)):
            _load_type_support(build)
            sys.path.append(str(build / "python"))
            _set_ros_prefixes([*_ros_prefixes(), build])


def _is_installed(name: str) -> bool:
    """A folder of sources with this name, as in a workspace's src/, can be imported too. It has no origin."""
    found = importlib.util.find_spec(name)
    return bool(found and found.origin)


def _load_type_support(prefix: Path) -> None:
    """ROS opens type support by its bare file name, which finds a library that is already loaded."""
    import ctypes

    for library in sorted(prefix.glob("lib/*__rosidl_typesupport_*.so")):
        try:
            ctypes.CDLL(str(library))
        except OSError as error:
            raise ImportError(f"the messages were compiled against a ROS 2 that is not here: {error}") from None


def _ros_prefixes() -> list[Path]:
    """Where definitions are looked up."""
    return [Path(prefix) for prefix in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep) if prefix]


def _set_ros_prefixes(prefixes: list[Path]) -> None:
    os.environ["AMENT_PREFIX_PATH"] = os.pathsep.join(map(str, dict.fromkeys(prefixes)))
