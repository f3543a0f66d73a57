"""Named signals over the recorded channels, so that no reader has to know a topic."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from g1_common.errors import G1Error
from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.cdr.schema import Columns, Schema
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.robots import Robot, find_robot
from g1_flight_recorder.robots.shipped import robot_with_joints
from g1_flight_recorder.signals.role import Context, Role
from g1_flight_recorder.signals.timing import Arrivals, BestTimes, Silence, best_times, silences


class NoSuchSignalError(G1Error, KeyError):
    """No recorded channel gives this signal."""

    __str__ = G1Error.__str__


@dataclass(frozen=True)
class Signal:
    """One signal over time.

    Attributes:
        time_ns: Each sample's time on the window clock.
        time_s: The same in seconds from the trigger.
        values: One row a sample.
        labels: The name of each column, such as a joint's, where they are known.
        inferred: Worked out from other values rather than measured.
    """

    name: str
    time_ns: NDArray[np.int64]
    time_s: NDArray[np.float64]
    values: NDArray[Any]
    labels: tuple[str, ...]
    unit: str
    topic: str
    inferred: bool = False

    def rows_at(self, times_ns: ArrayLike) -> NDArray[np.intp]:
        """The row of the latest sample at or before each time, or -1 before the first sample."""
        order = np.argsort(self.time_ns, kind="stable")  # Stamps need not follow the order of arrival.
        return np.asarray(np.append(-1, order)[np.searchsorted(self.time_ns[order], times_ns, "right")])

    def at(self, times_ns: ArrayLike) -> NDArray[np.float64]:
        """The latest sample at or before each time, or NaN before the first sample."""
        unknown = np.full((1, *self.values.shape[1:]), np.nan)
        return np.asarray(np.concatenate([self.values, unknown])[self.rows_at(times_ns)])


@dataclass(frozen=True)
class Source:
    """One channel's messages in the order of arrival, with their times on the window clock."""

    topic: str
    role: Role
    schema: Schema
    payloads: Sequence[bytes]
    window_ns: NDArray[np.int64]
    arrivals: Arrivals | None = None

    @cached_property
    def columns(self) -> Columns:
        """The fields of the messages that can be decoded."""
        return self.schema.columns(self.payloads)

    @cached_property
    def refusal(self) -> str | None:
        """Why the channel gives no signals and no capture times: its type isn't the one that its role knows."""
        return self.role.refusal(self.schema)

    @cached_property
    def time_ns(self) -> NDArray[np.int64]:
        """The window time of each row of `columns`."""
        return self.window_ns[self.columns.decodable]

    @cached_property
    def messages(self) -> list[Any]:
        """Each row of `columns` as a whole message."""
        return [self.schema.decode(payload) for payload in self.columns.payloads]

    @cached_property
    def capture_ns(self) -> NDArray[np.int64] | None:
        """The source's own time for each row of `columns`, or None if it gives none."""
        if not self.columns or self.refusal:
            return None
        if self.role.clock:
            return self.role.clock.read_ns(self.columns)
        stamps_ns = self.columns.stamps_ns() if self.schema.has_header else None
        return stamps_ns if stamps_ns is not None and stamps_ns.any() else None

    @cached_property
    def best(self) -> BestTimes:
        """The best time for each row of `columns`: when it was sent, on the window clock."""
        return best_times(self.time_ns, self._arrivals, self.capture_ns if self.role.clock else None)

    @cached_property
    def silences(self) -> list[Silence]:
        """The spans in which messages are missing, by their best times."""
        return silences(self.best, self._arrivals.lost)

    @cached_property
    def _arrivals(self) -> Arrivals:
        unknown = np.zeros_like(self.window_ns)
        return (self.arrivals or Arrivals(unknown, unknown)).of(self.columns.decodable)


class Signals(Mapping[str, Signal]):
    """Every signal that the sources give, by name. Where several give one, the first in the profile does."""

    def __init__(self, profile: Profile, sources: Sequence[Source], t0_ns: int) -> None:
        self.profile = profile
        self.sources = sources
        self.t0_ns = t0_ns
        self._profiles_robot = profile.robot.resolve()
        self._read: dict[str, Signal | None] = {}

    def timed(self, name: str) -> Signal:
        """A signal with the best time for each sample in place of its receive time. The rows stay as they are.

        Use these times to pair states with commands. They come from the senders' clocks, so they hold when
        messages were received in steps or in bursts.
        """
        time_ns = self.source_of(name).best.time_ns
        return replace(self[name], time_ns=time_ns, time_s=(time_ns - self.t0_ns) / 1e9)

    def unrecorded(self, name: str) -> list[Silence]:
        """The spans, by the times of `timed`, in which a signal's samples are missing."""
        return self.source_of(name).silences

    def source_of(self, name: str) -> Source:
        """The channel that gives a signal."""
        return next(source for source in self.sources if source.topic == self[name].topic)

    def source(self, role: str) -> Source | None:
        """The first channel of a role that has messages."""
        return next((source for source in self.sources if source.role.name == role and source.columns), None)

    def messages(self, role: str) -> list[Any]:
        """The decoded messages of that channel, or none."""
        source = self.source(role)
        return source.messages if source else []

    @cached_property
    def identity(self) -> Any:
        """The RunIdentity of the run that was in control at the trigger, or None."""
        identities, steps = self.source("identity"), self.source("policy_step")
        if not identities:
            return None
        if steps:
            last = max(int((steps.time_ns <= self.t0_ns).sum()) - 1, 0)
            run_id = steps.columns.text("run_id")[last]
            return next((message for message in identities.messages[::-1] if message.run_id == run_id), None)
        return identities.messages[max(int((identities.time_ns <= self.t0_ns).sum()) - 1, 0)]

    @cached_property
    def robot(self) -> Robot | None:
        """The robot that was recorded, with the limits of the hardware revision that it named. None if it is unknown.

        The profile says which it is, or else the run identity. With no name at all, a shipped robot's joints do.
        """
        name = (self.identity and self.identity.robot) or self.profile.robot.name
        robot = self._profiles_robot or find_robot(name)
        if not (robot or name) and (joints := self.get("joint_position")):
            robot = robot_with_joints(joints.labels)
        modes = self.get("mode_machine")
        for revision in (self.identity and self.identity.hardware_revision, int(modes.values[-1]) if modes else None):
            robot = robot and robot.at_revision(revision)
        return robot

    def __getitem__(self, name: str) -> Signal:
        if signal := self._find(name):
            return signal
        refused = "".join(
            f". {source.topic} is not read: {source.refusal}" for source in self.sources if source.refusal
        )
        raise NoSuchSignalError(f"There is no signal {name}. There are: {', '.join(self) or 'none'}{refused}")

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) is not None

    def get(self, name: str, default: Any = None) -> Signal | Any:
        return self._find(name) or default

    def __iter__(self) -> Iterator[str]:
        names = dict.fromkeys(name for source in self.sources for name in source.role.quantities)
        return (name for name in names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _find(self, name: str) -> Signal | None:
        if name not in self._read:
            self._read[name] = next(filter(None, (self._from(source, name) for source in self.sources)), None)
        return self._read[name]

    def _from(self, source: Source, name: str) -> Signal | None:
        quantity = source.role.quantities.get(name)
        if not quantity or not source.columns or source.refusal:
            return None
        try:
            read = quantity.read(source.columns, Context(self._profiles_robot, self.identity))
        except DecodeError:  # The channel's type lacks a field that its role reads.
            return None
        if read is None:
            return None
        time_s = (source.time_ns - self.t0_ns) / 1e9
        return Signal(name, source.time_ns, time_s, *read, quantity.unit, source.topic, quantity.inferred)
