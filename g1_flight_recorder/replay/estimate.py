"""A state of the simulated robot from what a real one measures, with all that had to be assumed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.replay.history import MAX_AGE_NS, ControllerHistory, Times
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.robots.quaternions import multiply, rotate
from g1_flight_recorder.signals import Signal
from g1_flight_recorder.signals.leg_odometry import estimate_base
from g1_flight_recorder.sim import disturbances as kinds
from g1_flight_recorder.sim.effects import joints_of
from g1_flight_recorder.sim.link import SensorLink
from g1_flight_recorder.sim.model import as_modelled
from g1_flight_recorder.sim.records import PHYSICS_STEP_NS, Command, Drive, ImuReading, JointReading
from g1_flight_recorder.sim.world import World, imu_turn

MODEL_DIFFERENCES = (
    "The model has its maker's masses, no payload and no hands, and stands on a flat, rigid floor.",
    "Its motors give the commanded torque up to their limit, with no backlash or heat. Its sensors have no noise.",
)
NEEDED = ("joint_position", "orientation")
# Where neither a deployment nor the commands give gains, the motors hold their pose with these.
HOLDING_KP, HOLDING_KD = 40.0, 2.0


def motor_ratings(robot: Robot) -> list[kinds.Disturbance]:
    """How the motors of a robot, at its hardware revision, differ from those of its model."""
    return [
        kinds.MotorRating(joint=own.name, size=own.torque_limit_nm, armature_kg_m2=own.armature_kg_m2)
        for own, modelled in zip(robot.joints, as_modelled(robot).joints, strict=True)
        if (own.torque_limit_nm, own.armature_kg_m2) != (modelled.torque_limit_nm, modelled.armature_kg_m2)
    ]


class StateEstimator:
    """Sets a world to what was measured at a window time, which becomes the world's time 0."""

    def __init__(self, history: ControllerHistory) -> None:
        self.history = history

    def span_ns(self) -> tuple[int, int]:
        """The first and the last window time for which a state can be estimated.

        Raises:
            G1Error: The recording lacks the orientation or the legs' joints.
        """
        robot, (joints, turn) = self.history.robot, map(self.history.measured, NEEDED)
        if not (joints and turn):
            missing = [name for name in NEEDED if not self.history.measured(name)]
            raise G1Error(f"The bundle has no {' and no '.join(missing)}, so the robot's state can't be estimated.")
        legs = [joint.name for joint in robot.joints if joint.group == "legs" and not joint.linkage_motor]
        if missing := [name for name in legs or robot.joint_names[:1] if name not in joints.labels]:
            raise G1Error(f"joint_position has no {missing[0]}, so the state of {robot.name} can't be estimated.")
        times_ns = joints.time_ns, turn.time_ns
        return int(max(times.min() for times in times_ns)), int(min(times.max() for times in times_ns))

    def place(self, world: World, time_ns: int) -> list[str]:
        """Give the world the measured motion and the commands in force. Returns what was assumed.

        The world's fault says which sensors were off, and how long commands took.

        Raises:
            G1Error: The joints or the orientation were not measured shortly before that time.
        """
        history, data, pose = self.history, world.data, world.deployment.rest_pose
        if not all(history.is_recent(name, time_ns) for name in NEEDED):
            raise G1Error(
                f"The joints and the orientation were not both measured in the {MAX_AGE_NS / 1e9:g} s before "
                f"{(time_ns - history.signals.t0_ns) / 1e9:+.3f} s. Choose another time."
            )
        turn, gyro, angles, speeds = (values[0] for values in history.sensors(np.array([time_ns]), pose)[:4])
        disturbances = world.fault.disturbances(world.robot)
        for bias in kinds.acting(disturbances, kinds.EncoderBias, 0):
            angles[joints_of(world.robot, bias.joint)] -= bias.size
        for tilt in kinds.acting(disturbances, kinds.ImuTilt, 0):
            turn, gyro = multiply(turn, imu_turn(tilt) * [1, -1, -1, -1]), rotate(imu_turn(tilt), gyro)
        data.qpos[world.angles], data.qvel[world.speeds] = angles, speeds
        world.set_imu_motion(turn, gyro)
        velocity, source = world.put_on_floor(), "set so that the lowest foot doesn't slip"
        if (base := self._base_velocity) and abs(base.time_ns - time_ns).min() <= MAX_AGE_NS:
            velocity = base.values[max(int(base.rows_at(time_ns)), 0)]
            source = "inferred from the legs and the IMU" if base.inferred else ""
        world.set_base_velocity(velocity)

        assumed = ["The floor is level, and the robot's lowest point touches it."]
        assumed += [f"The base's linear velocity was not measured. It is {source}."] if source else []
        assumed += [
            f"{name} was not measured, and is zero."
            for name in ("joint_velocity", "angular_velocity")
            if not history.measured(name)
        ]
        labels = history.signals["joint_position"].labels
        if absent := [name for name in world.robot.joint_names if name not in labels]:
            assumed.append(f"These joints were not measured, and rest in their default pose: {', '.join(absent)}.")
        return assumed + self._take_commands(world, time_ns, disturbances)

    def readings(self, world: World, time_ns: int) -> SensorLink:
        """The readings that are on their way to the controller, under the longest delay in the world's fault."""
        delays = kinds.acting(world.fault.disturbances(world.robot), kinds.SensorDelay, 0)
        longest_ns = to_ns(max((each.size for each in delays), default=0.0))
        link, ago_ns = SensorLink(), np.arange(-(longest_ns // -PHYSICS_STEP_NS), 0, -1) * PHYSICS_STEP_NS
        link.suit(delays)
        times_ns: Times = time_ns - ago_ns
        rows = zip(ago_ns.tolist(), *self.history.sensors(times_ns, world.deployment.rest_pose)[:4], strict=True)
        for age_ns, turn, gyro, angles, speeds in rows:
            link.add(ImuReading(-age_ns, turn, gyro))
            link.add(JointReading(-age_ns, angles, speeds))
        return link

    def _take_commands(self, world: World, time_ns: int, disturbances: Sequence[kinds.Disturbance]) -> list[str]:
        history, rest = self.history, world.drive
        hold = rest._replace(position=world.data.qpos[world.angles].copy())
        delay_ns = to_ns(max((each.size for each in kinds.acting(disturbances, kinds.ActuatorDelay, 0)), default=0.0))
        sent = history.drives(time_ns - delay_ns - MAX_AGE_NS, time_ns - 1, hold)
        in_force: Drive = next((drive for at_ns, drive in sent[::-1] if at_ns + delay_ns <= time_ns), hold)
        last = in_force
        world.apply(Command("recorded", "", 0, in_force))
        for at_ns, drive in sent:
            if at_ns + delay_ns > time_ns and not np.array_equal(drive, last):
                world.send(Command("recorded", "", 0, last := drive), at_ns + delay_ns - time_ns)
        return [] if sent else ["No command was recorded at that time, so the motors hold the measured pose."]

    @cached_property
    def _base_velocity(self) -> Signal | None:
        history = self.history
        if measured := history.measured("base_velocity"):
            return measured
        inferred = estimate_base(history.robot, history.signals.get)
        return inferred and inferred.velocity
