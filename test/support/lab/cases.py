"""What happens in one run, and seeded draws of that."""

from dataclasses import dataclass

import numpy as np

LEG = ("hip_pitch", "hip_roll", "hip_yaw", "knee", "ankle_pitch", "ankle_roll")
ARM = ("shoulder_pitch", "shoulder_roll", "shoulder_yaw", "elbow", "wrist_roll", "wrist_pitch", "wrist_yaw")
JOINTS = [f"{side}_{part}_joint" for side in ("left", "right") for part in LEG]
JOINTS += [f"waist_{axis}_joint" for axis in ("yaw", "roll", "pitch")]
JOINTS += [f"{side}_{part}_joint" for side in ("left", "right") for part in ARM]

POLICIES = ("unitree_rl_lab", "unitree_rl_mjlab", "holosoma")
MISTAKES = (
    *("joint_order", "action_scale", "default_pose", "gains", "rate", "imu_source"),
    *("quaternion_order", "term_scale", "term_order", "history_order", "other_policy"),
)
CAUSES = (
    *("deployment_mismatch", "sensor_latency", "actuator_latency", "controller_stall", "second_controller"),
    *("non_finite", "command_out_of_range", "bad_start", "weak_motor", "overheat", "motor_fault", "low_battery"),
    *("joint_friction", "encoder_offset", "imu_offset", "sensor_dropout", "push", "trip", "slip", "payload", "tether"),
    *("policy", "unknown"),
)


@dataclass(frozen=True)
class Fault:
    """One fault, from `start_s` after the policy starts. At 0 it was there all along.

    | cause | size | form |
    |---|---|---|
    | deployment_mismatch | a factor or an offset, where the kind has one | one of MISTAKES |
    | sensor_latency, actuator_latency | s, on top of the healthy delay | |
    | controller_stall | s | `thread`: the last command is repeated; `process`: none is sent |
    | sensor_dropout | s | `silent`: no states; `imu`: the IMU's values stand still |
    | second_controller | its rate in Hz | |
    | non_finite, motor_fault | | |
    | command_out_of_range | the target in rad | |
    | bad_start | rad | `tilt` of the base, or `pose` of the legs |
    | weak_motor | the share that is left, or the cap in N m | `share` or `cap` |
    | overheat, low_battery | the share of torque that is left | |
    | joint_friction | N m | |
    | encoder_offset, imu_offset | rad | |
    | push | N, for `duration_s`, towards `angle_rad` from the robot's heading | the link |
    | trip | the obstacle's height in m | |
    | slip | the floor's friction | |
    | payload | kg | |
    | tether | N | |
    """

    cause: str
    start_s: float = 0.0
    size: float = 0.0
    joint: str | None = None
    form: str = ""
    duration_s: float = np.inf
    ramp_s: float = 0.0
    angle_rad: float = 0.0


@dataclass(frozen=True)
class Case:
    """One run.

    Attributes:
        sticks: From each time on, in s after the policy starts: the command vx, vy and yaw rate.
        keyboard: The command doesn't come from the remote, whose sticks then stay at zero.
        stand_s: How long the robot stands up under fixed gains before the policy starts.
        trigger_s: When somebody freezes the recorder, if the robot has not fallen by then.
        softness: A factor on the stiffness that the deployed folder itself gives, as for a badly tuned policy.
        lost: The share of messages that the recorder misses.
        quirks: Whether the robot differs from its model, and has noise, steps and repeats in its sensors.
    """

    policy: str = "unitree_rl_lab"
    seed: int = 0
    faults: tuple[Fault, ...] = ()
    sticks: tuple[tuple[float, tuple[float, float, float]], ...] = ((0.3, (0.5, 0.0, 0.0)),)
    keyboard: bool = False
    stand_s: float = 0.2
    trigger_s: float = 4.0
    post_s: float = 1.0
    softness: float = 1.0
    state_hz: int = 500
    command_hz: int = 1000
    actuator_delay_s: float = 0.005
    lost: float = 0.0
    mode_machine: int = 5
    quirks: bool = True


def draw_case(seed):
    """A fifth are healthy, and a tenth of the others have two faults. The causes take turns, so each comes up."""
    random = np.random.default_rng(seed)
    policy = str(random.choice(POLICIES))
    cause = None if seed % 5 == 0 else CAUSES[(seed - seed // 5) % len(CAUSES)]
    if cause in ("deployment_mismatch", "policy", "unknown"):
        policy = str(random.choice(POLICIES[:2]))
    faults = [] if cause in (None, "policy", "unknown") else [_draw_fault(cause, policy, random)]
    if faults and cause != "bad_start" and random.random() < 0.1:
        others = [each for each in ("weak_motor", "actuator_latency", "payload", "push") if each != cause]
        faults.append(_draw_fault(str(random.choice(others)), policy, random))
    moving = cause in ("trip", "slip", "joint_friction", "policy", "unknown")
    sticks = [(0.3, _draw_command(random, moving))]
    if random.random() < 0.5:
        sticks.append((float(random.uniform(1.5, 5.0)), _draw_command(random, moving)))
    early = cause in ("policy", "unknown") or any(fault.start_s == 0 for fault in faults)
    case = Case(
        policy,
        seed,
        tuple(faults),
        tuple(sticks),
        keyboard=random.random() < 0.1,
        stand_s=3.0 if early else 0.2,
        trigger_s=2.0 if cause == "bad_start" else max([2.0, *(fault.start_s for fault in faults)]) + 2.5,
        softness=float(random.uniform(0.15, 0.3)) if cause in ("policy", "unknown") else 1.0,
        state_hz=int(random.choice([500, 1000])),
        command_hz=int(random.choice([1000, 500, 50], p=[0.5, 0.3, 0.2])),
        actuator_delay_s=int(random.integers(4, 7)) / 1000,
        lost=float(random.choice([0, 0, 0.005, 0.03])),
        mode_machine=int(random.choice([5, 11, 15])),
    )
    return case, [cause, *(fault.cause for fault in faults[1:])] if cause else []


def _draw_command(random, moving):
    if not moving and random.random() < 0.15:
        return 0.0, 0.0, 0.0
    return tuple(float(each) for each in random.uniform([0.4 if moving else -0.4, -0.25, -0.6], [1.0, 0.25, 0.6]))


def _draw_fault(cause, policy, random):
    def between(low, high):
        return float(random.uniform(low, high))

    def pick(*choices):
        return choices[random.integers(len(choices))]

    later, leg, sign = between(3.0, 4.0), pick(*JOINTS[:12]), pick(-1, 1)
    maybe_always, ramp_s, angle_rad = pick(later, later, 0.0), pick(0.0, 0.0, 0.5), between(-np.pi, np.pi)
    strong = pick(*(joint for joint in JOINTS[:12] if "yaw" not in joint and "ankle_roll" not in joint))
    if cause == "deployment_mismatch":
        single = ("history_order", "joint_order")  # A policy with one frame, in the wire's order, can't have these.
        kind = pick(*(each for each in MISTAKES if policy == "unitree_rl_lab" or each not in single))
        size = {"action_scale": pick(0.4, 2.0), "gains": pick(0.35, 0.5), "rate": 2.0, "default_pose": 0.3}
        return Fault(cause, 0.0, size.get(kind, pick(-1.0, 4.0)), form=kind)
    if cause == "weak_motor" and random.random() < 0.3:
        return Fault(cause, maybe_always, between(3, 12), strong, "cap")
    drawn = {
        "sensor_latency": {"start_s": maybe_always, "size": round(between(0.03, 0.12), 3)},
        "actuator_latency": {"start_s": maybe_always, "size": round(between(0.025, 0.1), 3)},
        "controller_stall": {"size": between(0.15, 1.0), "form": pick("thread", "process")},
        "sensor_dropout": {"size": between(0.2, 1.2), "form": pick("silent", "imu")},
        "second_controller": {"size": pick(200, 500, 1000)},
        "non_finite": {"joint": pick(None, strong)},
        "command_out_of_range": {"size": sign * between(5, 9), "joint": strong, "duration_s": between(0.1, 0.5)},
        "bad_start": {"start_s": 0.0, "size": between(0.5, 0.9), "form": pick("tilt", "pose"), "angle_rad": angle_rad},
        "weak_motor": {
            "start_s": maybe_always,
            "size": between(0, 0.5),
            "joint": leg,
            "form": "share",
            "ramp_s": ramp_s,
        },
        "overheat": {"size": between(0, 0.3), "joint": strong, "ramp_s": ramp_s},
        "motor_fault": {"joint": strong},
        "low_battery": {"size": between(0.05, 0.35), "ramp_s": 1.0},
        "joint_friction": {"start_s": maybe_always, "size": pick(between(8, 40), between(8, 40), 500.0), "joint": leg},
        "encoder_offset": {"start_s": maybe_always, "size": sign * between(0.1, 0.5), "joint": leg},
        "imu_offset": {"start_s": maybe_always, "size": between(0.08, 0.35), "angle_rad": angle_rad},
        "push": {
            "size": between(150, 700),
            "form": pick("torso_link", "pelvis"),
            "duration_s": between(0.1, 0.3),
            "angle_rad": angle_rad,
        },
        "trip": {"size": between(0.12, 0.25)},
        "slip": {"size": between(0.02, 0.12)},
        "payload": {"start_s": maybe_always, "size": between(6, 25)},
        "tether": {"start_s": maybe_always, "size": between(80, 260), "ramp_s": 0.5, "angle_rad": angle_rad},
    }
    return Fault(cause, **{"start_s": later} | drawn[cause])
