"""Incident ids, such as 20261225T201608.123Z-7f3a."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone

ID_PATTERN = re.compile(r"\d{8}T\d{6}\.\d{3}Z-[0-9a-f]{4}", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MILLISECOND = timedelta(milliseconds=1)


def utc(wall_ns: int) -> datetime:
    """A wall time as a date."""
    return _EPOCH + timedelta(microseconds=wall_ns // 1000)


class IdSource:
    """Gives ids that sort in the order they were given, after `existing`, whatever the wall clock does."""

    def __init__(self, existing: Iterable[str] = ()) -> None:
        self._last = _EPOCH
        for name in sorted(filter(ID_PATTERN.fullmatch, existing), reverse=True):
            try:
                self._last = datetime.strptime(name[:20], "%Y%m%dT%H%M%S.%f%z")
            except ValueError:
                continue
            break

    def next(self, wall_ns: int) -> str:
        """A new id. Its time is the wall time, unless that is not after the last id's."""
        self._last = max(utc(wall_ns - wall_ns % 1_000_000), self._last + _MILLISECOND)
        return f"{self._last:%Y%m%dT%H%M%S}.{self._last.microsecond // 1000:03d}Z-{secrets.token_hex(2)}"
