"""Turns an environment's window into the messages that a robot would have published."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.bundle.evidence import Evidence, plain_rows
from g1_flight_recorder.bundle.incident import ChannelFacts, Qos
from g1_flight_recorder.cdr.encode import by_letter, definition_text, encode, header, type_name
from g1_flight_recorder.embedded.env_window import EPISODE_ENDS, EnvWindow
from g1_flight_recorder.embedded.names import ACKED, FEET, JOINTS, MUJOCO_STATE, OF_THE_STEP, POLICY
from g1_flight_recorder.embedded.run import RunSettings
from g1_flight_recorder.embedded.watch import BatchGuards
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.message_codes import SOURCE_CANDIDATE, TRIPPED, UNAVAILABLE
from g1_flight_recorder.profile import Channel
from g1_flight_recorder.profile.channel import RoleName
from g1_flight_recorder.profile.safety import USER_TOPIC
from g1_flight_recorder.safety.guard_set import Event
from g1_flight_recorder.safety.latch import ChangeDetail

Fields = dict[str, Any]

_JOINT_STATE = "sensor_msgs/JointState"
_UNKNOWN = np.full(3, math.nan)


def as_evidence(window: EnvWindow, setting: RunSettings, watch: BatchGuards) -> Evidence:
    """The incident with its channels. A signal goes into a standard message if it has all that one needs."""
    made = _Channels(window, setting)
    made.control()
    made.sensors()
    made.guard_events(watch)
    made.identities()
    run = setting.run
    kept = window.deploy_sha256 or run.profile.deploy_sha256
    profile = run.profile.model_copy(update={"channels": tuple(made.channels), "deploy_sha256": kept})
    incident = window.incident.model_copy(
        update={"run": run.model_copy(update={"profile": profile, "channels": made.facts})}
    )
    return Evidence(incident, made.messages, made.windows)


class _Channels:
    def __init__(self, window: EnvWindow, setting: RunSettings) -> None:
        self.channels: list[Channel] = []
        self.facts: dict[str, ChannelFacts] = {}
        self.messages: dict[str, tuple[NDArray[Any], Sequence[bytes]]] = {}
        self.windows: dict[str, tuple[int, int]] = {}
        self._window, self._setting, self._values = window, setting, window.values
        self._start_ns = window.incident.window_ns()[0]
        self._env_id = setting.first_env_id + window.env
        # Standard messages have no field for these ids, so they go where TF keeps a robot's prefix.
        self._frame = f"env_{self._env_id}/episode_{window.episode_id}"

    def control(self) -> None:
        """What belongs to the start of each tick."""
        self._periodic("/policy_step", "PolicyStep", "policy_step", (), self._policy_step)
        if acked := self._among(ACKED):
            self._periodic("/actuator_ack", "ActuatorAck", "ack", acked, self._ack)

    def sensors(self) -> None:
        """What each tick led to."""
        window, used = self._window, set(OF_THE_STEP)

        def add(topic: str, kind: str, role: RoleName, names: Sequence[str], make: Callable[[int], Fields]) -> None:
            self._periodic(topic, kind, role, self._among(names), make)
            used.update(names)

        if self._values.keys() >= {"orientation", "angular_velocity"}:
            add("/imu", "sensor_msgs/Imu", "imu", ("orientation", "angular_velocity", "linear_acceleration"), self._imu)
        if self._among(JOINTS):
            add("/joint_states", _JOINT_STATE, "joints", JOINTS, self._joints)
        if self._values.keys() >= {*(names := ("base_position", "base_velocity", "orientation", "angular_velocity"))}:
            add("/odom", "nav_msgs/Odometry", "base", names, self._odometry)
        if self._values.keys() >= {*FEET}:
            add("/foot_contacts", "FootContacts", "contacts", FEET, self._contacts)
        if window.mujoco_model:  # With the role of a keyframe, it would be taken for a state of our own simulator.
            add(f"/{MUJOCO_STATE}", "Keyframe", "none", [MUJOCO_STATE], self._mujoco_state)
        rest = [name for name in self._values if name not in used]
        if rest:
            add(USER_TOPIC, _JOINT_STATE, "user_signals", rest, self._named(rest))
        elif self._setting.run.profile.guards.custom:  # A guard's topic has to be among the channels.
            self._add(Channel(topic=USER_TOPIC, role="user_signals", optional=True), _JOINT_STATE, [])
        # The first channel that can give a signal gives it, so the channels that can give any come last.
        if "reward" in self._values:
            add("/reward", _JOINT_STATE, "user_signals", ["reward"], self._named(["reward"]))
        if window.keyframes:
            timed = [(self._time_ns(step - window.episode_start + 1), each) for step, each in window.keyframes.items()]
            self._add(Channel(topic="/keyframe", role="keyframe"), "Keyframe", timed)
        if window.following is not None:
            fields = {"name": _columns("final_observation", len(window.following), ()), "position": window.following}
            channel = Channel(topic="/final_observation", role="user_signals")
            self._add(channel, _JOINT_STATE, [(self._time_ns(window.ticks.stop), fields)])

    def guard_events(self, watch: BatchGuards) -> None:
        """Each guard's state when the window opens, and every change. A guard's reason gets the event's words."""
        window, bits, timed = self._window, self._setting.run.profile.guards.bits(), []
        before = [UNAVAILABLE] * len(watch.guards)
        for row, column in np.ndindex(len(window.guard_states), len(before)):
            state, new_parts = window.guard_states[row][column]
            if state == before[column] and not new_parts:
                continue
            guard, time_ns, before[column] = watch.guards[column], self._time_ns(window.ticks[row] + 1), state
            why = watch.explain(guard, window.at(row), new_parts) if state == TRIPPED else ChangeDetail()
            asked = state == TRIPPED and time_ns >= window.incident.t0_ns
            for reason in window.incident.reasons:
                if asked and reason.guard_bits and (reason.reason, reason.time_ns) == (guard, time_ns):
                    reason.note = why.detail
            fields = Event(time_ns, guard, bits[guard], state, "record", why).message(SIM_CLOCK)
            timed.append((time_ns, fields | {"request_id": window.incident.incident_id if asked else ""}))
        self._add(Channel(topic="/guard_event"), "GuardEvent", timed)

    def identities(self) -> None:
        """One for each policy that ran inside the window."""
        window, timed = self._window, []
        ids = {"env_id": self._env_id, "episode_id": window.episode_id, "episode_start_step": window.episode_start}
        extra = [{"key": key, "value": str(value)} for key, value in (self._setting.identity["extra"] | ids).items()]
        for span in dict.fromkeys(map(window.span_at, window.steps)):
            time_ns = max(self._time_ns(span.first_step - window.episode_start), self._start_ns + 1, 0)
            own = {"run_id": span.run_id, "candidate": self._setting.policy_fields(span.policy), "extra": extra}
            timed.append((time_ns, self._setting.identity | own))
        self._add(Channel(topic="/run_identity"), "RunIdentity", timed)

    def _periodic(
        self, topic: str, kind: str, role: RoleName, names: Sequence[str], make: Callable[[int], Fields]
    ) -> None:
        ticks, of_the_step = self._window.ticks, OF_THE_STEP.issuperset(names)
        rows = range(len(ticks) - bool(self._window.overwritten.intersection(names)))
        timed = [
            (time_ns, make(row))
            for row in rows
            if (time_ns := self._time_ns(ticks[row] + (not of_the_step))) > self._start_ns
        ]
        # An episode that a reset cut off after one step has no state of its own at all.
        channel = Channel(topic=topic, role=role, rate_hz=1e9 / self._setting.period_ns, optional=not timed)
        self._add(channel, kind, timed)
        if of_the_step:  # No tick begins at the window's end, so no message is missing there.
            self.windows[topic] = (self._start_ns, self._time_ns(ticks[-1]))

    def _add(self, channel: Channel, kind: str, timed: Sequence[tuple[int, Fields]]) -> None:
        self.channels.append(channel.model_copy(update={"type": type_name(kind)}))
        self.facts[channel.topic] = ChannelFacts(
            type=type_name(kind),
            definition=definition_text(kind),
            stamped=True,
            offered=(Qos(latched=kind == "RunIdentity"),),
            publishers_seen=1,
        )
        payloads = [encode(kind, **fields | {"header": header(time_ns, self._frame)}) for time_ns, fields in timed]
        times_ns = np.array([time_ns for time_ns, _ in timed], np.int64)
        sequence = times_ns // self._setting.period_ns + 1 if channel.rate_hz else np.arange(len(timed)) + 1
        self.messages[channel.topic] = (plain_rows(times_ns, sequence), payloads)

    def _time_ns(self, tick: int) -> int:
        return tick * self._setting.period_ns

    def _among(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self._values]

    def _get(self, name: str, row: int, otherwise: Any = None) -> Any:
        return self._values[name][row] if name in self._values else otherwise

    def _labels(self, name: str) -> tuple[str, ...]:
        return self._setting.labels.of(name, self._values[name].shape[1])

    def _policy_step(self, row: int) -> Fields:
        window = self._window
        span, tick = window.span_at(window.steps[row]), window.ticks[row]
        last = tick == window.ticks[-1]
        return {
            "clock_id": SIM_CLOCK,
            "run_id": span.run_id,
            "policy": self._setting.policy_fields(span.policy).get("name", ""),
            "tick": tick,
            "env_id": self._env_id,
            "episode_id": window.episode_id,
            "episode_step": tick,
            "episode_end": EPISODE_ENDS.index(window.episode_end) if last else 0,
            "source": SOURCE_CANDIDATE,
            "alpha": 1.0,
            **{name: self._get(name, row) for name in POLICY if not (last and name in window.overwritten)},
        }

    def _ack(self, row: int) -> Fields:
        window = self._window
        return {
            "clock_id": SIM_CLOCK,
            "controller": self._setting.identity["controller"],
            "run_id": window.span_at(window.steps[row]).run_id,
            "tick": window.ticks[row],
            "physics_step": _physics_step(window, window.steps[row]),
            **{name.removeprefix("acked_"): self._get(name, row) for name in ACKED},
        }

    def _imu(self, row: int) -> Fields:
        return {
            "orientation": by_letter("wxyz", self._get("orientation", row)),
            "angular_velocity": by_letter("xyz", self._get("angular_velocity", row)),
            "linear_acceleration": by_letter("xyz", self._get("linear_acceleration", row, _UNKNOWN)),
            # sensor_msgs/Imu marks "not measured" with -1 here.
            "linear_acceleration_covariance": [0 if "linear_acceleration" in self._values else -1] + [0] * 8,
        }

    def _joints(self, row: int) -> Fields:
        fields = zip(("position", "velocity", "effort"), JOINTS, strict=True)
        return {"name": self._setting.labels.joints, **{field: self._get(name, row) for field, name in fields}}

    def _odometry(self, row: int) -> Fields:
        pose = {
            "position": by_letter("xyz", self._get("base_position", row)),
            "orientation": by_letter("wxyz", self._get("orientation", row)),
        }
        twist = {
            "linear": by_letter("xyz", self._get("base_velocity", row)),
            "angular": by_letter("xyz", self._get("angular_velocity", row)),
        }
        return {"child_frame_id": f"{self._frame}/base", "pose": {"pose": pose}, "twist": {"twist": twist}}

    def _contacts(self, row: int) -> Fields:
        touching, force = (self._get(name, row) for name in FEET)
        return {"name": self._labels("foot_contact"), "in_contact": touching > 0, "normal_force": force}

    def _mujoco_state(self, row: int) -> Fields:
        return {
            "tick": self._window.ticks[row] + 1,
            "simulator": "mujoco",
            "state": self._get(MUJOCO_STATE, row),
            "extra_state": "" if row else self._window.mujoco_model,
        }

    def _named(self, names: Sequence[str]) -> Callable[[int], Fields]:
        labels = [label for name in names for label in _columns(name, self._values[name].shape[1], self._labels(name))]
        table = np.hstack([self._values[name] for name in names])
        return lambda row: {"name": labels, "position": table[row]}


def _columns(name: str, width: int, labels: Sequence[str]) -> list[str]:
    return [name] if width == 1 and not labels else [f"{name}[{label}]" for label in labels or range(width)]


def _physics_step(window: EnvWindow, step: int) -> int:
    """The physics step in which a step begins, by the keyframes' counters. Without keyframes it is 0."""
    known = [(after + 1, int(keyframe.get("physics_step", 0))) for after, keyframe in window.keyframes.items()]
    if not known:
        return 0
    (first, first_count), (last, last_count) = known[0] if len(known) > 1 else (window.episode_start, 0), known[-1]
    return max(first_count + (step - first) * (last_count - first_count) // (last - first), 0)
