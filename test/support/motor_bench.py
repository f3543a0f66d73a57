"""A G1's joints on a stand, each a mass on a spring under the PD law, with wandering targets. It takes milliseconds.

It has no accelerometer, so only the controller's and the motors' causes can be checked. Times are from the trigger.
"""

from dataclasses import dataclass

import numpy as np

from support.bundles import G1, S, bundle_of, wire_profile
from support.unitree import low_cmd, low_state

T0_NS, FROM_S, TO_S, STEP_S = 100 * S, -2.0, 0.5, 0.002
POSE = (G1.lower_rad.clip(-0.6) + G1.upper_rad.clip(None, 0.6)) / 2
KP = np.r_[[100.0, 100, 100, 150, 40, 40] * 2, 200, 40, 40, [40.0] * 14]
KD = KP / 40
# As on a real G1, the joints that two motors drive don't act with the kd that they are told.
KD_SHARES = np.r_[[1, 1, 1, 1, 1.6, 0.5] * 2, 1, 0.5, 1.6, [1] * 14]
LIMITS_NM = np.r_[[88.0, 88, 88, 139, 35, 35] * 2, 88, 35, 35, ([25.0] * 5 + [5, 5]) * 2]
slot = G1.joint_names.index


@dataclass
class Wire:
    """`states` and `commands` are lists of dicts, with `time_s` and the fields of `low_state` and `low_cmd`."""

    states: list
    commands: list

    def between(self, kind, start_s, end_s=np.inf):
        return [each for each in getattr(self, kind) if start_s <= each["time_s"] < end_s]

    def lose(self, kind, start_s, end_s=np.inf):
        """The recorder misses these messages."""
        setattr(self, kind, [each for each in getattr(self, kind) if not start_s <= each["time_s"] < end_s])
        return self

    def set(self, kind, field, value, start_s=-np.inf, end_s=np.inf, joint=None):
        for each in self.between(kind, start_s, end_s):
            each[field] = np.array(each[field], float)
            each[field][... if joint is None else slot(joint)] = value
        return self

    def bundle(self, out):
        messages = [
            (
                topic,
                encode(**{k: v for k, v in each.items() if k not in ("time_s", "publisher")}),
                T0_NS + round(each["time_s"] * S),
            )
            for topic, encode, rows in (("/lowstate", low_state, self.states), ("/lowcmd", low_cmd, self.commands))
            for each in rows
        ]
        publishers = {T0_NS + round(each["time_s"] * S): each.get("publisher", 0) for each in self.commands}
        messages.sort(key=lambda message: message[2])
        return bundle_of(out, wire_profile(), messages, t0_ns=T0_NS, clock="boot", publishers=publishers)


def run_bench(
    *, delay_s=None, motor=None, controller=None, load=None, state_steps=2, command_steps=2, fall_s=None, seed=0
):
    """Each hook takes the time first.

    Args:
        delay_s: Gives the delay of a command that is sent then.
        motor: Given the law's two terms, gives the torques.
        controller: Given the command that is due, gives the list of those to send.
        load: Gives further torques on the joints, from outside.
    """
    random = np.random.default_rng(seed)
    phases, hz = random.uniform(0, 7, (2, 29)), random.uniform(1, 2.5, 29)
    q, dq, wire, under_way = POSE.copy(), np.zeros(29), Wire([], []), []
    applied = due = {"q": POSE, "kp": KP, "kd": KD}
    for step, time_s in enumerate(np.arange(FROM_S - 0.3, TO_S, STEP_S).round(6).tolist()):
        if step % 10 == 0:
            swing = 0.1 * np.sin(2 * np.pi * hz * time_s + phases[0]) + random.normal(0, 0.01, 29)
            due = {"q": POSE + swing, "kp": KP, "kd": KD}
        if step % command_steps == 0:
            for place, command in enumerate(controller(time_s, due) if controller else [due]):
                wire.commands.append({"time_s": time_s + 1e-4 * (place + 1), **command})
                under_way.append((time_s + (delay_s(time_s) if delay_s else 0.004), command))
        while under_way and under_way[0][0] <= time_s + 1e-9:
            applied = under_way.pop(0)[1]
        spring, damper = np.nan_to_num(applied["kp"] * (applied["q"] - q)), -KD_SHARES * applied["kd"] * dq
        torque = np.clip(motor(time_s, spring, damper) if motor else spring + damper, -LIMITS_NM, LIMITS_NM)
        if step % state_steps == 0:
            tilt = 0.02 * np.sin(9 * time_s) + (min(3 * max(time_s - fall_s, 0) ** 2 * 4, 1.5) if fall_s else 0)
            noise = random.normal(0, 1, (3, 29))
            wire.states.append(
                {"time_s": time_s, "tick": round(1e3 * time_s) + 10**5, "q": q + 1e-5 * noise[0]}
                | {"dq": dq + 0.01 * noise[1], "tau_est": np.round(16 * torque + noise[2]) / 16}
                | {"quaternion": [np.cos(tilt / 2), 0, np.sin(tilt / 2), 0], "gyroscope": 0.01 * noise[0, :3]}
                | {"casing": np.full(29, 40), "winding": np.full(29, 55), "motorstate": np.zeros(29)}
            )
        outside = KP * (0.1 * np.sin(11 * time_s + phases[1]) - 0.7 * (q - POSE) - 0.02 * dq)
        dq = dq + STEP_S * (torque + outside + (load(time_s) if load else 0)) / (KP / 500)
        q = q + STEP_S * dq
    wire.lose("states", -np.inf, FROM_S).lose("commands", -np.inf, FROM_S)
    return wire
