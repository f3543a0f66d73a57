"""Where the package's own files are, in a checkout, a pip install or a colcon install."""

from __future__ import annotations

import os
import sys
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
    import ctypes

    package = Path(__file__).resolve().parent
    # ROS opens type support by its bare file name, which finds a library that is already loaded.
    for library in sorted(package.glob("lib/*__rosidl_typesupport_*.so")):
        try:
            ctypes.CDLL(str(library))
        except OSError as error:
            raise ImportError(f"the messages were compiled against a ROS 2 that is not here: {error}") from None
    # Definitions are looked up along this path. The ROS wheels keep theirs in the venv, and set no variable.
    prefixes = [str(package), *filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep))]
    if Path(sys.prefix, "share", "ament_index").is_dir():
        prefixes.append(sys.prefix)
    os.environ["AMENT_PREFIX_PATH"] = os.pathsep.join(dict.fromkeys(prefixes))
