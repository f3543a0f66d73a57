"""Where the json, yaml and csv modules are too lenient: repeated keys, numbers that JSON lacks, and formulas."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

# A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "＝", "＋", "－", "＠")


def text_cell(text: str | None) -> str:
    """Someone's text as a CSV cell that no spreadsheet runs."""
    text = (text or "").replace("\0", "\ufffd")  # Python 3.10's csv refuses a NUL.
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text


def each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` that raises ValueError where a repeated key would silently replace the first."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"it has the key {key[:40]!r} {count} times")
    return dict(pairs)


def with_nulls(value: object) -> object:
    """Nested dicts and lists, with None in place of each number that is not finite."""
    if isinstance(value, dict):
        return {key: with_nulls(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [with_nulls(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
