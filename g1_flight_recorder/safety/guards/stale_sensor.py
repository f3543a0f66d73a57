"""A sensor falls silent, stops changing, or reaches the controller late."""

from __future__ import annotations

from itertools import compress

import numpy as np

from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.safety import StaleSensor
from g1_flight_recorder.safety.guards.base import LARGEST, Guard
from g1_flight_recorder.safety.latch import ChangeDetail, Silence
from g1_flight_recorder.safety.samples import Samples
from g1_flight_recorder.signals.channel_roles import role_of
from g1_flight_recorder.signals.role import Role, Values

SILENT_PERIODS = 3
LOOKS_PER_FROZEN_LIMIT = 10

_SENSOR_ROLES = ("none", "imu", "joints", "base", "contacts", "low_state", "torso_imu", "battery")
# Noise keeps at least one value of each sensor changing, even on a robot that stands still.
_SENSORS = {
    "the IMU": ("angular_velocity", "linear_acceleration", "orientation"),
    "the torso IMU": ("torso_angular_velocity", "torso_linear_acceleration"),
    "the encoders": ("joint_position", "joint_velocity", "joint_torque"),
}


class Stale(Guard[StaleSensor]):
    """It is ok only when every stream that it watches has been seen."""

    signals = ("sensor_age",)
    revokes_to = "damp"

    def __init__(self, name: str, settings: StaleSensor, profile: Profile) -> None:
        super().__init__(name, settings, profile)
        named = [self.recorded("topics", topic) for topic in settings.topics]
        self._silences: dict[str, Silence] = {}
        self._looked_ns: dict[str, int] = {}
        self._unchanged: dict[tuple[str, str], tuple[bytes, int]] = {}
        self._age_limits_s: dict[str, float] = {}
        for channel in profile.channels:
            limit_s = max(settings.limit_s, SILENT_PERIODS / channel.rate_hz if channel.rate_hz else 0)
            self._age_limits_s[channel.topic] = limit_s if channel.topic in named or not named else LARGEST[0]
            if channel.topic in named or (not named and _is_sensor(channel, role_of(channel, channel.type))):
                silence = Silence(channel.topic, settings, self.changes, False, to_ns(limit_s))
                self._silences[channel.topic] = self.latches[channel.topic, "silence"] = silence

    def wants(self, channel: Channel, role: Role, signals: frozenset[str]) -> bool:
        if not (self.settings.topics or _is_sensor(channel, role)):  # Its type was not known before.
            self._silences.pop(channel.topic, None)
        return channel.topic in self._silences or super().wants(channel, role, signals)

    def observe(self, samples: Samples) -> None:
        if silence := self._silences.get(samples.source):
            silence.beat(samples.times_ns)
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
        source, now_ns = samples.source, samples.times_ns[-1]
        if source in self._looked_ns and now_ns - self._looked_ns[source] < limit_ns // LOOKS_PER_FROZEN_LIMIT:
            return
        self._looked_ns[source] = now_ns
        for sensor, names in _SENSORS.items():
            if reading := b"".join(signal.values[-1].tobytes() for name in names if (signal := samples.get(name))):
                before, since_ns = self._unchanged.get((source, sensor), (reading, now_ns))
                since_ns = since_ns if reading == before else now_ns
                self._unchanged[source, sensor] = (reading, since_ns)
                self._judge_change(source, sensor, now_ns, (now_ns - since_ns) / 1e9, limit_ns / 1e9)

    def _judge_change(self, source: str, sensor: str, now_ns: int, still_s: float, limit_s: float) -> None:
        where = f"{sensor} on {source}" if source else sensor
        evidence = ChangeDetail(f"the values of {where} have not changed for {still_s:.3g} s", source, still_s, limit_s)
        self.latch(source, where, holds=True).judge([now_ns], [still_s > limit_s], lambda _: evidence)


def _is_sensor(channel: Channel, role: Role) -> bool:
    return bool(channel.rate_hz) and not channel.optional and role.name in _SENSOR_ROLES
