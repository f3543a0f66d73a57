"""Paths as the page gives them. A page gets mailed, so it must not name its writer's home directory."""

from __future__ import annotations

import re
import shlex
from pathlib import Path


def shell_word(path: str | Path) -> str:
    """A path, quoted for a shell: relative to the working directory if it can be, or else from `~` if it can be."""
    path, here = Path(path).expanduser(), Path.cwd()
    home = next((home for home in _homes() if (here / path).is_relative_to(home)), None)
    if home and not here.is_relative_to(home.resolve()):  # From outside the home, a relative path would name it.
        return _from_home(here / path, home)
    if path.is_relative_to(here):
        path = path.relative_to(here)
    elif home and path.is_absolute():
        return _from_home(path, home)
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def without_home(value: object) -> object:
    """Jinja's `finalize`. Messages, the profile and the run's identity may all hold paths."""
    # The parts of a macro's markup have been through here already.
    if not isinstance(value, str) or hasattr(value, "__html__") or "/" not in value:
        return value
    for home in _homes():
        value = re.sub(rf"(?<![\w./~]){re.escape(str(home))}(?=/)", "~", value)
    return value


def _homes() -> list[Path]:
    """The home directory, with and without its links. A home such as / or /root names nobody."""
    return [home for home in (Path.home(), Path.home().resolve()) if len(home.parts) > 2]


def _from_home(path: Path, home: Path) -> str:
    return "~/" + shlex.quote(str(path.relative_to(home)))
