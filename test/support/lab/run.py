"""Runs a case: the robot at 1 kHz, a thread that runs the policy, and one that publishes its latest targets."""

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from support.lab.cases import JOINTS, Case
from support.lab.controllers import Holosoma, UnitreeStack
from support.lab.faults import Physical, level
from support.lab.plant import FIELDS, Plant

TILT_LIMIT_RAD = 1.0
STAND_KP, STAND_KD = np.r_[[300.0] * 15, [40.0] * 14], np.r_[[6.0] * 15, [2.0] * 14]
DAMPING = np.zeros(29), np.zeros(29), np.full(29, 3.0)
IMU = slice(FIELDS["quaternion"].start, FIELDS["accelerometer"].stop)


@dataclass
class Run:
    """The wire, and the truth behind it. Times are in ms from the first state, and `_s` ones from the policy's start.

    Attributes:
        states: Time, measurements, raw sticks as vx, vy and yaw rate, casing, winding, fault codes and volts.
        commands: Time, targets, kp and kd.
        ticks: For each step of the policy: its time, its observation, the age of its state, and its command.
        base: Every 10 ms: time, qpos and qvel of the base.
    """

    case: Case
    start_ms: int
    states: list = field(default_factory=list)
    commands: list = field(default_factory=list)
    ticks: list = field(default_factory=list)
    base: list = field(default_factory=list)
    charge: int = 0
    t0_ms: int = 0
    tilted: bool = False
    fell_s: float | None = None
    stumbled: bool = False

    @property
    def sensor_age_s(self):
        return np.array([tick[2] for tick in self.ticks])

    @property
    def command(self):
        return np.array([tick[3] for tick in self.ticks])


def simulate(case, policies):
    """`policies` is the folder that holds unitree_rl_lab/ and unitree_rl_mjlab/. The latter has the plant's model."""
    random = np.random.default_rng([case.seed, 1])
    fault = {each.cause: each for each in case.faults}.get
    if case.policy == "holosoma":
        controller = Holosoma()
    else:
        controller = UnitreeStack(policies / case.policy, case.softness, fault("deployment_mismatch"))
    plant = Plant(policies / "unitree_rl_mjlab/g1.xml", case, controller.pose, random)
    physical = Physical(plant, case.faults, random)
    run = Run(case, round(case.stand_s * 1000), charge=int(physical.charge))
    run.t0_ms = run.start_ms + round(case.trigger_s * 1000)
    latest = applied = controller.pose, STAND_KP, STAND_KD
    if bad := fault("bad_start"):
        latest = applied = _bad_pose(plant, controller.pose, bad), STAND_KP, STAND_KD
    held = plant.data.qpos[:7].copy()
    plant.drive(*applied)
    plant.step()
    sticks, computed, under_way, times_ms, next_tick_ms = np.zeros(3), deque(), deque(), [], run.start_ms
    published = None

    def active(cause, lasts_its_size=False):
        found = fault(cause)
        over = found and lasts_its_size and time_s >= found.start_s + found.size
        return found if found and level(found, time_s) and not over else None

    for now_ms in range(10**6):
        time_s = (now_ms - run.start_ms) / 1000
        if now_ms > run.t0_ms + case.post_s * 1000 + 30:
            return run
        wanted = next((np.array(command) for from_s, command in case.sticks[::-1] if time_s >= from_s), np.zeros(3))
        dropout, stall = active("sensor_dropout", True), active("controller_stall", True)
        if now_ms % (1000 // case.state_hz) == 0 and not (dropout and dropout.form == "silent"):
            row = plant.measure()
            if dropout:
                row[IMU] = run.states[-1][1][IMU]
            raw = np.zeros(3, np.float32) if case.keyboard else wanted.astype(np.float32)
            run.states.append((now_ms, row, raw, *physical.temperatures(time_s), physical.codes.copy(), physical.volts))
            times_ms.append(now_ms)

        # The controller sees a state 1 to 3 ms after it was measured.
        late = active("sensor_latency")
        seen_ms = now_ms - int(random.integers(1, 4)) - (round(late.size * 1000) if late else 0)
        seen = run.states[max(bisect_right(times_ms, seen_ms) - 1, 0)]
        sticks = 0.97 * sticks + 0.03 * np.where(abs(seen[2]) < 0.01, 0, seen[2])
        if stall:
            next_tick_ms = now_ms + 1
        if now_ms >= next_tick_ms and not run.tilted:
            state = {name: seen[1][place] for name, place in FIELDS.items()}
            targets = _with_faults(controller.step(state, wanted if case.keyboard else sticks), active)
            computed.append((now_ms + int(random.integers(1, 3)), targets))
            run.ticks.append((now_ms, controller.observation, (now_ms - seen[0]) / 1000, controller.command))
            next_tick_ms += round(controller.period_s * 1000)
        if computed and computed[0][0] <= now_ms:
            latest = computed.popleft()[1], controller.kp, controller.kd
        if run.tilted and now_ms > run.t0_ms + 4:
            latest = DAMPING

        sent = []
        due = now_ms % (1000 // case.command_hz) == 0
        if case.command_hz == 50 and time_s >= 0 and not run.tilted:  # Such a program publishes once a step.
            due = latest is not published
        if due and not (stall and stall.form == "process"):
            sent.append(published := latest)
        if (other := active("second_controller")) and now_ms % round(1000 / other.size) == 0:
            sent.insert(int(random.integers(2)), (controller.pose + 0.02 * np.sin(time_s), STAND_KP / 2, STAND_KD / 2))
        slow = active("actuator_latency")
        for command in sent:
            run.commands.append((now_ms, *command))
            under_way.append((now_ms + round(1000 * (case.actuator_delay_s + (slow.size if slow else 0))), command))
        changed = physical.update(time_s)
        # What is measured at the next step's start already shows the command.
        while under_way and under_way[0][0] <= now_ms + 1:
            command = under_way.popleft()[1]
            applied, changed = command, changed or command is not applied
        if changed:
            plant.drive(*applied)
        if time_s < 0:
            _hold(plant, held, firmly=bool(bad))
        elif time_s == 0:
            plant.data.qfrc_applied[:] = 0
        plant.step()
        _watch(run, plant, now_ms, time_s)
    raise AssertionError("the run did not end")


def _with_faults(targets, active):
    if broken := active("non_finite"):
        targets[JOINTS.index(broken.joint) if broken.joint else slice(None)] = np.nan
    if wild := active("command_out_of_range"):
        targets[JOINTS.index(wild.joint)] = wild.size
    return targets


def _bad_pose(plant, pose, fault):
    pose = pose.copy()
    if fault.form == "pose":  # One leg is drawn up and the other is out to the side, as on a gantry.
        pose[[0, 3, 7]] += np.array([-1.5, 2, -0.8]) * fault.size
    plant.place(pose, plant.heading_rad, fault.size * (fault.form == "tilt"), fault.angle_rad)
    return pose


def _hold(plant, held, *, firmly):
    """Until the policy starts, somebody steadies the robot. In a bad start they hold it up."""
    data = plant.data
    w, x, y, z = held[3:]
    turned = np.array([[-x, w, z, -y], [-y, -z, w, x], [-z, y, -x, w]]) @ data.qpos[3:7]
    data.qfrc_applied[:3] = 2000 * (held[:3] - data.qpos[:3]) - 200 * data.qvel[:3]
    data.qfrc_applied[2] *= firmly
    data.qfrc_applied[3:6] = (-1000 * turned - 10 * data.qvel[3:6]) * firmly


def _watch(run, plant, now_ms, time_s):
    if now_ms % 10 == 0:
        run.base.append((now_ms, plant.data.qpos[:7].copy(), plant.data.qvel[:6].copy()))
    if time_s < 0 or now_ms > run.t0_ms + run.case.post_s * 1000:
        return
    tilt_rad, height_m = plant.tilt_rad, plant.data.qpos[2]
    run.stumbled |= bool(tilt_rad > 0.3 or height_m < 0.6)
    if run.fell_s is None and (tilt_rad > TILT_LIMIT_RAD or height_m < 0.35):
        run.fell_s = time_s
    if tilt_rad > TILT_LIMIT_RAD and not run.tilted:
        run.tilted, run.t0_ms = True, now_ms
