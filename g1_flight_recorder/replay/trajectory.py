"""A lane's trajectory as a bundle, so that it can be watched in a report."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import Bundle, open_bundle
from g1_flight_recorder.cdr.encode import by_letter
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.robot import RobotSettings
from g1_flight_recorder.replay.physics.evidence import fall_guards, save_run, simulated_profile
from g1_flight_recorder.robots.model_file import describe_model
from g1_flight_recorder.robots.shipped import robot_with_joints
from g1_flight_recorder.sim.loop import Supervisor
from g1_flight_recorder.sim.messages import Message, message, odometry
from g1_flight_recorder.sim.world import RobotAtRest, World
from g1_state_tools.lanes.mujoco_backend import load_model
from g1_state_tools.lanes.mujoco_state import joint_places
from g1_state_tools.lanes.mujoco_transfer import plain_name
from g1_state_tools.store import trajectory
from g1_state_tools.store.lane_files import lane_format
from g1_state_tools.store.start_state import open_lane_file

MAX_TRAJECTORY_S, MOST_HZ = 600.0, 100.0
TOPICS = ("/imu", "/joint_states", "/odom")
REMARK = "This is a lane's trajectory, which holds the robot's motion and not what its sensors or its policy gave."


@contextmanager
def trajectory_as_bundle(path: Path) -> Iterator[Bundle]:
    """A bundle with the motion of the trajectory's robot, which lasts until the block ends.

    Its trigger is the robot's fall, or else the trajectory's end.

    Raises:
        G1Error: The file is not a MuJoCo lane's trajectory, or holds no robot with a floating base.
    """
    if lane_format(path) != trajectory.FORMAT:
        raise G1Error(f"{path} is neither a bundle nor a lane's trajectory.")
    with open_lane_file(path) as file:
        rollout = trajectory.Trajectory(file)
        if (simulator := rollout.scene.simulator) != "mujoco":
            raise G1Error(f"{path} is a trajectory of {simulator}. Only a MuJoCo lane's can be shown.")
        if not 0 < (length_s := (rollout.rows - 1) / rollout.rate_hz) <= MAX_TRAJECTORY_S:
            raise G1Error(f"{path} lasts {length_s:g} s. A report shows from one step to {MAX_TRAJECTORY_S:g} s.")
        every = max(round(rollout.rate_hz / MOST_HZ), 1)
        rate_hz, rows = rollout.rate_hz / every, [rollout.values(name)[::every] for name in ("time", "qpos", "qvel")]
        settings, joints = _robot(path, rollout)
    world, columns = _world(path, settings, joints)
    times_ns = [to_ns(time_s) for time_s in rows[0].ravel().tolist()]
    run = Supervisor(_profile(settings, world, rate_hz, length_s), times_ns[0])
    for now_ns, qpos, qvel in zip(times_ns, rows[1][:, columns[0]], rows[2][:, columns[1]], strict=True):
        world.data.qpos[:7], world.data.qpos[world.angles] = qpos[:7], qpos[7:]
        world.data.qvel[:6], world.data.qvel[world.speeds] = qvel[:6], qvel[6:]
        run.publish(_motion(world, now_ns))
        run.judge(now_ns)
    with TemporaryDirectory() as folder:
        yield open_bundle(save_run(run, Path(folder), path.name, times_ns[-1], [REMARK], None))


def _robot(path: Path, rollout: trajectory.Trajectory) -> tuple[RobotSettings, list[dict[str, Any]]]:
    """A shipped robot is known by its joints, so it needs no model that only one MuJoCo version can read."""
    joints = rollout.scene.recipe.get("joints", [])
    if shipped := robot_with_joints([plain_name(each["name"]) for each in joints if np.diff(each["qvel"]) == 1]):
        return RobotSettings(name=shipped.name), joints
    model = load_model(path, rollout.scene_file(), rollout.scene.version)
    return RobotSettings.model_validate({"description": describe_model(model)}), joint_places(model)


def _world(path: Path, settings: RobotSettings, joints: list[dict[str, Any]]) -> tuple[World, list[list[int]]]:
    """A world to pose the robot in, and the columns of `qpos` and of `qvel` that hold its base and its joints."""
    robot = settings.resolve()
    named = {name: joint for joint in joints for name in (plain_name(joint["name"]), joint["name"])}
    own = [named[name] for name in robot.joint_names if name in named] if robot else []
    # MuJoCo lists a tree's joints together, after its free joint.
    before = joints[: min((joints.index(joint) for joint in own), default=0)]
    if not (robot and len(own) == len(robot.joints) and before and np.diff(before[-1]["qvel"]) == 6):
        raise G1Error(f"{path} has no robot with a floating base and named joints, so there is nothing to draw.")
    none = np.zeros(len(own))
    columns = [[at for joint in (before[-1], *own) for at in range(*joint[part])] for part in ("qpos", "qvel")]
    return World(deployment=RobotAtRest(robot, none, none, none, 0)), columns


def _profile(settings: RobotSettings, world: World, rate_hz: float, length_s: float) -> Profile:
    profile = simulated_profile(settings, fall_guards(world))
    channels = tuple(each.model_copy(update={"rate_hz": rate_hz}) for each in profile.channels if each.topic in TOPICS)
    return profile.model_copy(update={"channels": channels, "post_window_s": length_s, "max_incident_s": 2 * length_s})


def _motion(world: World, now_ns: int) -> Iterator[Message]:
    (turn, gyro), data = world.imu_motion(), world.data
    motion = {"orientation": by_letter("wxyz", turn), "angular_velocity": by_letter("xyz", gyro)}
    # By ROS's convention, this says that there is no accelerometer.
    yield message("/imu", now_ns, world.imu_link, **motion, linear_acceleration_covariance=[-1.0] + [0.0] * 8)
    joints = {"position": data.qpos[world.angles], "velocity": data.qvel[world.speeds]}
    yield message("/joint_states", now_ns, name=world.robot.joint_names, **joints)
    yield odometry(world, now_ns)
