"""Findings as a lab's bundles would give them, without the bundles."""

from datetime import datetime, timezone
from itertools import count
from pathlib import Path

import numpy as np

from g1_flight_recorder.analysis.summary.entries import Entry
from g1_flight_recorder.analysis.summary.findings import Findings
from g1_flight_recorder.bundle.labels import Label
from support.g1 import G1

MONDAY_S = 1_797_811_200  # 2026-12-21
# By measure: its level, and how much it differs from one day to the next.
USUAL = {"torque_share": (1, 0.012), "delay_s": (0.005, 0.0007), "friction_nm": (0.6, 0.2), "temperature_c": (50, 2)}
_numbers = count()


def entry(day=0.0, robot="ada", label=None, **found):
    number, moment_s = next(_numbers), MONDAY_S + day * 86400
    known = {"incident_id": f"id{number}", "origin": "cut", "robot": robot, "reason": "manual", "routine": False}
    known |= {"time": datetime.fromtimestamp(moment_s, timezone.utc).isoformat(), "moment_s": moment_s}
    findings = Findings(**known | {"fell": False, "marks": [number]} | found)
    return Entry(Path(findings.incident_id), findings, Label(**label or {}))


def walks(random, robot="ada", days=10, *, change=None, each_day=2, policy=lambda day: None):
    """The noise has heavy tails, and a day's walks share most of it. `change(day, values)` may alter the arrays."""
    entries = []
    for day in range(days):
        today = {key: level + spread * random.standard_t(5, 29) for key, (level, spread) in USUAL.items()}
        today["load_nm"] = random.uniform(8, 12, 29)
        if change:
            change(day, today)
        for walk in range(each_day):
            noisy = {key: each + USUAL.get(key, (0, 0))[1] / 3 * random.normal(size=29) for key, each in today.items()}
            by_joint = {key: dict(zip(G1.joint_names, each.tolist(), strict=True)) for key, each in noisy.items()}
            of_the_robot = {"actuator_delay_s": float(np.median(noisy["delay_s"]))}
            more = {"by_joint": by_joint, "of_the_robot": of_the_robot, "policy": policy(day), "routine": True}
            entries.append(entry(day + 0.4 + walk / 100, robot, **more))
    return entries


def wearing_knee(day, values):
    values["torque_share"][G1.joint_names.index("left_knee_joint")] -= 0.03 * day
