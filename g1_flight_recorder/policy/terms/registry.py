"""What a term is given, and how one is added."""

from __future__ import annotations

import difflib
import runpy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from g1_flight_recorder.policy.base import PolicyError, Vector
from g1_flight_recorder.policy.sensors import TORSO_LINK, Sensors, link_angular_velocity, link_orientation

if TYPE_CHECKING:
    from g1_flight_recorder.policy.deployment import Deployment

READS = ("imu", "joints", "command", "action", "clock", "heading", "linear_velocity", "position")

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class TermInputs:
    """What the controller knows, with a row for each tick. Joints are in the policy's order.

    Attributes:
        sensors: The readings as they came, with the joints in the robot's order.
        command: The forward and leftward speed in m/s, and the yaw rate in rad/s.
        last_action: The policy's output at the tick before.
        tick: The number of ticks since the policy started.
        heading_rad: The turn about the vertical that lines a reference motion up with the robot.
    """

    deployment: Deployment
    sensors: Sensors
    command: Vector
    last_action: Vector
    tick: Vector
    heading_rad: Vector

    @cached_property
    def orientation(self) -> Vector:
        """The quaternion w, x, y, z of the IMU that the deployment reads."""
        deployment, sensors = self.deployment, self.sensors
        found, link = sensors.orientation, self._link(deployment.orientation_imu)
        if link == TORSO_LINK and sensors.torso_orientation is not None:
            found = sensors.torso_orientation
        elif link:
            found = link_orientation(deployment.robot, link, found, sensors.joint_position)
        return found[:, [deployment.quaternion_order.index(part) for part in "wxyz"]]

    @cached_property
    def angular_velocity(self) -> Vector:
        """The gyro of the IMU that the deployment reads, in rad/s."""
        sensors, link = self.sensors, self._link(self.deployment.gyro_imu)
        if link == TORSO_LINK and sensors.torso_angular_velocity is not None:
            return sensors.torso_angular_velocity
        return link_angular_velocity(self.deployment.robot, link, sensors) if link else sensors.angular_velocity

    @property
    def joint_position(self) -> Vector:
        """In rad."""
        return self.sensors.joint_position[:, self.deployment.joint_columns]

    @property
    def joint_velocity(self) -> Vector:
        """In rad/s."""
        return self.sensors.joint_velocity[:, self.deployment.joint_columns]

    def _link(self, imu: str) -> str | None:
        return {"base": None, "torso": TORSO_LINK, "pelvis": "pelvis"}[imu]


class TermKind(NamedTuple):
    """A function that gives a term's values, and which of `READS` they depend on."""

    function: Callable[..., Vector]
    reads: frozenset[str]


_KINDS: dict[str, TermKind] = {}


def observation_term(*reads: str) -> Callable[[Function], Function]:
    """Make a function a term, under its own name.

    It takes `TermInputs`, and the term's `params` as keywords. It returns a row of values for each row of the inputs.

    Args:
        reads: What the values depend on, from `READS`. Parity fits the command, clock and heading only if a term
            reads them.
    """
    if unknown := [each for each in reads if each not in READS]:
        raise PolicyError(f"@observation_term(...) takes any of {', '.join(READS)}, and was given {unknown[0]!r}.")

    def register(function: Function) -> Function:
        _KINDS[function.__name__] = TermKind(function, frozenset(reads))
        return function

    return register


def is_term(name: str) -> bool:
    """Whether a term of that name is shipped or has been added."""
    return name in _KINDS


def term_kind(name: str) -> TermKind:
    """The term of that name. Raises PolicyError if there is none."""
    if name not in _KINDS:
        close = difflib.get_close_matches(name, _KINDS, n=1)
        raise PolicyError(
            f"The observation term {name[:80]} is unknown.{f' Did you mean {close[0]}?' if close else ''} "
            f"The known terms are {', '.join(sorted(_KINDS))}. To add one, write it in a Python file and give that "
            "with --terms."
        )
    return _KINDS[name]


def load_term_files(paths: Iterable[Path]) -> None:
    """Run the user's own files of terms. No description can name one: only a flag or a caller can."""
    for path in paths:
        _run(path)


@cache
def _run(path: Path) -> None:
    try:
        runpy.run_path(str(path))
    except Exception as error:  # The user's code may raise anything.
        raise PolicyError(f"The file of terms {path} failed: {type(error).__name__}: {error}") from None
