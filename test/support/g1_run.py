"""A run of the MuJoCo G1 as arrays, for tests of the real robot's wire: two seconds of walking, then a fall."""

from functools import cache

import numpy as np

from g1_flight_recorder.sim.controller import SimController
from g1_flight_recorder.sim.faults import Fault
from g1_flight_recorder.sim.world import World

FIRST_TICK, PUSH_TICK, END_TICK = 100, 200, 300
STEPS_PER_TICK = 10


@cache
def g1_run():
    """`imu` and `joints` (position, velocity, torque) for each 2 ms step; the rest for each 20 ms tick."""
    world, controller = World(Fault("push", PUSH_TICK / 50, 0.2, 600.0)), SimController()
    rows = {name: [] for name in ("imu", "joints", "drive", "observation", "action")}
    for tick in range(END_TICK):
        if tick == FIRST_TICK:
            rows = {name: [] for name in rows}
        controller.link.add(world.imu())
        controller.link.add(world.joints())
        command, output = controller.command(world.now_ns), controller.step.output
        for name, value in {"drive": command.drive, "observation": output.observation, "action": output.action}.items():
            rows[name].append(value)
        for ack in world.run_tick(command):
            if not ack:
                imu, joints = world.imu(), world.joints()
                rows["imu"].append(np.concatenate([imu.quaternion_wxyz, imu.gyro, world.acceleration()]))
                rows["joints"].append([joints.position, joints.velocity, world.data.ctrl.copy()])
    arrays = {name: np.array(values) for name, values in rows.items()}
    pose = controller.deployment.rest_pose
    return {**arrays, "default_pose": pose, "walking_steps": (PUSH_TICK - FIRST_TICK) * STEPS_PER_TICK}
