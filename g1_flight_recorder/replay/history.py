"""What a recording tells of its controller: its ticks, what it read and sent, and the velocity it was asked for."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.observation import Memory, ObservationBuilder, Sensors
from g1_flight_recorder.replay.parity.ticks import find_ticks
from g1_flight_recorder.replay.parity.wire import WireParity, check_wire
from g1_flight_recorder.replay.sticks import velocity_of_sticks
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.signals import Signal, Signals
from g1_flight_recorder.signals.shared_topic import with_whole_rows
from g1_flight_recorder.sim.controller import PastTicks, VelocityTrack
from g1_flight_recorder.sim.records import Drive, Vector

Times = NDArray[np.int64]

# A sample older than this says too little about a walking robot.
MAX_AGE_NS = 100_000_000
USUAL_PERIOD_NS = 20_000_000
# A recurrent state has all but forgotten how it began after about a second.
PAST_TICKS = 50
LONGEST_GAIT_TICKS = 250
_SENSORS = ("orientation", "angular_velocity", "joint_position", "joint_velocity")


class ControllerHistory:
    """Times are on the window clock.

    Args:
        deployment: The one that ran, if it is known.
        wire: Its parity with the commands, if the caller has worked that out.
    """

    def __init__(
        self, signals: Signals, robot: Robot, deployment: Deployment | None, wire: WireParity | None = None
    ) -> None:
        self.signals, self.robot, self.deployment = signals, robot, deployment
        self._steps = signals.source("policy_step")
        self._given_wire = wire
        self._finite: dict[str, Signal | None] = {}

    @cached_property
    def wire(self) -> WireParity | None:
        """The controller as rebuilt from its commands. None where its own steps say more, or nothing fits."""
        if not self.deployment or self._observations is not None or "commanded_position" not in self.signals:
            return None
        wire = self._given_wire or check_wire(self.signals, self.deployment)
        return wire if wire.rebuild and wire.matched.any() else None

    @cached_property
    def tick_ns(self) -> Times:
        """When the policy gave each new command. Empty if the recording doesn't show that."""
        if self._steps:
            return np.unique(self._steps.time_ns)
        return self.wire.time_ns if self.wire else find_ticks(self.signals).time_ns

    @cached_property
    def period_ns(self) -> int:
        """The time between ticks."""
        if self.deployment:
            return self.deployment.period_ns
        return round(np.median(np.diff(self.tick_ns))) if len(self.tick_ns) > 1 else USUAL_PERIOD_NS

    @cached_property
    def velocities(self) -> tuple[VelocityTrack, str]:
        """The velocity commands, and a sentence on where they come from."""
        signals = self.signals
        if self._steps and (observed := self._observed_velocity()) is not None:
            times_ns, values, how = self._steps.time_ns, observed, "come from the recorded observations"
        elif self.wire and np.isfinite(self.wire.commands).any():
            times_ns, values, how = (
                self.wire.time_ns,
                self.wire.commands,
                "were inferred from the recorded joint commands",
            )
        elif (sticks := self.measured("remote_sticks")) and sticks.values.any():
            times_ns, values, how = (
                sticks.time_ns,
                velocity_of_sticks(sticks.values, self.deployment),
                "come from the remote's sticks",
            )
        else:
            times_ns, values, how = np.zeros(0, np.int64), np.zeros((0, 3)), "were not recorded, and are zero"
        known = np.isfinite(values).all(axis=1)
        times_ns, values = (
            (times_ns[known], values[known]) if known.any() else (np.array([signals.t0_ns]), np.zeros((1, 3)))
        )
        changes = np.append(True, np.diff(values, axis=0).any(axis=1))
        track = VelocityTrack(times_ns[changes].astype(np.float64), np.array(values[changes], np.float64))
        return track, f"The velocity commands {how}."

    def measured(self, name: str) -> Signal | None:
        """A signal's finite rows. Those of joints have a column for each of the robot's joints that was recorded."""
        if name not in self._finite:
            self._finite[name] = None
            if name in self.signals:
                signal, _ = with_whole_rows(self.signals.timed(name), self.signals)
                columns = [at for at, label in enumerate(signal.labels) if label in self.robot.joint]
                values = signal.values[:, columns] if columns else signal.values
                labels = tuple(signal.labels[at] for at in columns) or signal.labels
                rows = np.isfinite(values).all(axis=1) & (values.any(axis=1) | (name != "orientation"))
                if rows.any():
                    times = signal.time_ns[rows], signal.time_s[rows]
                    self._finite[name] = Signal(name, *times, values[rows], labels, signal.unit, signal.topic)
        return self._finite[name]

    def is_recent(self, name: str, time_ns: int) -> bool:
        """Whether a signal was measured shortly before a time."""
        signal = self.measured(name)
        row = int(signal.rows_at(time_ns)) if signal else -1
        return bool(signal and row >= 0 and time_ns - signal.time_ns[row] <= MAX_AGE_NS)

    def sensors(self, times_ns: Times, pose: Vector) -> Sensors:
        """The latest readings at each time, or the first. A joint that wasn't recorded rests in `pose`."""

        def sampled(name: str) -> Vector:
            if not (signal := self.measured(name)):
                return np.zeros((len(times_ns), len(pose) if name.startswith("joint") else 3))
            values = np.array(signal.values[signal.rows_at(times_ns).clip(0)], np.float64)
            otherwise = pose if name == "joint_position" else 0.0
            return self.robot.in_joint_order(values, signal.labels, otherwise) if name.startswith("joint") else values

        return Sensors(*map(sampled, _SENSORS))

    def drives(self, after_ns: int, until_ns: int, otherwise: Drive) -> list[tuple[int, Drive]]:
        """The finite commands in (after_ns, until_ns], with their times. What they leave out is from `otherwise`."""
        times_ns, values = self._commands(otherwise)
        rows = np.flatnonzero((times_ns > after_ns) & (times_ns <= until_ns))
        return [(int(times_ns[row]), Drive(*values[row])) for row in rows]

    def past(self, time_ns: int, rest: Drive) -> PastTicks:
        """The ticks before a time. There are none where the policy takes over."""
        ticks_ns = self.tick_ns[self.tick_ns < time_ns]
        if not len(self.tick_ns):
            ticks_ns = time_ns - self.period_ns * np.arange(PAST_TICKS, 0, -1)
        count, ticks_ns = len(ticks_ns), ticks_ns[-PAST_TICKS:]
        sensors, (sent_ns, sent) = self.sensors(ticks_ns, rest.position), self._commands(rest)
        # A tick's command is the last one before the next tick.
        rows = np.searchsorted(sent_ns, np.append(ticks_ns[1:], time_ns)[: len(ticks_ns)]) - 1
        targets = sent[rows.clip(0), 0] if len(sent) else sensors.joint_position
        past = PastTicks(*sensors[:4], targets, count, self.velocities[0].at(time_ns))
        return past._replace(tick=self._tick_number(time_ns, past))

    def memory_at(self, time_ns: int) -> Memory | None:
        """The controller's memory as parity has rebuilt it, if that suits the deployment as it is described."""
        return self.wire.memory_at(time_ns) if self.wire and not self.wire.mistake else None

    def _tick_number(self, time_ns: int, past: PastTicks) -> float:
        if self.wire:
            return self.wire.memory_at(time_ns).tick
        if not self._steps:
            return past.tick
        row = int(abs(self._steps.time_ns - time_ns).argmin())
        step, deployment = self._steps.messages[row], self.deployment
        if self._observations is None or not deployment or deployment.motion or "clock" not in deployment.reads:
            return float(step.episode_step or step.tick)
        # A controller may count its gait in any way, so take the tick whose phase is the observed one.
        builder = ObservationBuilder(deployment)
        timed = np.isin(builder.columns, self._columns_of("clock")) & (builder.lags == 0)
        now = Sensors(np.eye(4)[0], np.zeros(3), deployment.rest_pose, 0 * deployment.rest_pose, np.zeros(3))
        seen = (
            builder.observe(now, past.velocity, builder.start()._replace(tick=k)) for k in range(LONGEST_GAIT_TICKS)
        )
        return float(np.round([abs(each - self._observations[row])[timed].max() for each in seen], 4).argmin())

    @cached_property
    def _observations(self) -> Vector | None:
        """The recorded observations, if they are the deployment's."""
        steps: list[Any] = self._steps.messages if self._steps and self.deployment else []
        sizes = {len(step.observation) for step in steps}
        fits = self.deployment and sizes == {self.deployment.observation_size}
        return np.array([step.observation for step in steps], np.float64) if fits else None

    def _columns_of(self, read: str) -> list[int]:
        """The columns of a frame that belong to the terms that read something."""
        terms = self.deployment.terms if self.deployment else ()
        owners = np.repeat([read in term.reads for term in terms], [len(term.scale) for term in terms])
        return list(np.flatnonzero(owners))

    def _observed_velocity(self) -> Vector | None:
        if self._observations is None or not self.deployment:
            return None
        builder, values = ObservationBuilder(self.deployment), np.zeros((len(self._observations), 3))
        for term, columns in zip(self.deployment.terms, builder.term_columns, strict=True):
            if term.name == "velocity_commands":
                newest = (builder.lags == 0) & (builder.columns >= columns.start) & (builder.columns < columns.stop)
                values[:, term.columns or slice(None)] = self._observations[:, newest] / np.where(
                    term.scale, term.scale, 1
                )
        return values

    def _commands(self, otherwise: Drive) -> tuple[Times, Vector]:
        """Every finite command in order of time, as (commands, 5, joints)."""
        signals, joints = self.signals, self.robot.joint
        ways = [[f"{prefix}_{name}" for name in Drive._fields] for prefix in ("commanded", "acked")]
        for names in (*ways, ["applied_action"]):
            if names[0] in signals and joints.keys() & set((first := signals.timed(names[0])).labels):
                values = np.tile(np.array(otherwise), (len(first.time_ns), 1, 1))
                for field, signal in enumerate(map(signals.get, names)):
                    if signal and signal.topic == first.topic:
                        values[:, field] = self.robot.in_joint_order(signal.values, signal.labels, otherwise[field])
                rows = np.flatnonzero(np.isfinite(values).all(axis=(1, 2)))
                rows = rows[np.argsort(first.time_ns[rows], kind="stable")]
                return first.time_ns[rows], values[rows]
        return np.zeros(0, np.int64), np.zeros((0, *np.shape(otherwise)))
