"""Roles of the standard sensor messages."""

from __future__ import annotations

import numpy as np

from g1_flight_recorder.cdr.schema import Columns
from g1_flight_recorder.robots.quaternions import tilt_rad
from g1_flight_recorder.signals.role import Context, Quantity, Role, Values, numbers

XYZ = ("x", "y", "z")
WXYZ = ("w", "x", "y", "z")
_FROM_XYZW = [3, 0, 1, 2]


def _has(columns: Columns, field: str) -> bool:
    """sensor_msgs/Imu marks a quantity that it doesn't measure with -1 in its covariance."""
    return not (columns[f"{field}_covariance[0]"] == -1).all()


def _imu_vector(unit: str, field: str) -> Quantity:
    return Quantity(unit, lambda columns, _: Values(columns[field], XYZ) if _has(columns, field) else None)


def _orientation(columns: Columns, _: Context) -> Values | None:
    return Values(columns["orientation"][:, _FROM_XYZW], WXYZ) if _has(columns, "orientation") else None


def _tilt(columns: Columns, context: Context) -> Values | None:
    orientation = _orientation(columns, context)
    return orientation and Values(tilt_rad(orientation.values))


def _by_name(unit: str, path: str) -> Quantity:
    """An array that the message's `name` labels. Messages may differ in their names, or in the order."""

    def read(columns: Columns, _: Context) -> Values | None:
        values, names = columns[path], columns.text("name")
        if not values.size:
            return None
        orders = list(dict.fromkeys(names))
        if len(orders) == 1 and len(orders[0]) in (0, values.shape[1]):
            return Values(values, orders[0])
        labels = tuple(dict.fromkeys(name for order in orders for name in order))
        aligned = np.full((len(values), len(labels)), np.nan)
        for order in orders:
            rows = [row for row, other in enumerate(names) if other == order]
            places = [labels.index(name) for name in order[: values.shape[1]]]
            aligned[np.ix_(rows, places)] = values[rows, : len(places)]
        return Values(aligned, labels)

    return Quantity(unit, read)


ROLES = (
    Role(
        "imu",
        ("sensor_msgs/msg/Imu",),
        {
            "orientation": Quantity("quaternion", _orientation),
            "tilt": Quantity("rad", _tilt),
            "angular_velocity": _imu_vector("rad/s", "angular_velocity"),
            "linear_acceleration": _imu_vector("m/s^2", "linear_acceleration"),
        },
    ),
    Role(
        "joints",
        ("sensor_msgs/msg/JointState",),
        {
            "joint_position": _by_name("rad", "position"),
            "joint_velocity": _by_name("rad/s", "velocity"),
            "joint_torque": _by_name("N m", "effort"),
        },
    ),
    Role(
        "base",
        ("nav_msgs/msg/Odometry",),
        {
            "base_position": numbers("m", "pose.pose.position", XYZ),
            "base_height": numbers("m", "pose.pose.position.z"),
            "base_orientation": Quantity(
                "quaternion", lambda columns, _: Values(columns["pose.pose.orientation"][:, _FROM_XYZW], WXYZ)
            ),
            # Odometry gives its twist in the body's frame.
            "base_velocity": numbers("m/s", "twist.twist.linear", XYZ),
            "lateral_velocity": numbers("m/s", "twist.twist.linear.y"),
        },
    ),
    Role(
        "contacts",
        ("g1_flight_recorder/msg/FootContacts",),
        {"foot_contact": _by_name("", "in_contact"), "foot_force": _by_name("N", "normal_force")},
    ),
)
