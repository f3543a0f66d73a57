"""The ranges that a manager-based environment randomises over, from its events and its delays."""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from g1_flight_recorder.embedded.managers.articulations import Articulation, selected, term_name
from g1_flight_recorder.embedded.managers.description import observation_terms, position_terms

Range = tuple[float, float]

# What holds where nothing is randomised.
_NOMINAL = {
    "kp_share": 1.0,
    "kd_share": 1.0,
    "torque_share": 1.0,
    "added_mass_kg": 0.0,
    "push_m_s": 0.0,
    "push_n": 0.0,
    "encoder_offset_rad": 0.0,
}
# By an event's function: each quantity that it sets, the parameter with the range, and the operation that gives it.
_PLAIN_EVENTS: dict[str, Sequence[tuple[str, str, str | None]]] = {
    "pd_gains": [("kp_share", "kp_range", "scale"), ("kd_share", "kd_range", "scale")],
    "randomize_actuator_gains": [
        ("kp_share", "stiffness_distribution_params", "scale"),
        ("kd_share", "damping_distribution_params", "scale"),
    ],
    "effort_limits": [("torque_share", "effort_limit_range", "scale")],
    "joint_friction": [("friction_nm", "ranges", "abs")],
    "geom_friction": [("floor_friction", "ranges", "abs")],
    "randomize_rigid_body_material": [("floor_friction", "static_friction_range", None)],
    "encoder_bias": [("encoder_offset_rad", "bias_range", None)],
}
_MASS_EVENTS = {"body_mass": "ranges", "randomize_rigid_body_mass": "mass_distribution_params"}
_FORCE_EVENTS = ("apply_external_force_torque", "apply_body_impulse")
# The events that begin like this set none of the quantities.
_OTHER_EVENTS = (
    *("reset_", "geom_", "cam_", "light_", "mat_", "site_", "randomize_visual_", "randomize_terrain"),
    *("body_com_offset", "body_pos", "body_quat", "joint_armature", "joint_damping", "joint_limits"),
    *("randomize_rigid_body_com", "randomize_rigid_body_collider", "randomize_joint_parameters"),
)


def randomization(robot: Articulation, groups: Sequence[str]) -> dict[str, Range]:
    """The lowest and the highest value of each quantity. They are equal if it is fixed, and left out if unknown."""
    events = robot.env.event_manager
    found: dict[str, list[Range | None]] = {}
    understood = True
    for name in (name for names in events.active_terms.values() for name in names):
        ranges = _of_event(robot, events.get_term_cfg(name))
        understood = understood and ranges is not None
        for key, each in (ranges or {}).items():
            found.setdefault(key, []).append(each)
    result = {key: (value, value) for key, value in _NOMINAL.items() if understood and key not in found}
    for key, listed in found.items():
        if None not in listed:
            lows, highs = np.array(listed).T
            result[key] = (lows.sum(), highs.sum()) if key == "added_mass_kg" else (lows.min(), highs.max())
    result |= _delays(robot, groups)
    return {key: (round(float(low), 6), round(float(high), 6)) for key, (low, high) in sorted(result.items())}


def _of_event(robot: Articulation, cfg: Any) -> dict[str, Range | None] | None:
    """None if the event is not known. A range is None if it is set in a way that can't be given as one."""
    name = term_name(cfg.func)
    defaults = {key: each.default for key, each in inspect.signature(cfg.func).parameters.items()}
    params = defaults | cfg.params
    asset = params.get("asset_cfg")
    if hasattr(asset, "name") and robot.env.scene[asset.name] is not robot.asset:
        return {}
    if name in _PLAIN_EVENTS:
        wanted = [each for each in _PLAIN_EVENTS[name] if params[each[1]] is not None]
        return {key: _range(params, given, operation) for key, given, operation in wanted}
    if name in _MASS_EVENTS:
        masses_kg = robot.masses_kg()
        masses_kg = masses_kg[selected(asset.body_ids, len(masses_kg))]
        if added := _range(params, _MASS_EVENTS[name], "add"):
            return {"added_mass_kg": (added[0] * len(masses_kg), added[1] * len(masses_kg))}
        share = _range(params, _MASS_EVENTS[name], "scale")
        return {"added_mass_kg": share and ((share[0] - 1) * masses_kg.sum(), (share[1] - 1) * masses_kg.sum())}
    if name == "push_by_setting_velocity":
        return {
            "push_m_s": (0.0, math.hypot(*(max(map(abs, params["velocity_range"].get(axis, [0]))) for axis in "xy")))
        }
    if name in _FORCE_EVENTS:
        return {"push_n": (0.0, math.sqrt(2) * max(map(abs, params["force_range"])))}
    return {} if name.startswith(_OTHER_EVENTS) else None


def _range(params: Mapping[str, Any], key: str, operation: str | None) -> Range | None:
    def named(setting: str, otherwise: str | None) -> Any:
        return getattr(params.get(setting), "name", params.get(setting, otherwise))

    # A Gaussian's two numbers are no bounds, and mjlab also takes a range for each axis or name.
    bounded = named("distribution", "uniform") in ("uniform", "log_uniform") and not isinstance(params[key], Mapping)
    return (params[key][0], params[key][1]) if bounded and named("operation", None) == operation else None


def _delays(robot: Articulation, groups: Sequence[str]) -> dict[str, Range]:
    env, found = robot.env, {}
    # A subclass of the action term may delay the actions itself.
    if {type(term).__name__ for term in position_terms(robot)} == {"JointPositionAction"} and robot.delay_steps():
        steps = np.array(robot.delay_steps())
        found["actuator_delay_s"] = (steps.min() * env.physics_dt, steps.max() * env.physics_dt)
    terms = [cfg for _, cfg in observation_terms(env, groups)]
    if terms and not any(getattr(cfg, "modifiers", None) for cfg in terms):
        lags = [(cfg.delay_min_lag, cfg.delay_max_lag) for cfg in terms if getattr(cfg, "delay_max_lag", 0)]
        steps = np.array(lags or [(0, 0)])
        found["sensor_age_s"] = (steps.min() * env.step_dt, steps.max() * env.step_dt)
    return found
