"""Describes a robot from its URDF or MJCF file, which MuJoCo reads. Meshes are not needed, and not read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from g1_common.errors import name_some, require
from g1_flight_recorder.robots.kinematics import UNTURNED, Bone, Foot, Kinematics, Link
from g1_flight_recorder.robots.quaternions import Array, multiply, rotate
from g1_flight_recorder.robots.shipped import RobotError

mujoco = require("mujoco", extra="sim")

MAX_MODEL_BYTES = 16 << 20
# The thickness of a link that has no shape but a mesh, as a share of the longest link.
BONE_RADIUS_SHARE = 0.08
# With every joint at zero, the limbs that end within this share of the robot's height of its lowest point are legs.
FOOT_LEVEL_SHARE = 0.1


def describe_model_file(path: Path, feet: Sequence[str] = ()) -> dict[str, Any]:
    """The description of the robot in a file. `feet` names its feet's links, which are otherwise the lowest ones.

    Raises:
        RobotError: MuJoCo can't read the file, or it holds no robot.
    """
    if not path.is_file():
        raise RobotError(f"{path} is not a file")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise RobotError(f"{path} is larger than {MAX_MODEL_BYTES >> 20} MiB")
    if path.suffix.lower() == ".xacro":
        raise RobotError(f"{path} is a xacro file. Expand it first: xacro {path.name} > robot.urdf")
    try:
        document = ElementTree.parse(path).getroot()
        spec = (
            mujoco.MjSpec.from_string(_bare(document))
            if document.tag == "robot"
            else mujoco.MjSpec.from_file(str(path))
        )
        for geom in list(spec.geoms):
            if geom.type == mujoco.mjtGeom.mjGEOM_MESH or geom.meshname:
                spec.delete(geom)
            else:
                geom.material = ""
        for asset in (*spec.meshes, *spec.skins, *spec.materials, *spec.textures, *spec.pairs, *spec.sensors):
            spec.delete(asset)
        # Fixed links stay, since a foot or an IMU often is one. A URDF's root would otherwise become the world.
        spec.compiler.fusestatic = False
        spec.compiler.balanceinertia = True
        spec.compiler.boundmass, spec.compiler.boundinertia = 1e-6, 1e-12
        model = spec.compile()
    except (ValueError, ElementTree.ParseError) as error:
        raise RobotError(f"{path} can't be read as URDF or MJCF: {' '.join(str(error).split())}") from None
    description = describe_model(model, feet)
    # MuJoCo passes over a URDF's speed limits.
    speeds = {
        joint.get("name"): limit for joint in document.findall("joint") for limit in joint.findall("limit[@velocity]")
    }
    for joint in description["joints"]:
        if joint["name"] in speeds and (speed := float(speeds[joint["name"]].attrib["velocity"])) > 0:
            joint["speed_limit_rad_s"] = speed
    return description


def _bare(urdf: ElementTree.Element) -> str:
    """A URDF without what is only for looks. MuJoCo refuses some of that, as in Unitree's own Go2."""
    for parent in list(urdf.iter()):
        parent[:] = [child for child in parent if child.tag not in ("visual", "material", "gazebo", "mujoco")]
    return ElementTree.tostring(urdf, encoding="unicode")


def describe_model(model: Any, feet: Sequence[str] = ()) -> dict[str, Any]:
    """The description of the robot in a compiled MuJoCo model: the tree of bodies that has the most hinges."""
    hinges = np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE)
    if not len(hinges):
        raise RobotError("the model has no revolute joint")
    root = int(np.bincount(model.body_rootid[model.jnt_bodyid[hinges]]).argmax())
    bodies = [int(body) for body in np.flatnonzero(model.body_rootid == root)]
    # Joints of the root itself place the robot in the world.
    own = {body: [int(j) for j in hinges if model.jnt_bodyid[j] == body != root] for body in bodies}
    links = [link for body in bodies for link in _links(model, body, own[body], is_root=body == root)]
    joints = [_joint(model, joint) for body in bodies for joint in own[body]]
    shapes = [bone for geom in range(model.ngeom) if model.geom_bodyid[geom] in own for bone in _capsules(model, geom)]
    kinematics = Kinematics(tuple(joint["name"] for joint in joints), tuple(links), (), (), links[0].name, (0, 0, 0))
    bones = [bone._replace(joints=_moved_by(kinematics, bone.link)) for bone in (*shapes, *_sticks(links, shapes))]
    return {
        "joints": joints,
        "links": [_plain(link) for link in links],
        "bones": [_plain(bone) for bone in bones],
        "feet": [_plain(foot) for foot in _feet(kinematics, bones, feet)],
    }


def _plain(record: Link | Bone | Foot) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return (np.round(value, 8) + 0.0).tolist() if isinstance(value, (float, np.ndarray)) else value

    return {key: plain(value) for key, value in record._asdict().items() if value is not None}


def _name(part: Any, kind: str) -> str:
    return str(part.name or f"{kind}_{part.id}")


def _joint(model: Any, number: int) -> dict[str, Any]:
    joint = model.joint(number)
    found = {"name": _name(joint, "joint"), "armature_kg_m2": float(joint.armature[0])}
    if joint.limited[0]:
        found |= {"lower_rad": float(joint.range[0]), "upper_rad": float(joint.range[1])}
    limits_nm = [abs(model.jnt_actfrcrange[number]).max()] if model.jnt_actfrclimited[number] else []
    for motor in map(model.actuator, range(model.nu)):
        if motor.trntype[0] == mujoco.mjtTrn.mjTRN_JOINT and motor.trnid[0] == number:
            if motor.forcelimited[0]:
                limits_nm.append(abs(motor.forcerange * motor.gear[0]).max())
            if motor.ctrllimited[0] and motor.biastype[0] == mujoco.mjtBias.mjBIAS_NONE:
                limits_nm.append(abs(motor.ctrlrange * motor.gainprm[0] * motor.gear[0]).max())
    return found | ({"torque_limit_nm": float(min(limits_nm))} if limits_nm else {})


def _links(model: Any, number: int, joints: Sequence[int], *, is_root: bool) -> list[Link]:
    """A link turns about its own origin, so a body with several joints, or one off its origin, takes several links."""
    body = model.body(number)
    name, links = _name(body, "body"), []
    parent: str | None = _name(model.body(body.parentid[0]), "body")
    offset_m, turn, anchor_m = body.pos, body.quat, np.zeros(3)
    for joint in map(model.joint, joints):
        half = -joint.qpos0[0] / 2
        at_zero = multiply(turn, [np.cos(half), *np.sin(half) * joint.axis])
        place_m = offset_m + rotate(turn, joint.pos - anchor_m)
        links.append(
            Link(f"{name}:{_name(joint, 'joint')}", parent, _name(joint, "joint"), place_m, at_zero, joint.axis)
        )
        parent, offset_m, turn, anchor_m = links[-1].name, np.zeros(3), np.array(UNTURNED), joint.pos
    if is_root:
        links = [Link(name)]
    elif not joints or anchor_m.any():
        links.append(Link(name, parent, None, offset_m - anchor_m, turn))
    axes = rotate(body.iquat, np.eye(3))
    inertia = (axes.T * body.inertia @ axes)[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
    mass = {"mass_kg": float(body.mass[0]), "centre_of_mass_m": body.ipos, "inertia_kg_m2": inertia}
    return [*links[:-1], links[-1]._replace(name=name, **mass)]


def _capsules(model: Any, number: int) -> Iterator[Bone]:
    """Capsules that fill a sphere, a capsule, a cylinder or a box. A flat box takes two, along its long edges."""
    geom, kinds = model.geom(number), mujoco.mjtGeom
    radius_m, half_m = geom.size[:2]
    half_sides_m = {
        kinds.mjGEOM_SPHERE: [radius_m] * 3,
        kinds.mjGEOM_CAPSULE: [radius_m, radius_m, half_m + radius_m],
        kinds.mjGEOM_CYLINDER: [radius_m, radius_m, half_m],
        kinds.mjGEOM_BOX: geom.size,
        kinds.mjGEOM_ELLIPSOID: geom.size,
    }.get(kinds(geom.type[0]))
    if half_sides_m is None:
        return
    order = np.argsort(half_sides_m, kind="stable")
    thin_m, middle_m, long_m = np.array(half_sides_m)[order]
    across, along = rotate(geom.quat, np.eye(3)[order[1:]]) * [[middle_m - thin_m], [long_m - thin_m]]
    for side in (-1, 1) if middle_m > 1.2 * thin_m else (0,):
        centre_m = geom.pos + side * across
        yield Bone(_name(model.body(geom.bodyid[0]), "body"), centre_m - along, centre_m + along, float(thin_m))


def _sticks(links: Sequence[Link], shapes: Sequence[Bone]) -> Iterator[Bone]:
    """For each link with no shape, capsules to its children, or through its centre of mass if it has none."""
    radius_m = max(BONE_RADIUS_SHARE * float(max(np.linalg.norm(link.offset_m) for link in links)), 0.005)
    for link in links:
        if link.mass_kg and all(bone.link != link.name for bone in shapes):
            ends_m = [np.array(child.offset_m) for child in links if child.parent == link.name]
            for end_m in ends_m or [2 * np.array(link.centre_of_mass_m)]:
                if np.linalg.norm(end_m) > radius_m or (link.joint and not ends_m):
                    yield Bone(link.name, np.zeros(3), end_m, radius_m)


def _moved_by(kinematics: Kinematics, link: str) -> list[str]:
    return [each.joint for each in kinematics.chain(link) if each.joint][-1:]


def _feet(kinematics: Kinematics, bones: Sequence[Bone], named: Sequence[str]) -> list[Foot]:
    if unknown := [link for link in named if all(bone.link != link for bone in bones)]:
        shaped = name_some(list(dict.fromkeys(bone.link for bone in bones)), 40)
        raise RobotError(f"{unknown[0]} can't be a foot. The links that have a shape are: {shaped}")
    poses = kinematics.link_poses(np.zeros((1, len(kinematics.joint_names))))
    lowest_m: dict[str, float] = {}
    for bone in bones:
        heights_m = [kinematics.point_on(poses, bone.link, end)[0, 2] for end in (bone.start_m, bone.end_m)]
        lowest_m[bone.link] = min(lowest_m.get(bone.link, np.inf), min(heights_m) - bone.radius_m)
    if not named:
        inner = {link.joint for each in kinematics.links if each.joint for link in kinematics.chain(each.name)[:-1]}
        level_m = min(lowest_m.values(), default=0.0) + FOOT_LEVEL_SHARE * np.ptp(poses.position_m[..., 2])
        # Of the links that a limb's last joint moves, the lowest is written last.
        by_limb = {
            joint: link
            for link in sorted(lowest_m, key=lowest_m.__getitem__, reverse=True)
            for joint in _moved_by(kinematics, link)
            if joint not in inner and lowest_m[link] <= level_m
        }
        named = list(by_limb.values())

    def front_then_left(link: str) -> tuple[float, float]:
        x, y, _ = poses.position_m[0, kinematics.link_names.index(link)]
        return -round(x, 1), -y

    return [_foot(link, [bone for bone in bones if bone.link == link]) for link in sorted(named, key=front_then_left)]


def _foot(link: str, bones: Sequence[Bone]) -> Foot:
    ends_m: Array = np.array([end for bone in bones for end in (bone.start_m, bone.end_m)])
    radii_m = np.repeat([bone.radius_m for bone in bones], 2)
    bottoms_m = ends_m[:, 2] - radii_m
    touching = bottoms_m <= bottoms_m.min() + 0.002
    centre_m = ends_m[touching].mean(axis=0)
    if np.ptp(ends_m[touching], axis=0).max() < radii_m[touching].max():
        return Foot(link, centre_m, float(radii_m[touching].max()))
    return Foot(link, np.array([*centre_m[:2], bottoms_m.min()]))
