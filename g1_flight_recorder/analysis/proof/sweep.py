"""The margin of each contender: the most of a disturbance that it survives."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from g1_common.errors import G1Error
from g1_flight_recorder.analysis.proof.rows import Proof, TrialRow
from g1_flight_recorder.replay.trials.run import TrialJob, meets, run_all, run_trial
from g1_flight_recorder.replay.trials.start_states import with_causes
from g1_flight_recorder.sim import disturbances as kinds

SWEEP_TRIALS = 4
HALVINGS = 6
LEAD_S, WATCH_S = 0.5, 3.0
PUSH_S = 0.2
# The most that is tried, in N for each kg of the robot, s, a share, and times the cause.
MOST_N_KG, MOST_DELAY_S, MOST_LOSS, MOST_TIMES = 40.0, 0.2, 1.0, 3.0


class Sweep(NamedTuple):
    """Disturbances that are tried from nothing up to `factor` times their size, which is called `most` `unit`."""

    name: str
    disturbances: Sequence[kinds.Disturbance]
    most: float
    unit: str
    factor: float = 1.0


class Margin(NamedTuple):
    """For each trial, the largest size that a contender survived. None if it falls even with none."""

    sweep: Sweep
    name: str
    survived: list[float | None]

    @property
    def median(self) -> float | None:
        """None if it falls in most trials even with none."""
        middle = statistics.median_low(-1.0 if size is None else size for size in self.survived)
        return None if middle < 0 else middle

    def as_json(self) -> dict[str, Any]:
        """Plain values."""
        about = {"sweep": self.sweep.name, "name": self.name, "unit": self.sweep.unit, "most_tried": self.sweep.most}
        return about | {"median": self.median, "survived": self.survived}


def margins(proof: Proof, names: Sequence[str], workers: int | None, scheduler: str | None) -> list[Margin]:
    """For each of the sweeps `push`, `delay`, `torque` and `cause`, the margin of what ran and of each candidate."""
    pairs = [(_sweep(proof, name), row) for name in names for row in (proof.as_recorded, *proof.candidates)]
    jobs = [[(sweep, job) for job in _jobs(sweep, row)] for sweep, row in pairs]
    shares = iter(run_all(_largest_share, [job for own in jobs for job in own], "Sweeping", workers, scheduler))
    found = [[next(shares) for _ in own] for own in jobs]
    return [
        Margin(sweep, row.contender.name, [None if share < 0 else share * sweep.most for share in own])
        for (sweep, row), own in zip(pairs, found, strict=True)
    ]


def _sweep(proof: Proof, name: str) -> Sweep:
    incident = proof.incident
    found, start_s = incident.disturbances, max(incident.start_times_s) + LEAD_S
    if name == "push":
        most_n = round(MOST_N_KG * float(incident.moments.model.body_mass.sum()), -1)
        pushes = [each for each in found if isinstance(each, kinds.OutsideForce)]
        like = max(pushes, key=lambda each: each.size, default=kinds.OutsideForce(size=0, frame="heading"))
        push = like.model_copy(
            update={"size": most_n, "start_s": start_s, "duration_s": PUSH_S, "torque_nm": (0, 0, 0)}
        )
        return Sweep(name, [push], most_n, f"N for {PUSH_S:g} s")
    if name == "delay":
        kind = kinds.SensorDelay if any(isinstance(each, kinds.SensorDelay) for each in found) else kinds.ActuatorDelay
        return Sweep(name, [kind(size=MOST_DELAY_S, start_s=start_s)], MOST_DELAY_S, f"s of {kind.kind}")
    if name == "torque":
        motors = (kinds.TorqueShare, kinds.TorqueCap, kinds.GainShare)
        joint = next((each.joint for each in found if isinstance(each, motors)), None)
        loss = kinds.TorqueShare(size=1 - MOST_LOSS, joint=joint, start_s=start_s)
        return Sweep(name, [loss], 100 * MOST_LOSS, f"% of the torque lost in {joint or 'every joint'}")
    if not any(each.severity is not None for each in found):
        raise G1Error("--sweep cause needs a cause that has a size. Sweep push, delay or torque, or give a --cause.")
    return Sweep(name, found, MOST_TIMES, "times the cause", MOST_TIMES)


def _jobs(sweep: Sweep, row: TrialRow) -> list[TrialJob]:
    begins_s = max(each.start_s or 0.0 for each in sweep.disturbances)
    jobs = []
    for job in row.jobs[:SWEEP_TRIALS]:
        seconds = job.settings.seconds if sweep.name == "cause" else begins_s + WATCH_S - job.start.provenance["time_s"]
        jobs.append(job._replace(settings=replace(job.settings, seconds=seconds, vary_causes=False)))
    return jobs


def _largest_share(work: tuple[Sweep, TrialJob]) -> float:
    """By halving, so it takes more of a disturbance to be worse. -1 if the robot falls even with none."""
    sweep, job = work

    def survives(share: float) -> bool:
        scaled = [
            each.scaled(share * sweep.factor) for each in sweep.disturbances if share and meets(job.contender, each)
        ]
        start = with_causes(job.start, scaled)
        return run_trial(job._replace(start=start)).fell_after_s is None

    low, high = 0.0, 1.0
    for _ in range(HALVINGS):
        low, high = ((low + high) / 2, high) if survives((low + high) / 2) else (low, (low + high) / 2)
    if high == 1 and survives(1):
        return 1.0
    return low if low or survives(0) else -1.0
