"""What is known of each robot. It loads with NumPy alone."""

from g1_flight_recorder.robots.robot import Joint, Robot
from g1_flight_recorder.robots.shipped import RobotError, find_robot, shipped_robot

__all__ = ["Joint", "Robot", "RobotError", "find_robot", "shipped_robot"]
