"""Roles of our own messages: the controller's steps and commands, and the authority's."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from g1_flight_recorder.cdr.schema import Columns
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.signals.role import Context, Quantity, Role, Values, numbers

_OURS = "g1_flight_recorder/msg/"


def _robot_joints(_: Columns, context: Context) -> Sequence[str]:
    return context.identity.robot_joints if context.identity else ()


def _policy_joints(columns: Columns, context: Context) -> Sequence[str]:
    if not context.identity:
        return ()
    baseline, candidate = context.identity.baseline, context.identity.candidate
    joints: Sequence[str] = (
        candidate if candidate.name and candidate.name in columns.text("policy") else baseline
    ).joint_order
    return joints


def _by_joint(unit: str, path: str, *orders: Callable[[Columns, Context], Sequence[str]]) -> Quantity:
    """An array labelled by the first of `orders` that has its length. A message without it gives a row of NaN."""

    def read(columns: Columns, context: Context) -> Values | None:
        values = columns[path]
        if not values.size:
            return None
        fitting = (names for order in orders if len(names := order(columns, context)) == values.shape[1])
        return Values(values, tuple(next(fitting, ())))

    return Quantity(unit, read)


def _tick_latency(columns: Columns, _: Context) -> Values | None:
    sent_ns = columns["send_ns"]
    return Values(np.where(sent_ns != 0, (sent_ns - columns.stamps_ns()) / 1e9, np.nan)) if sent_ns.any() else None


def tells_capture(step_clock: str, clock: str, capture_ns: int) -> bool:
    """Whether an input's age counts from its capture, and not from its arrival. A time that was left out is 0."""
    return clock == step_clock and (capture_ns != 0 or clock == SIM_CLOCK)


def input_ages(columns: Columns, _: Context) -> Values | None:
    """The age of a tick's oldest input from each topic, or NaN if none has a time on the tick's clock."""
    captured_ns, received_ns = columns["inputs.capture_ns"], columns["inputs.receive_ns"]
    if not captured_ns.size:
        return None
    estimated_ns = np.where(columns["estimate_ns"] != 0, columns["estimate_ns"], columns.stamps_ns())
    ages: dict[str, list[float]] = defaultdict(lambda: [math.nan] * len(columns))
    texts = map(columns.text, ("clock_id", "inputs.topic", "inputs.clock_id"))
    rows = zip(*texts, estimated_ns.tolist(), captured_ns.tolist(), received_ns.tolist(), strict=True)
    for row, (own, topics, clocks, now_ns, *times_ns) in enumerate(rows):
        for topic, clock, taken, came in zip(topics, clocks, *times_ns, strict=False):
            if (captured := tells_capture(own, clock, taken)) or came:
                age_s = (now_ns - (taken if captured else came)) / 1e9
                ages[topic][row] = max(age_s, ages[topic][row])  # It is never less than a NaN.
    return Values(np.array(list(ages.values())).T, tuple(ages)) if ages else None


def _sensor_age(columns: Columns, context: Context) -> Values | None:
    ages = input_ages(columns, context)
    return Values(np.fmax.reduce(ages.values, axis=1)) if ages else None


def _drive_signals(prefix: str) -> dict[str, Quantity]:
    units = {"position": "rad", "velocity": "rad/s", "effort": "N m", "kp": "N m/rad", "kd": "N m s/rad"}
    return {f"{prefix}_{path}": _by_joint(unit, path, _robot_joints) for path, unit in units.items()}


ROLES = (
    Role(
        "policy_step",
        (_OURS + "PolicyStep",),
        {
            "tick": numbers("", "tick"),
            "observation": _by_joint("", "observation"),
            "raw_action": _by_joint("", "raw_action", _policy_joints),
            "composed_action": _by_joint("rad", "composed_action", _policy_joints),
            "applied_action": _by_joint("rad", "applied_action", _policy_joints, _robot_joints),
            "applied_alpha": numbers("", "alpha"),
            "action_source": numbers("", "source"),
            "seen_epoch": numbers("", "authority_epoch"),
            "tick_latency": Quantity("s", _tick_latency),
            "sensor_age": Quantity("s", _sensor_age),
        },
    ),
    Role("command", (_OURS + "JointCommand",), _drive_signals("commanded")),
    Role("ack", (_OURS + "ActuatorAck",), {"acked_tick": numbers("", "tick"), **_drive_signals("acked")}),
    Role(
        "authority",
        (_OURS + "Authority",),
        {"authority_state": numbers("", "state"), "authority_alpha": numbers("", "alpha")},
    ),
    Role("guard_event", (_OURS + "GuardEvent",)),
    Role("identity", (_OURS + "RunIdentity",)),
    Role("keyframe", (_OURS + "Keyframe",)),
    Role("shadow_step", (_OURS + "ShadowStep",), {"shadow_action": _by_joint("", "raw_action")}),
)
