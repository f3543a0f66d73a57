"""A role says which named signals a channel's messages give."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.cdr.schema import Columns, Schema
from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.channel import CONTROLLER_EVENTS


class Values(NamedTuple):
    """A signal's samples, one row a message. `labels` name the columns, where it has several."""

    values: NDArray[Any]
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Context:
    """What a role may need beside the messages. `identity` is the decoded RunIdentity, if there is one."""

    profile: Profile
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


@cache
def all_roles() -> dict[str, Role]:
    """The `ROLES` of every module in `roles/`, by name."""
    package = importlib.import_module("g1_flight_recorder.signals.roles")
    modules = (importlib.import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__))
    return {role.name: role for module in modules for role in module.ROLES}


def role_of(channel: Channel, type_name: str | None) -> Role:
    """The role that the profile gives a channel, or else the first that takes its type."""
    if channel.role:
        return all_roles().get(channel.role, NO_ROLE)
    if channel.topic == CONTROLLER_EVENTS:  # They have the type of the authority's events, and are not those.
        return NO_ROLE
    return next((role for role in all_roles().values() if type_name in role.types), NO_ROLE)


def numbers(unit: str, path: str, labels: tuple[str, ...] = ()) -> Quantity:
    """The signal that is simply the field at `path`."""
    return Quantity(unit, lambda columns, _: Values(columns[path], labels))
