"""The error base of both packages."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from types import ModuleType


class G1Error(Exception):
    """Bad input or a refused action. The message names the cause and what would be accepted."""


class MissingExtraError(G1Error):
    """An optional dependency is not installed."""

    def __init__(self, module: str, extra: str) -> None:
        super().__init__(module, extra)

    def __str__(self) -> str:
        module, extra = self.args
        return f"This needs {module}, which is not installed. In the project's folder, run: pip install '.[{extra}]'"


def require(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(module, extra) from error


def name_some(names: Sequence[str], most: int = 6) -> str:
    """For a message: the first few names, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
