"""Finds the role of a channel."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache

from g1_flight_recorder.profile import Channel
from g1_flight_recorder.profile.channel import CONTROLLER_EVENTS
from g1_flight_recorder.signals.mapped import mapped_role
from g1_flight_recorder.signals.role import NO_ROLE, Role


@cache
def all_roles() -> tuple[Role, ...]:
    """The `ROLES` of every module in `roles/`. Roles that read different types may share a name."""
    package = importlib.import_module("g1_flight_recorder.signals.roles")
    modules = (importlib.import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__))
    return tuple(role for module in modules for role in module.ROLES)


def role_of(channel: Channel, type_name: str | None) -> Role:
    """The role that the profile gives a channel, or else the first that takes its type."""
    if channel.signals:
        return mapped_role(channel.signals)
    if channel.role:
        named = [role for role in all_roles() if role.name == channel.role] or [NO_ROLE]
        return next((role for role in named if type_name in role.types), named[0])
    if channel.topic == CONTROLLER_EVENTS:  # They have the type of the authority's events, and are not those.
        return NO_ROLE
    return next((role for role in all_roles() if type_name in role.types), NO_ROLE)
