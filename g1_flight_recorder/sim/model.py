"""A robot as a MuJoCo model, with a floor and a torque motor for each joint."""

from __future__ import annotations

from collections.abc import Iterable
from math import isfinite
from typing import TYPE_CHECKING
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from g1_common.errors import require
from g1_flight_recorder.robots import Robot, RobotError, find_robot
from g1_flight_recorder.robots.kinematics import Kinematics
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.records import PHYSICS_STEP_NS

if TYPE_CHECKING:
    import mujoco
else:
    mujoco = require("mujoco", extra="sim")

_MAKERS_MODELS = {"g1": assets.MODEL}


def model_xml(robot: Robot) -> str:
    """The whole model as MJCF that needs no other file: its maker's, or else one made from the robot's links.

    Raises:
        RobotError: The robot's links and masses are not known.
    """
    root = _makers_model(robot) if robot.model_asset else _from_links(robot)
    SubElement(root, "option", timestep=str(PHYSICS_STEP_NS / 1e9), integrator="implicitfast")
    SubElement(next(root.iter("worldbody")), "geom", name="floor", type="plane", size="0 0 0.05")
    hinges = {element.get("name"): element for element in root.iter("joint")}
    motors = SubElement(root, "actuator")
    for joint in robot.joints:
        hinges[joint.name].set("armature", str(joint.armature_kg_m2))
        motor = SubElement(motors, "motor", name=joint.name, joint=joint.name)
        if isfinite(joint.torque_limit_nm):
            motor.set("ctrlrange", _text([-joint.torque_limit_nm, joint.torque_limit_nm]))
    return ElementTree.tostring(root, encoding="unicode")


def load_model(robot: Robot) -> mujoco.MjModel:
    """The compiled model. It has a floating base, and its motors are in the order of the robot's joints.

    Its joints are in the order of the links, which for a G1 alone is the same. `model.actuator_trnid` relates the two.
    """
    return mujoco.MjModel.from_xml_string(model_xml(robot))


def as_modelled(robot: Robot) -> Robot:
    """The robot whose model simulates this one.

    All revisions of a maker's model share it, so that a start state of one loads in a lane of another. What differs
    is applied as `MotorRating`s.
    """
    shipped = find_robot(robot.name) if robot.model_asset else None
    return shipped if shipped and shipped.joint_names == robot.joint_names else robot


def _makers_model(robot: Robot) -> Element:
    root = ElementTree.parse(assets.fetch(_MAKERS_MODELS[str(robot.model_asset)])).getroot()
    for parent in list(root.iter()):
        # The meshes are only for looks, and have no mass.
        parent[:] = [child for child in parent if child.tag != "mesh" and "mesh" not in child.attrib]
    for body in root.iter("body"):
        body[:] = [child for child in body if child.tag != "joint" or child.get("name") in robot.joint]
    return root


def _from_links(robot: Robot) -> Element:
    shape: Kinematics | None = robot.kinematics
    if not (shape and any(link.mass_kg > 0 for link in shape.links)):
        raise RobotError(
            f"The links and masses of {robot.name} are not known. Set robot.model to its URDF or MJCF file."
        )
    root = Element("mujoco", model=robot.name)
    SubElement(root, "compiler", angle="radian", boundmass="1e-6", boundinertia="1e-9", balanceinertia="true")
    bodies: dict[str | None, Element] = {None: SubElement(root, "worldbody")}
    for link in shape.links:
        place = {"pos": _text(link.offset_m), "quat": _text(link.turn)}
        body = bodies[link.name] = SubElement(bodies[link.parent], "body", place, name=link.name)
        # MuJoCo refuses an inertia of zero.
        inertia = [max(value, 1e-9) for value in link.inertia_kg_m2[:3]] + list(link.inertia_kg_m2[3:])
        SubElement(
            body, "inertial", mass=str(link.mass_kg), pos=_text(link.centre_of_mass_m), fullinertia=_text(inertia)
        )
        if not link.parent:
            SubElement(body, "freejoint")
        elif link.joint:
            joint = robot.joint[link.joint]
            hinge = SubElement(body, "joint", name=joint.name, axis=_text(link.axis))
            if isfinite(joint.upper_rad - joint.lower_rad):
                hinge.set("range", _text([joint.lower_rad, joint.upper_rad]))
    SubElement(bodies[shape.imu_link], "site", name="imu", pos=_text(shape.imu_offset_m))
    SubElement(SubElement(root, "sensor"), "accelerometer", name="imu_lin_acc", site="imu")
    for bone in shape.bones:
        # The capsules only approximate the body, so they touch the floor and not each other.
        geom = SubElement(bodies[bone.link], "geom", size=str(bone.radius_m), contype="1", conaffinity="0")
        if max(abs(start - end) for start, end in zip(bone.start_m, bone.end_m, strict=True)) > 1e-6:
            geom.attrib |= {"type": "capsule", "fromto": _text([*bone.start_m, *bone.end_m])}
        else:
            geom.set("pos", _text(bone.start_m))
    return root


def _text(numbers: Iterable[float]) -> str:
    return " ".join(map(str, numbers))
