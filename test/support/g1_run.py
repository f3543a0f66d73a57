"""A run of the MuJoCo G1 as arrays, for tests of the real robot's wire: two seconds of walking, then a fall."""

from functools import cache

import numpy as np

from g1_flight_recorder.message_codes import GRANTED
from g1_flight_recorder.safety.arbiter import Grant
from g1_flight_recorder.sim.controller import SimController
from g1_flight_recorder.sim.faults import Fault
from g1_flight_recorder.sim.records import DEFAULT_POSE, Command
from g1_flight_recorder.sim.world import STEPS_PER_TICK, World

FIRST_TICK, PUSH_TICK, END_TICK = 100, 200, 300


@cache
def g1_run():
    """`imu` and `joints` (position, velocity, torque) for each 2 ms step; the rest for each 20 ms tick."""
    world, controller = World(Fault("push", PUSH_TICK / 50, 0.2, 600.0)), SimController()
    rows = {name: [] for name in ("imu", "joints", "drive", "observation", "action")}
    for tick in range(END_TICK):
        if tick == FIRST_TICK:
            rows = {name: [] for name in rows}
        controller.hear(Grant(1, GRANTED, 1.0, "", 10**9, world.now_ns))
        step = controller.tick(world.now_ns, (world.imu(), world.joints()))
        for name, value in {"drive": step.drive, "observation": step.observation, "action": step.raw_action}.items():
            rows[name].append(value)
        for ack in world.run_tick(Command("test", "", tick, step.drive)):
            if not ack:
                imu, joints = world.imu(), world.joints()
                rows["imu"].append(np.concatenate([imu.quaternion_wxyz, imu.gyro, world.acceleration()]))
                rows["joints"].append([joints.position, joints.velocity, world.data.ctrl.copy()])
    arrays = {name: np.array(values) for name, values in rows.items()}
    return {**arrays, "default_pose": DEFAULT_POSE, "walking_steps": (PUSH_TICK - FIRST_TICK) * STEPS_PER_TICK}
