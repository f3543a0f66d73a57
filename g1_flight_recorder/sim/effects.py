"""Disturbances that act on the robot's body: forces from outside, and changes to its model."""

from __future__ import annotations

import numpy as np

from g1_common.errors import G1Error, name_some, require
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.sim import disturbances as kinds
from g1_flight_recorder.sim.body import RobotBody
from g1_flight_recorder.sim.records import Vector
from g1_flight_recorder.sim.timetable import Timetable

mujoco = require("mujoco", extra="sim")

# What a foot runs into is this stiff and this damped, which a step of 2 ms still bears.
OBSTACLE_N_M, OBSTACLE_N_S_M = 20_000.0, 80.0
OBSTACLE_DEPTH_M = 0.06
SWING_M_S = 0.4
# An added mass is a body of about this radius of gyration.
LOAD_RADIUS_M = 0.07
# MuJoCo's dry friction creeps unless it is this hard.
HARD_SOLREF, HARD_SOLIMP = (0.004, 1.0), (0.99, 0.999)
LOCK_NM = 1000.0

_MODEL_KINDS = (kinds.FloorFriction, kinds.AddedMass, kinds.JointDrag, kinds.JointLock)
_MODEL_FIELDS = "geom_friction geom_priority body_mass body_ipos body_inertia dof_frictionloss dof_damping"

Anchors = dict[str, list[float]]


def joints_of(robot: Robot, joint: str | None) -> int | slice:
    """A joint's place among the robot's, or with None all of them."""
    if joint is None:
        return slice(None)
    if joint not in robot.joint:
        raise G1Error(f"{robot.name} has no joint {joint[:60]!r}. It has: {name_some(robot.joint_names, 60)}")
    return robot.joint_names.index(joint)


def check_parts(body: RobotBody, disturbance: kinds.Disturbance) -> None:
    """Raises G1Error if it names a joint or a link that the robot lacks."""
    body.link_id(getattr(disturbance, "link", None))
    for joint in (getattr(disturbance, "joint", None), *getattr(disturbance, "position", ())):
        joints_of(body.robot, joint)


def unit(direction: kinds.Triple) -> Vector:
    """A direction at the length 1, or 0 if it has none."""
    return np.asarray(np.array(direction) / (np.linalg.norm(direction) or 1.0))


def change_model(body: RobotBody, timetable: Timetable) -> None:
    """Give the model that is stepped the friction and the masses that act now."""
    if body.physics is body.model and not timetable.any_acts(*_MODEL_KINDS):
        return
    model, dofs = body.own_model(), body.model.jnt_dofadr[body.hinges]
    for field in (*_MODEL_FIELDS.split(), "dof_solref", "dof_solimp"):
        getattr(model, field)[:] = getattr(body.model, field)
    for floor in sorted(timetable.acting(kinds.FloorFriction), key=lambda each: -each.size):
        geoms = model.geom_bodyid == body.link_id(floor.link) if floor.link else model.geom_bodyid > 0
        # Of two geoms, the one with the higher priority gives the contact its friction.
        model.geom_friction[geoms, 0], model.geom_priority[geoms] = max(floor.size, 1e-3), 1
    drags = [(each.joint, each.size, each.damping_nm_s) for each in timetable.acting(kinds.JointDrag)]
    for joint, dry_nm, viscous in drags + [(each.joint, LOCK_NM, 0.0) for each in timetable.acting(kinds.JointLock)]:
        which = dofs[joints_of(body.robot, joint)]
        model.dof_frictionloss[which] += dry_nm
        model.dof_damping[which] += viscous
        model.dof_solref[which], model.dof_solimp[which, :2] = HARD_SOLREF, HARD_SOLIMP
    for load in timetable.acting(kinds.AddedMass):
        link = model.body(body.link_id(load.link))
        own_kg, added_kg = float(link.mass[0]), max(load.size, -0.9 * float(link.mass[0]))
        if load.point_m:
            link.ipos += (np.array(load.point_m) - link.ipos) * added_kg / (own_kg + added_kg)
        link.mass += added_kg
        link.inertia += max(added_kg, 0.0) * LOAD_RADIUS_M**2
    if timetable.has(kinds.AddedMass):
        armature = model.dof_armature.copy()  # It follows the gains, and the constants must not depend on those.
        model.dof_armature[:] = body.model.dof_armature
        mujoco.mj_setConst(model, mujoco.MjData(model))
        model.dof_armature[:] = armature


def apply_forces(body: RobotBody, timetable: Timetable, anchors: Anchors) -> None:
    """Set the forces from outside for the next physics step.

    Args:
        anchors: What each force has to remember of its start, by its number. It is part of the world's state.
    """
    applied = body.data.xfrc_applied
    applied[:] = 0
    for number, push in timetable.numbered(kinds.OutsideForce).items():
        x, y, z = push.size * unit(push.direction)
        if push.frame == "heading":
            (yaw,) = anchors.setdefault(str(number), [body.heading_rad])
            x, y = x * np.cos(yaw) - y * np.sin(yaw), x * np.sin(yaw) + y * np.cos(yaw)
        applied[body.link_id(push.link)] += (x, y, z, *push.torque_nm)
    for number, rope in timetable.numbered(kinds.Rope).items():
        link, along, stretch_m = body.link_id(rope.link), unit(rope.direction), 0.0
        if rope.stiffness_n_m:
            position, _ = body.link_motion(link)
            stretch_m = float((anchors.setdefault(str(number), position.tolist()) - position) @ along)
        applied[link, :3] += max(rope.size + rope.stiffness_n_m * stretch_m, 0.0) * along
    for number, catch in timetable.numbered(kinds.CaughtFoot).items():
        if str(number) not in anchors and (edge := _edge_ahead(body, catch)):
            anchors[str(number)] = edge
        if (edge := anchors.get(str(number))) and body.data.time - edge[0] < (catch.duration_s or np.inf):
            _hold_back(body, catch, np.array(edge[2:]), edge[1])


def _edge_ahead(body: RobotBody, catch: kinds.CaughtFoot) -> list[float] | None:
    """Once the foot swings, the time and an edge across its way: how far along that way it lies, and the way."""
    link = body.link_id(catch.link)
    velocity = body.link_motion(link)[1][:2]
    if (speed := float(np.linalg.norm(velocity))) < SWING_M_S:
        return None
    ahead = -unit((*catch.direction[:2], 0.0))[:2] if catch.direction else velocity / speed
    links, ends, radii = body.surface()
    fronts_m = ends[:, :2] @ ahead + radii
    toe_m = fronts_m[links == link].max()
    # No part that is low enough begins inside it.
    near = (ends[:, 2] - radii < catch.height_m) & (fronts_m < toe_m + OBSTACLE_DEPTH_M)
    return [body.data.time, float(fronts_m[near].max(initial=toe_m)), *ahead.tolist()]


def _hold_back(body: RobotBody, catch: kinds.CaughtFoot, ahead: Vector, edge_m: float) -> None:
    """Push each link that has run into the edge back, at its foremost low point."""
    links, ends, radii = body.surface()
    depths_m = np.where(ends[:, 2] - radii < catch.height_m, ends[:, :2] @ ahead + radii - edge_m, -1.0)
    for link in set(links[depths_m > 0].tolist()):
        point = int(np.where(links == link, depths_m, -1.0).argmax())
        if depths_m[point] < OBSTACLE_DEPTH_M:  # Any deeper, it has come down beyond the edge.
            centre, velocity = body.link_motion(link)
            pressing_n = OBSTACLE_N_M * depths_m[point] + OBSTACLE_N_S_M * (velocity[:2] @ ahead)
            force = -min(max(pressing_n, 0.0), catch.size) * np.append(ahead, 0.0)
            body.data.xfrc_applied[link] += (*force, *np.cross(ends[point] - centre, force))
