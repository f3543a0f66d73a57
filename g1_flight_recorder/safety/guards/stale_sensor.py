"""A sensor falls silent, stops changing, or reaches the controller late."""

from __future__ import annotations

import math
from bisect import bisect_left
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.base import PreWindow, Topic, to_ns
from g1_flight_recorder.profile.safety import StateSettings
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.safety.guards.base import LARGEST, Guard, Range
from g1_flight_recorder.safety.latch import ChangeDetail
from g1_flight_recorder.safety.samples import Samples
from g1_flight_recorder.safety.sensor_silence import Damping, SensorSilence
from g1_flight_recorder.signals.channel_roles import role_of
from g1_flight_recorder.signals.role import Role, Values

SILENT_PERIODS = 3
LOOKS_PER_FROZEN_LIMIT = 10
# A real sensor's smallest step is a thousand times this. Only a simulated robot that has come to rest reads so little.
SIMULATED_REST_RAD_S = 1e-6

SENSOR_ROLES = ("none", "imu", "joints", "base", "contacts", "low_state", "torso_imu", "battery")
# Noise keeps at least one value of each sensor changing, even on a robot that stands still. Its speeds come first.
_SENSORS = {
    "the IMU": ("angular_velocity", "linear_acceleration", "orientation"),
    "the torso IMU": ("torso_angular_velocity", "torso_linear_acceleration"),
    "the encoders": ("joint_velocity", "joint_position", "joint_torque"),
}


class StaleSensor(StateSettings):
    """Sensor streams that stop, freeze or reach the controller late."""

    limit_s: PreWindow = Field(default=0.2, description="The longest silence. Slow channels get three periods.")
    frozen_s: PreWindow | None = Field(default=1.0, description="The longest time with no change. null: any.")
    topics: tuple[Topic, ...] = Field(default=(), description="Left out: every required sensor with a rate_hz.")


class Outage(NamedTuple):
    """All sensors are silent. It makes one stale at `stale_ns`, and `end_ns` is None while it lasts."""

    stale_ns: int
    end_ns: int | None


class Stale(Guard[StaleSensor]):
    """It is ok only when every stream that it watches has been seen.

    Values that never change trip it, unless they were never filled in or are those of a simulation at rest.
    """

    name, bit = "stale_sensor", 0
    settings_type = StaleSensor
    signals = ("sensor_age",)
    revokes_to = "damp"

    def __init__(self, settings: StaleSensor, profile: Profile) -> None:
        super().__init__(settings, profile)
        named = [self.recorded("topics", topic) for topic in settings.topics]
        self._silences: dict[str, SensorSilence] = {}
        self._damping = Damping()
        self._has_changed: set[tuple[str, str]] = set()
        self._next_look_ns: dict[str, int] = {}
        self._unchanged: dict[tuple[str, str], tuple[bytes, int]] = {}
        self._age_limits_s: dict[str, float] = {}
        for channel in profile.channels:
            limit_s = max(settings.limit_s, SILENT_PERIODS / channel.rate_hz if channel.rate_hz else 0)
            self._age_limits_s[channel.topic] = limit_s if channel.topic in named or not named else LARGEST[0]
            if channel.topic in named or (not named and _is_sensor(channel, role_of(channel, channel.type))):
                usual_ns = to_ns(SILENT_PERIODS / channel.rate_hz if channel.rate_hz else 0)
                silence = SensorSilence(channel.topic, settings, self.changes, to_ns(limit_s), usual_ns, self._damping)
                self._silences[channel.topic] = self.latches[channel.topic, "silence"] = silence

    @classmethod
    def limits(cls, settings: StaleSensor, robot: Robot | None) -> dict[str, Range]:
        return {"sensor_age": (-math.inf, settings.limit_s)}

    def outage(self, from_ns: int, until_ns: int) -> Outage | None:
        """The silence of all sensors, if it began at about `from_ns` and took most of the time up to `until_ns`."""
        half_ns = (until_ns - from_ns) // 2
        gaps = [(silence, gap) for silence in self._silences.values() if (gap := silence.gap_at(from_ns + half_ns))]
        overdue = [
            start_ns + silence.limit_ns
            for silence, (start_ns, end_ns) in gaps
            if (end_ns or until_ns) - start_ns > max(silence.usual_ns, half_ns)
        ]
        if not overdue or len(gaps) < len(self._silences) or max(gap[0] for _, gap in gaps) < from_ns - 2 * half_ns:
            return None
        return Outage(min(overdue), min((end_ns for _, (_, end_ns) in gaps if end_ns), default=None))

    def wants(self, channel: Channel, role: Role, signals: frozenset[str]) -> bool:
        if not (self.settings.topics or _is_sensor(channel, role)):  # Its type was not known before.
            self._silences.pop(channel.topic, None)
        commands = role.name in ("command", "low_command")
        return channel.topic in self._silences or commands or super().wants(channel, role, signals)

    def observe(self, samples: Samples) -> None:
        if silence := self._silences.get(samples.source):
            silence.beat(samples.times_ns)
            self._damping.take_state(samples)
        elif self._damping.take_commands(samples):
            for other in self._silences.values():
                if other.switched_off:  # The joints are driven again, so the sensors have to be back.
                    other.switched_off = False
                    other.expect(samples.times_ns[-1])
        if self.settings.frozen_s and (silence or not samples.source):
            self._look_for_change(samples, to_ns(self.settings.frozen_s))
        if ages := samples.get("input_age") or samples.get("sensor_age"):
            self._judge_ages(samples, ages)

    def sees_enough(self) -> bool:
        return super().sees_enough() and all(map(self.is_ok, self._silences.values()))

    def missing(self) -> str:
        unseen = [topic for topic, silence in self._silences.items() if not self.is_ok(silence)]
        return " and ".join(unseen) or "a sensor: give its channel a rate_hz, or name it in this guard's topics"

    def _judge_ages(self, samples: Samples, ages: Values) -> None:
        times_ns, values = samples.times_ns, ages.values.reshape(len(samples.times_ns), -1)
        if (unknown := np.isnan(values)).any():  # Those steps don't say when these inputs came.
            told = ~unknown.all(axis=1)
            times_ns, values = list(compress(times_ns, told)), np.where(unknown, 0.0, values)[told]
        limits_s = np.array([self._age_limits_s.get(topic, self.settings.limit_s) for topic in ages.labels or [""]])
        latch = self.latch(samples.source, "sensor_age", on_commands=True)
        if times_ns:
            latch.bound(times_ns, Values(values, ages.labels), -LARGEST, limits_s, 0.0, "s")

    def _look_for_change(self, samples: Samples, limit_ns: int) -> None:
        source, times_ns, row = samples.source, samples.times_ns, 0
        while (row := bisect_left(times_ns, self._next_look_ns.get(source, times_ns[0]), row)) < len(times_ns):
            now_ns = times_ns[row]
            self._next_look_ns[source] = now_ns + max(limit_ns // LOOKS_PER_FROZEN_LIMIT, 1)
            for sensor, names in _SENSORS.items():
                if parts := [np.ravel(signal.values[row]) for name in names if (signal := samples.get(name))]:
                    still_ns = self._still_ns((source, sensor), parts, now_ns)
                    self._judge_change(source, sensor, now_ns, still_ns / 1e9, limit_ns / 1e9)

    def _still_ns(self, sensor: tuple[str, str], parts: list[NDArray[Any]], now_ns: int) -> int:
        """For how long a sensor that should have noise has had none."""
        reading = np.concatenate(parts)
        before, since_ns = self._unchanged.setdefault(sensor, (reading.tobytes(), now_ns))
        if reading.tobytes() != before:
            self._unchanged[sensor] = (reading.tobytes(), now_ns)
            self._has_changed.add(sensor)
            return 0
        # An IMU that is not there may still be given gravity. A real gyro never reads exactly zero.
        blank = np.isin(reading, (0, 1)).all() or (sensor[1].endswith("IMU") and not parts[0].any())
        never_filled_in = blank and sensor not in self._has_changed
        return 0 if never_filled_in or 0 < np.abs(parts[0]).max(initial=0) < SIMULATED_REST_RAD_S else now_ns - since_ns

    def _judge_change(self, source: str, sensor: str, now_ns: int, still_s: float, limit_s: float) -> None:
        where = f"{sensor} on {source}" if source else sensor
        evidence = ChangeDetail(f"the values of {where} have not changed for {still_s:.3g} s", source, still_s, limit_s)
        latch = self.latch(source, where, holds=True)
        latch.part = where
        latch.judge([now_ns], [still_s > limit_s], lambda _: evidence)


def _is_sensor(channel: Channel, role: Role) -> bool:
    return bool(channel.rate_hz) and not channel.optional and role.name in SENSOR_ROLES
