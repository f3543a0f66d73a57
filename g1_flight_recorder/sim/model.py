"""The MuJoCo G1: the maker's model, with a floor and a torque motor for each joint."""

from __future__ import annotations

from typing import TYPE_CHECKING
from xml.etree import ElementTree

from g1_common.errors import require
from g1_flight_recorder.robots.joints import JOINTS
from g1_flight_recorder.sim import assets

if TYPE_CHECKING:
    import mujoco
else:
    mujoco = require("mujoco", extra="sim")

PHYSICS_STEP_NS = 2_000_000


def model_xml() -> str:
    """The whole model as MJCF that needs no other file."""
    root = ElementTree.parse(assets.fetch(assets.MODEL)).getroot()
    for parent in list(root.iter()):
        # The meshes are only for looks, and have no mass.
        parent[:] = [child for child in parent if child.tag != "mesh" and "mesh" not in child.attrib]
    ElementTree.SubElement(root, "option", timestep=str(PHYSICS_STEP_NS / 1e9), integrator="implicitfast")
    ElementTree.SubElement(next(root.iter("worldbody")), "geom", name="floor", type="plane", size="0 0 0.05")
    hinges = {element.get("name"): element for element in root.iter("joint")}
    motors = ElementTree.SubElement(root, "actuator")
    for joint in JOINTS:
        hinges[joint.name].set("armature", str(joint.armature_kg_m2))
        torque_range = f"{-joint.torque_limit_nm} {joint.torque_limit_nm}"
        ElementTree.SubElement(motors, "motor", name=joint.name, joint=joint.name, ctrlrange=torque_range)
    return ElementTree.tostring(root, encoding="unicode")


def load_model() -> mujoco.MjModel:
    """The compiled model. After the floating base, its joints and motors are in slot order."""
    return mujoco.MjModel.from_xml_string(model_xml())
