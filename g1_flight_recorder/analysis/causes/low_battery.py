"""The battery was nearly flat, or its voltage sagged."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from g1_flight_recorder.analysis.causes._torque_loss import earliest_s, loss_details, loss_disturbances, weak_joints
from g1_flight_recorder.analysis.diagnosis.cause import Array, Cause, CausePlot, Detector, NotCheckedError
from g1_flight_recorder.analysis.diagnosis.series import Rows, usual_step_s
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.sim.disturbances import Disturbance

# Unitree's SDK advises going passive under this charge. A profile's guard can set another.
LOW_CHARGE_PERCENT = 20.0
# Where a robot's voltage is not known, a sag counts from this share of the highest voltage down.
SAG_SHARE = 0.8
LEAST_LOW_S = 0.05


class LowBattery(Detector):
    """A flat battery counts most where several motors lacked torque."""

    name, title = "low_battery", "the battery"
    brings = ("slip", "trip")
    rests_on_timing = False

    def detect(self, view: IncidentView) -> Sequence[Cause]:
        plots = [plot for plot in (_voltage(view), _charge(view)) if plot]
        if not plots:
            raise NotCheckedError("neither the battery's voltage nor its charge was recorded")
        low = [(plot, rows) for plot in plots if len(rows := _low_rows(plot))]
        if not low:
            return []
        weak = list(weak_joints(view).values())
        weak = weak if len(weak) > 1 else []
        plot, rows = min(low, key=lambda each: each[0].time_s[each[1][0]] >= view.until_s)
        least = _least(plot)
        began_s = float(plot.time_s[rows[0]]) if rows[0] else None
        # A supply that sagged before the fall counts, even if the motors were first seen to lack torque in the fall.
        lacked_s = earliest_s(weak)
        only_in_the_fall = plot.unit == "V" and lacked_s is not None and lacked_s > view.until_s
        motors_show_it = bool(weak) and not only_in_the_fall
        facts = [
            f"{each.title} fell to {_least(each):.3g} {each.unit}, under {each.limit:.3g} {each.unit}."
            for each, _ in low
        ]
        facts.append(f"{len(weak)} motors lacked torque." if weak else "The motors were not seen to lack torque.")
        return [
            Cause(
                "low_battery",
                f"The battery was down to {least:.3g} {plot.unit}" + (", and the motors lacked torque" if weak else ""),
                " ".join(facts),
                "Charge the battery. If it was charged, it or its contacts may be worn, so try another battery.",
                "high" if motors_show_it else "medium",
                time_s=lacked_s if motors_show_it else began_s,
                size=least,
                unit=plot.unit,
                details=loss_details(weak),
                plot=plot,
                harmless=not weak and plot.unit == "%",
            )
        ]

    def explains(self, cause: Cause, other: Cause) -> bool:
        if other.name == "motor_fault":
            return "undervoltage" in other.summary
        if other.name == "weak_motor":
            return bool(cause.details["losses"]) or (cause.unit == "V" and other.unit == "N m")
        return not cause.harmless and super().explains(cause, other)

    def disturbances(self, cause: Cause) -> Sequence[Disturbance]:
        return loss_disturbances(cause)


def _voltage(view: IncidentView) -> CausePlot | None:
    for name in filter(view.has, ("battery_voltage", "motor_voltage")):
        signal = view.signal(name)
        volts = np.nan_to_num(signal.values.reshape(len(signal.time_s), -1)).astype(np.float64)
        if volts.any():  # A simulator leaves them at zero, and so does a motor that is not fitted.
            supply = np.median(volts[:, volts.any(axis=0)], axis=1)
            supply[supply == 0] = np.nan
            robot = view.reading.robot
            low_v = (robot and robot.low_voltage_v) or SAG_SHARE * float(np.nanmax(supply))
            return CausePlot("The voltage", "V", signal.time_s, {"voltage": supply}, low_v)
    return None


def _charge(view: IncidentView) -> CausePlot | None:
    if not view.has("battery_charge"):
        return None
    signal, guard = view.signal("battery_charge"), view.reading.manifest.profile.guards.battery
    limit = guard.limit if guard and guard.limit is not None else LOW_CHARGE_PERCENT
    return CausePlot("The charge", "%", signal.time_s, {"charge": signal.values.astype(np.float64)}, limit)


def _values(plot: CausePlot) -> Array:
    return next(iter(plot.lines.values()))


def _least(plot: CausePlot) -> float:
    return float(np.nanmin(_values(plot)))


def _low_rows(plot: CausePlot) -> Rows:
    rows = np.flatnonzero(_values(plot) < (plot.limit or 0))
    return rows if len(rows) and len(rows) * usual_step_s(plot.time_s) >= LEAST_LOW_S else rows[:0]
