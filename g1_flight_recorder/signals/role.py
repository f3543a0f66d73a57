"""A role says which named signals a channel's messages give."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.cdr.schema import Columns, Schema
from g1_flight_recorder.robots import Robot


class Values(NamedTuple):
    """A signal's samples, one row a message. `labels` name the columns, where it has several."""

    values: NDArray[Any]
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Context:
    """What a role may need beside the messages. `identity` is the decoded RunIdentity, if there is one."""

    robot: Robot | None
    identity: Any = None


@dataclass(frozen=True)
class Quantity:
    """One named signal. `read` gives None where these messages don't carry it."""

    unit: str
    read: Callable[[Columns, Context], Values | None]
    inferred: bool = False


@dataclass(frozen=True)
class SourceClock:
    """The clock of a source that has no header, such as the G1's `tick`."""

    clock_id: str
    read_ns: Callable[[Columns], NDArray[np.int64]]
    may_repeat: bool = False


@dataclass(frozen=True)
class Role:
    """What a kind of channel means.

    Attributes:
        types: A channel of one of these types has this role unless the profile says otherwise.
        clock: Where capture times come from, if not from the header.
        refusal: Why a type must not be read in this role, or None if it may be.
    """

    name: str
    types: tuple[str, ...]
    quantities: Mapping[str, Quantity] = field(default_factory=dict)
    clock: SourceClock | None = None
    refusal: Callable[[Schema], str | None] = lambda _: None


NO_ROLE = Role("none", ())


def numbers(unit: str, path: str, labels: tuple[str, ...] = ()) -> Quantity:
    """The signal that is simply the field at `path`."""
    return Quantity(unit, lambda columns, _: Values(columns[path], labels))
