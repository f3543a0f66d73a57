"""The robots that come with the package. They are JSON, so that a controller's tap can read them with NumPy alone."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Collection
from functools import cache
from typing import Any

from g1_common.errors import G1Error
from g1_flight_recorder.resources import share_dir
from g1_flight_recorder.robots.robot import Robot


class RobotError(G1Error, ValueError):
    """A robot's name or description is wrong."""


@cache
def shipped_names() -> tuple[str, ...]:
    """The names of the shipped robots."""
    return tuple(sorted(path.stem for path in (share_dir("config") / "robots").glob("*.json")))


@cache
def shipped_robot(name: str) -> Robot:
    """A shipped robot, at an unknown hardware revision. Raises RobotError if none has that name."""
    if name not in shipped_names():
        raise RobotError(f"{name} is not a robot that this program knows. It knows: {', '.join(shipped_names())}")
    return Robot.from_description(name, shipped_description(name))


def find_robot(name: str | None) -> Robot | None:
    """The shipped robot of that name, or None for any other name."""
    return shipped_robot(name) if name and name in shipped_names() else None


def robot_with_joints(joint_names: Collection[str]) -> Robot | None:
    """The shipped robot that has just these joints, in any order."""
    robots = map(shipped_robot, shipped_names())
    return next((robot for robot in robots if set(robot.joint_names) == set(joint_names)), None)


def refuse_misspelt(name: str) -> None:
    """Raises RobotError for a name that is not a shipped robot's but looks meant to be, such as `Go2` or `g1`."""
    if name in shipped_names():
        return
    plain = {re.sub(r"[\W_]|unitree|dof", "", each.lower()): each for each in shipped_names()}
    typed = re.sub(r"[\W_]|unitree|dof", "", name.lower())
    meant = [each for key, each in plain.items() if typed in (key, each.partition("_")[0])]
    if meant := meant or difflib.get_close_matches(name.lower(), shipped_names(), n=1, cutoff=0.87):
        raise RobotError(f"{name} is not a robot that this program knows. Did you mean {' or '.join(meant)}?")


def shipped_description(name: str) -> dict[str, Any]:
    """A shipped robot as plain data. A variant `is_like` another robot, `without` some of its joints."""
    own = json.loads((share_dir("config") / "robots" / f"{name}.json").read_bytes())
    description: dict[str, Any] = (shipped_description(own["is_like"]) if "is_like" in own else {}) | own
    numbered = ({"slot": slot} | joint for slot, joint in enumerate(description["joints"]))
    return description | {"joints": [joint for joint in numbered if joint["name"] not in own.get("without", ())]}
