"""`--namespace` and `--remap`: gives a bag's topics the names that a profile has for them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from pydantic import TypeAdapter, ValidationError

from g1_common.errors import name_some
from g1_flight_recorder.convert.bags.bag import Bag
from g1_flight_recorder.convert.bags.storage import BagError
from g1_flight_recorder.profile.base import Topic

# Goes in front of the topics outside the namespace, and of one whose name is taken by a remapping.
OUTSIDE = "/outside"
MAX_LISTED = 20


def rename_topics(bag: Bag, namespace: str, remap: Mapping[str, str]) -> list[str]:
    """Rename the bag's topics, and say how. A remapping may be given in either direction. Raises BagError."""
    present = dict.fromkeys(topic.name for topic in bag.topics)
    names, notes = {name: name for name in present}, []
    if namespace.strip("/ "):
        prefix = _topic("--namespace", namespace) + "/"
        if not any(name.startswith(prefix) for name in present):
            raise BagError(f"{bag.path} has no topic in the namespace {prefix[:-1]}. It has: {some_of(present)}.")
        names = {name: name[len(prefix) - 1 :] if name.startswith(prefix) else OUTSIDE + name for name in present}
        notes.append(f"The prefix {prefix[:-1]} is taken off its topics. Other topics get the prefix {OUTSIDE}.")
    targets = set()
    for pair in remap.items():
        old, new = (_topic("--remap", name) for name in pair)
        old, new = (old, new) if old in present else (new, old)
        if old not in present:
            raise BagError(f"--remap: {bag.path} has neither {new} nor {old}. It has: {some_of(present)}.")
        if new in targets:
            raise BagError(f"--remap gives two topics the name {new}.")
        names = {name: OUTSIDE + name if given == new else given for name, given in names.items()} | {old: new}
        targets.add(new)
        notes.append(f"The bag's {old} is read as {new}.")
    bag.table.rename(names)
    return notes


def option_for(found: str, wanted: str) -> str:
    """The option that makes the bag's topic `found` the profile's topic `wanted`."""
    return f"--namespace {namespace}" if (namespace := namespace_of(found, wanted)) else f"--remap {found}:={wanted}"


def namespace_of(found: str, wanted: str) -> str:
    """The namespace in which `found` is `wanted`, or nothing. Unitree's /lf holds slower copies, and no commands."""
    return found.removesuffix(wanted) if found.endswith(wanted) and not found.endswith("/lf" + wanted) else ""


def some_of(names: Iterable[str]) -> str:
    """Names for a message."""
    return name_some(list(dict.fromkeys(names)), MAX_LISTED)


def _topic(option: str, name: str) -> str:
    try:
        return str(TypeAdapter(Topic).validate_python(name.strip().rstrip("/")))
    except ValidationError:
        raise BagError(f"{option}: {name!r} is not a ROS name such as /robot1 or /lowstate.") from None
