"""The role of values that the user names: a JointState whose `name` labels each number in `position`.

A label is the signal's name, or `name[item]` for one of several numbers.
"""

from __future__ import annotations

from typing import Any

from g1_flight_recorder.cdr.schema import Columns
from g1_flight_recorder.robots.quaternions import tilt_rad
from g1_flight_recorder.signals.role import Context, Quantity, Role, Values

# These keep their meaning when they come without the rest of an Imu, an Odometry or a FootContacts.
_UNITS = {
    "orientation": "quaternion",
    "tilt": "rad",
    "angular_velocity": "rad/s",
    "linear_acceleration": "m/s^2",
    "base_position": "m",
    "base_height": "m",
    "base_velocity": "m/s",
    "lateral_velocity": "m/s",
    "foot_contact": "",
    "foot_force": "N",
    "reward": "",
    "final_observation": "",
}
# A signal that is one column of another.
COLUMN_OF = {"base_height": ("base_position", 2), "lateral_velocity": ("base_velocity", 1)}


def _labels(columns: Columns) -> tuple[str, ...]:
    orders = set(columns.text("name"))
    labels: tuple[str, ...] = orders.pop()
    return labels if not orders and len(labels) == columns["position"].shape[1] else ()


def _pick(columns: Columns, name: str) -> Values | None:
    labels = _labels(columns)
    if name in labels:
        return Values(columns["position"][:, labels.index(name)])
    places = {label[len(name) + 1 : -1]: place for place, label in enumerate(labels) if label.startswith(f"{name}[")}
    return Values(columns["position"][:, list(places.values())], tuple(places)) if places else None


def _named(name: str) -> Quantity:
    def read(columns: Columns, _: Context) -> Values | None:
        if given := _pick(columns, name):
            return given
        if name == "tilt" and (turn := _pick(columns, "orientation")) and len(turn.labels) == 4:
            return Values(tilt_rad(turn.values))
        if name in COLUMN_OF and (whole := _pick(columns, COLUMN_OF[name][0])) and len(whole.labels) == 3:
            return Values(whole.values[:, COLUMN_OF[name][1]])
        return None

    return Quantity(_UNITS.get(name, ""), read)


def _the_rest(columns: Columns, _: Context) -> Values | None:
    places = {label: place for place, label in enumerate(_labels(columns)) if label.partition("[")[0] not in _UNITS}
    return Values(columns["position"][:, list(places.values())], tuple(places)) if places else None


class _AnyName(dict[str, Quantity]):
    """Lists the names that are known in advance, and looks any other up in the messages."""

    def get(self, name: str, _default: Any = None, /) -> Quantity:
        return self[name] if name in self else _named(name)


_QUANTITIES = _AnyName({name: _named(name) for name in _UNITS}, user_signals=Quantity("", _the_rest))

ROLES = (Role("user_signals", (), _QUANTITIES),)
