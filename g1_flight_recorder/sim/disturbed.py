"""What disturbances do to any controller: how old its readings are, when it stalls, and what it sends."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.robots import Robot
from g1_flight_recorder.sim import disturbances as kinds
from g1_flight_recorder.sim.demo import CONTROLLER
from g1_flight_recorder.sim.effects import joints_of
from g1_flight_recorder.sim.faults import Fault
from g1_flight_recorder.sim.link import SensorLink
from g1_flight_recorder.sim.loop import TickController
from g1_flight_recorder.sim.records import Command, Drive, ImuReading, JointReading
from g1_flight_recorder.sim.timetable import Timetable


class DisturbedController(TickController):
    """A controller that a fault acts on. A subclass turns readings into a drive.

    Attributes:
        sent: The last drive that it sent.
    """

    def __init__(self, robot: Robot, fault: Fault, run_id: str = "run") -> None:
        self.robot, self.run_id = robot, run_id
        self.link = SensorLink()
        self.sent: Drive | None = None
        self.fault = fault

    @property
    def fault(self) -> Fault:
        """What is done to it. It can be swapped at any time."""
        return self._fault

    @fault.setter
    def fault(self, fault: Fault) -> None:
        self._fault, self._timetable = fault, Timetable(fault.disturbances(self.robot))
        self.link.suit(self._timetable.disturbances)

    @abstractmethod
    def drive_for(self, now_ns: int, imu: ImuReading, joints: JointReading) -> Drive:
        """What the controller means to send."""

    def command(self, now_ns: int) -> Command | None:
        if self.acting(kinds.LoopStall, now_ns):
            return None
        imu, joints = self.readings(now_ns)
        self.sent = self._corrupted(self.drive_for(now_ns, imu, joints), now_ns)
        return Command(CONTROLLER, self.run_id, now_ns // self.period_ns, self.sent)

    def readings(self, now_ns: int) -> tuple[ImuReading, JointReading]:
        """The newest readings that have reached it."""
        return self.link.newest(now_ns - self.delay_ns(now_ns))

    def delay_ns(self, now_ns: int) -> int:
        """The age of the newest reading that can have reached it. A delay that begins holds the readings back."""
        delays = self.acting(kinds.SensorDelay, now_ns)
        since_ns = [np.inf if each.start_s is None else now_ns - to_ns(each.start_s) for each in delays]
        return int(max((min(to_ns(each.size), ns) for each, ns in zip(delays, since_ns, strict=True)), default=0))

    def acting(self, kind: type[kinds.Same], now_ns: int) -> list[kinds.Same]:
        """Its disturbances of one kind that act at a time."""
        self._timetable.move_to(now_ns)
        return self._timetable.acting(kind)

    def _corrupted(self, drive: Drive, now_ns: int) -> Drive:
        wrong, broken = self.acting(kinds.WrongTarget, now_ns), self.acting(kinds.NonFiniteTargets, now_ns)
        if not (wrong or broken):
            return drive
        values = np.array(drive)
        for target in wrong:
            which = joints_of(self.robot, target.joint)
            values[0, which] = target.size + (0.0 if target.absolute else values[0, which])
        # MuJoCo can't take a NaN, so the command says what the motor does with one.
        for each in broken:
            which = joints_of(self.robot, each.joint)
            if each.hold:
                values[:, which] = np.array(self.sent or drive)[:, which]
            else:
                values[2:, which] = 0
        return Drive(*values)
