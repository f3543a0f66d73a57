"""Files of start states as a regression suite: who stays up from each state, against the cause that it keeps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import h5py

from g1_common.errors import G1Error
from g1_flight_recorder.replay.trials import given
from g1_flight_recorder.replay.trials.counts import COMES_BACK_SHARE, FallCount
from g1_flight_recorder.replay.trials.run import (
    PAST_THE_FALL_S,
    Contender,
    Trial,
    TrialJob,
    TrialSettings,
    meets,
    prepare,
    run_all,
    run_trial,
)
from g1_flight_recorder.replay.trials.start_states import causes_of, with_causes
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.disturbances import Disturbance
from g1_state_tools.lanes import StartState, read_start_state
from g1_state_tools.lanes.start_files import start_state_indices

SUFFIXES = (".h5", ".hdf5")
# A cause that is added by hand begins this long after the state, unless it says otherwise.
LEAD_S = 0.5
STATE_TRIALS = 5

States = dict[tuple[Path, int], StartState]


@dataclass(frozen=True)
class StateResult:
    """One contender's trials from one start state. `not_applied` are the state's causes that it can't be given."""

    path: Path
    index: int
    jobs: list[TrialJob]
    not_applied: list[Disturbance]
    trials: list[Trial] = field(default_factory=list)

    @property
    def start(self) -> StartState:
        """The state."""
        return self.jobs[0].start

    @property
    def contender(self) -> Contender:
        """What ran."""
        return self.jobs[0].contender

    @property
    def count(self) -> FallCount:
        """How many fell."""
        return FallCount(sum(trial.fell_after_s is not None for trial in self.trials), len(self.trials))

    @property
    def causes(self) -> list[Disturbance]:
        """What was done to the robot, with times from the incident's t0."""
        return causes_of(self.start)

    @property
    def same_policy(self) -> bool | None:
        """Whether the incident ran the policy that was tried. None if it doesn't tell."""
        ran, tried = self.start.provenance.get("policy_sha256"), self.contender.deployment
        return ran == tried.policy_sha256 if ran and tried else None

    @property
    def came_back(self) -> bool | None:
        """Whether the fall came back under the deployment that ran, when the state was saved. None if not tried."""
        return came_back(self.start)

    def as_json(self) -> dict[str, Any]:
        """Plain values."""
        source, count = self.start.provenance, self.count
        return {
            "path": str(self.path),
            "index": self.index,
            **{key: source.get(key) for key in ("incident_id", "time_s")},
            "estimated": bool(source.get("estimated")),
            "policy": self.contender.as_json(),
            "same_policy": self.same_policy,
            "came_back": self.came_back,
            "seconds": self.jobs[0].settings.seconds,
            "causes": [each.as_json() for each in self.causes],
            "not_applied": [each.kind for each in self.not_applied],
            "trials": [asdict(trial) for trial in self.trials],
            "stayed_up": count.trials - count.fell,
            "fell": count.fell,
            "interval": count.interval,
        }


def state_files(path: Path) -> list[Path]:
    """The file itself if it is HDF5, or the HDF5 files in a folder and below it."""
    if path.is_dir():
        return sorted(each for each in path.rglob("[!.]*") if each.suffix.lower() in SUFFIXES)
    return [path] if path.suffix.lower() in SUFFIXES or h5py.is_hdf5(path) else []


def read_states(paths: Sequence[Path]) -> States:
    """Every state in these files and folders."""
    files = [file for path in paths for file in state_files(path)]
    if not (states := {(file, at): read_start_state(file, at) for file in files for at in start_state_indices(file)}):
        raise G1Error("The files hold no start state. Make start states with: g1-incident start-state")
    for (file, index), start in states.items():
        if start.scene.simulator != "mujoco":
            raise G1Error(
                f"{file}, state {index}: it is for the simulator {start.scene.simulator}, and not for MuJoCo."
            )
    return states


def require_demos(states: States) -> None:
    """Raises G1Error for a state that is to run under the demo's policy only if the user asks for that."""
    for (path, index), start in states.items():
        source, saved_under = start.provenance, start.scene.recipe.get("deployment") or {}
        ran = saved_under.get("policy_sha256") or source.get("policy_sha256")
        if ran != assets.POLICY.sha256 and (source.get("estimated") or saved_under):
            name = f"the deployment {saved_under['name']}" if saved_under else "a policy that it doesn't name"
            raise G1Error(
                f"{path}, state {index}: it was recorded under {name}. Say what to run, with --deploy, --candidate or "
                "--controller. For the demo's policy, give --deploy demo."
            )


def edited(start: StartState, typed: Sequence[Mapping[str, Any]], *, without_own: bool) -> StartState:
    """A state with causes changed or added by hand, and perhaps without its own."""
    if not (typed or without_own):
        return start
    causes = [] if without_own else causes_of(start)
    for fields in typed:
        if any(given.is_changed_by(each, fields) for each in causes):
            causes = given.changed(causes, fields)
        else:
            causes.append(given.added(fields, (start.provenance.get("time_s") or 0.0) + LEAD_S))
    return with_causes(start, causes)


def with_as_recorded(states: Sequence[StartState], ran: Contender) -> list[StartState]:
    """An incident's states, with how often its fall comes back from the earliest under the deployment that ran."""
    first = min(states, key=lambda start: start.provenance["time_s"])
    jobs = [TrialJob(first, ran, at, past_the_fall(first, TrialSettings())) for at in range(STATE_TRIALS)]
    falls = [trial.fell_after_s is not None for trial in run_all(run_trial, jobs, "Trials", 1, None)]
    count = FallCount(sum(falls), len(falls))._asdict()
    return [replace(start, provenance=start.provenance | {"as_recorded": count}) for start in states]


def came_back(start: StartState) -> bool | None:
    """Whether `with_as_recorded` saw the fall again. None if it was not tried."""
    count = start.provenance.get("as_recorded")
    return FallCount(**count).share >= COMES_BACK_SHARE if count else None


def past_the_fall(start: StartState, settings: TrialSettings) -> TrialSettings:
    """The settings, with trials long enough for a cause that took its time to bring the robot down."""
    time_s, fall_s = map(start.provenance.get, ("time_s", "fell_at_s"))
    if time_s is None or fall_s is None:
        return settings
    return replace(settings, seconds=max(settings.seconds, round(fall_s + PAST_THE_FALL_S - time_s, 1)))


def try_states(
    states: States,
    contenders: Sequence[Contender],
    settings: TrialSettings,
    trials: int,
    workers: int | None = None,
    scheduler: str | None = None,
    *,
    to_the_end: bool = True,
) -> list[StateResult]:
    """Run that many trials of each contender from each state, in parallel.

    Args:
        to_the_end: Whether a trial goes on past the seconds in `settings`, if the recorded fall came later.
    """
    results = []
    for ((path, index), start), contender in product(states.items(), contenders):
        try:
            unmet = [each for each in causes_of(start) if not meets(contender, each)]
            own = with_causes(start, [each for each in causes_of(start) if each not in unmet]) if unmet else start
            prepare(TrialJob(own, contender))
        except G1Error as error:
            raise G1Error(f"{path}, state {index}: {error}") from error
        lasting = past_the_fall(start, settings) if to_the_end else settings
        results.append(StateResult(path, index, [TrialJob(own, contender, at, lasting) for at in range(trials)], unmet))
    done = run_all(run_trial, [job for result in results for job in result.jobs], "Trials", workers, scheduler)
    for at, result in enumerate(results):
        result.trials.extend(done[at * trials : (at + 1) * trials])
    return results


def last_avoidable(results: Sequence[StateResult]) -> dict[str, dict[str, float | None]]:
    """For each incident, the latest moment from which the robot stayed up in every trial, and in any."""
    incidents: dict[str, dict[float, list[FallCount]]] = {}
    for result in results:
        incident, time_s = map(result.start.provenance.get, ("incident_id", "time_s"))
        if incident and time_s is not None:
            incidents.setdefault(incident, {}).setdefault(time_s, []).append(result.count)
    return {
        incident: {
            "every_trial_s": max((at for at, all_ in moments.items() if not any(c.fell for c in all_)), default=None),
            "any_trial_s": max((at for at, all_ in moments.items() if any(c.share < 1 for c in all_)), default=None),
        }
        for incident, moments in incidents.items()
    }
