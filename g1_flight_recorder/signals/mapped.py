"""The role of a channel whose signals the profile takes from named fields."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.cdr.schema import Columns, Schema
from g1_flight_recorder.profile.signal_fields import JOINTS, MAPPABLE, SignalField
from g1_flight_recorder.robots.quaternions import tilt_rad
from g1_flight_recorder.signals.role import Context, Quantity, Role, Values


def mapped_role(fields: Mapping[str, SignalField]) -> Role:
    """Such a channel plays the part of Unitree's LowCmd if it has joint targets, and otherwise that of its LowState."""
    quantities = {name: _quantity(name, source) for name, source in fields.items()}
    if "orientation" in fields:
        turn = fields["orientation"]
        quantities["tilt"] = Quantity(
            "rad", lambda c, context: Values(tilt_rad(_read("orientation", turn, c, context).values))
        )
    for name, (whole, column) in {
        "base_height": ("base_position", 2),
        "lateral_velocity": ("base_velocity", 1),
    }.items():
        if whole in fields and name not in fields:
            quantities[name] = _column(whole, fields[whole], column)

    def refusal(schema: Schema) -> str | None:
        try:
            for source in fields.values():
                for path in source.field:
                    schema.check_numbers(path)
        except DecodeError as error:
            return f"the profile's signals don't fit {schema.type_name}. {error}"
        return None

    return Role("low_command" if "commanded_position" in fields else "low_state", (), quantities, refusal=refusal)


def _quantity(name: str, source: SignalField) -> Quantity:
    return Quantity(MAPPABLE[name][0], lambda columns, context: _read(name, source, columns, context))


def _column(name: str, source: SignalField, column: int) -> Quantity:
    return Quantity(MAPPABLE[name][0], lambda c, context: Values(_read(name, source, c, context).values[:, column]))


def _read(name: str, source: SignalField, columns: Columns, context: Context) -> Values:
    if source.field:
        values = np.column_stack([columns[path].reshape(len(columns), -1) for path in source.field])
    else:
        slot_count = 1 + max(joint.slot for joint in context.robot.joints) if context.robot else 1
        values = np.tile(source.value, (len(columns), slot_count if len(source.value) == 1 else 1))
    if source.scale != 1:
        values = values * source.scale
    labels, found = MAPPABLE[name][1], f"{', '.join(source.field) or name} has {values.shape[1]} numbers"
    if labels == JOINTS:
        if not context.robot:
            raise DecodeError(f"{name} needs the robot's joints")
        slots = [joint.slot for joint in context.robot.joints]
        if max(slots) >= values.shape[1]:
            raise DecodeError(f"{found}, and the robot's joints need {max(slots) + 1}")
        return Values(values[:, slots], context.robot.joint_names)
    if values.shape[1] != (len(labels) or 1):
        raise DecodeError(f"{found}, and {name} needs {len(labels) or 1}")
    if source.order:
        values = values[:, [source.order.index(label) for label in labels]]
    return Values(values, labels) if labels else Values(values[:, 0])
