"""The incidents of all environments, from a trigger to a bundle."""

from __future__ import annotations

import atexit
import time
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.bundle.incident import Reason
from g1_flight_recorder.bundle.opening import join, open_incident
from g1_flight_recorder.embedded.arrays import to_host
from g1_flight_recorder.embedded.env_masks import EnvCounts, EnvSet, members
from g1_flight_recorder.embedded.env_window import EnvWindow
from g1_flight_recorder.embedded.messages import as_evidence
from g1_flight_recorder.embedded.output import OutputDirectory, SavedIncident
from g1_flight_recorder.embedded.run import PolicySpan, RunSettings
from g1_flight_recorder.embedded.sampling import Sampler
from g1_flight_recorder.embedded.watch import NEXT_OBSERVATION, BatchGuards, Resets, StepTrips
from g1_flight_recorder.embedded.windows import Windows


class LatestStep(NamedTuple):
    """The latest step.

    Attributes:
        observed: The observation after it is in the windows.
        final: The parts of each ended environment's last observation, where a reset has replaced that.
    """

    number: int
    watch: BatchGuards
    outcome: StepTrips
    resets: Resets
    observed: bool
    final: list[Any]


class OpenIncidents:
    """Opens an incident at a trigger, and writes it when its post-window or its episode ends.

    Attributes:
        episode_ids: Each environment's current episode.
        episode_starts: The step in which that began, or will.
        triggers: How often each reason came, with or without a bundle.
        before_write: Adds to an incident what is worth reading from the environment only for a bundle.
    """

    def __init__(
        self, setting: RunSettings, windows: Windows, output: OutputDirectory, sampler: Sampler, span: PolicySpan
    ) -> None:
        self.setting, self.output, self.sampler, self.spans = setting, output, sampler, [span]
        self.episode_ids, self.episode_starts = EnvCounts(), EnvCounts()
        self.triggers: Counter[str] = Counter()
        self.saved: list[SavedIncident] = []
        self.before_write: Callable[[EnvWindow], None] = lambda _: None
        self._windows = windows
        self._bits = setting.run.profile.guards.bits()
        self._open: dict[int, EnvWindow] = {}
        self._is_open: EnvSet = 0
        self._step: LatestStep

    def take(self, step: LatestStep, freeze_on: Collection[str]) -> None:
        """Act on what a step has shown."""
        self._step, (terminated, ended, trips, again) = step, step.outcome
        triggers = dict(trips)
        if "terminated" in freeze_on:
            triggers["terminated"] = terminated
        if "timed_out" in freeze_on:
            triggers["timed_out"] = ended & ~terminated
        decided = was_open = self._is_open  # An environment gets one chance in a step, under its first reason.
        for name, envs in triggers.items():
            if not envs:
                continue
            self._trigger(name, "", 1 << self._bits[name] if name in trips else 0, envs, decided)
            # A fault that spreads while its incident is open is still one fault.
            self.triggers[name] -= (again.get(name, 0) & was_open).bit_count()
            decided |= envs
        self.settle()

    def trigger_after_step(self, reason: str, note: str, envs: EnvSet) -> None:
        """Act on something that has shown since the latest step."""
        if envs:
            self._trigger(reason, note, 0, envs, self._is_open)

    def request(self, env: int, reason: str, note: str = "", guard_bits: int = 0) -> str:
        """Open an incident at the end of the latest step, or join the one that is open. Returns its id."""
        new = Reason(reason=reason, note=note, time_ns=self._now_ns(env), guard_bits=guard_bits)
        if env in self._open:
            # A guard's note is written with the bundle. Until then it only keeps its trips apart.
            join(
                self._open[env].incident, new.model_copy(update={"note": f"at {new.time_ns} ns"}) if guard_bits else new
            )
            return self._open[env].incident.incident_id
        start, stop = self.episode_starts[env], self._step.number + 1
        first = max(start, stop - self.setting.pre_steps)
        incident = open_incident(self.output.next_id(), self.setting.run, new, time.time_ns())
        incident.episode_start_ns = 0 if incident.window_ns()[0] < 0 else None
        if not self._open:
            atexit.register(self.cut_all)  # The exception that follows a NaN must not cost its incident.
        window = self._open[env] = EnvWindow(incident, env, self.episode_ids[env], start, range(first, first))
        self._is_open |= 1 << env
        window.extend(stop, self._windows, self._step.watch)
        return incident.incident_id

    def settle(self) -> None:
        """Write the incidents that the latest step completes."""
        step = self._step
        for env, window in list(self._open.items()):
            if step.outcome.ended >> env & 1:
                self._end_with_episode(window)
            elif self._now_ns(env) + self.setting.period_ns > window.incident.window_ns()[1]:
                self._write(window)
            elif step.number + 1 - window.steps.stop >= self.setting.pre_steps:  # The rings are about to overwrite it.
                window.extend(step.number + 1, self._windows, step.watch)

    def cut(self, envs: EnvSet, why: str) -> None:
        """Write these environments' open incidents as they are."""
        for window in [window for env, window in self._open.items() if envs >> env & 1]:
            window.incident.status = "cut_short"
            window.incident.remarks.append(f"{why} before the post-window was over.")
            self._write(window)

    def cut_all(self) -> None:
        """Write every open incident as it is."""
        self.cut(self._is_open, "The recording ended")

    def begin_span(self, span: PolicySpan) -> None:
        """Another policy takes over. Those that no window can reach any more are forgotten."""
        oldest = min(
            [span.first_step - self.setting.pre_steps, *(window.steps.start for window in self._open.values())]
        )
        pairs = zip(self.spans, [*self.spans[1:], span], strict=True)
        self.spans = [old for old, new in pairs if new.first_step > max(oldest, old.first_step)] + [span]

    def _trigger(self, reason: str, note: str, guard_bits: int, envs: EnvSet, decided: EnvSet) -> None:
        self.triggers[reason] += envs.bit_count()
        joining = members(envs & self._is_open).tolist() if envs & self._is_open else []
        for env in joining + self.sampler.choose(reason, envs & ~decided):
            self.request(env, reason, note, guard_bits)

    def _now_ns(self, env: int) -> int:
        return (self._step.number + 1 - self.episode_starts[env]) * self.setting.period_ns

    def _end_with_episode(self, window: EnvWindow) -> None:
        step, incident = self._step, window.incident
        window.episode_end = "terminated" if step.outcome.terminated >> window.env & 1 else "timed_out"
        window.overwritten = step.resets.overwritten_in(window.env)
        incident.remarks.append(
            f"Episode {window.episode_id} of environment {self.setting.first_env_id + window.env} "
            f"{window.episode_end.replace('_', ' ')} after {self._now_ns(window.env) / 1e9:g} s, "
            "and the bundle ends there."
        )
        if missing := sorted(window.overwritten - {NEXT_OBSERVATION}):
            incident.status = "cut_short"
            incident.remarks.append(
                "The state ends one step early, because the environment reset inside step() and `terminal` did not "
                f"give {', '.join(missing)}. The other signals in the same messages lack their last step too."
            )
        self._write(window)

    def _following(self, window: EnvWindow) -> NDArray[np.float64] | None:
        step = self._step
        if NEXT_OBSERVATION in window.overwritten:
            return np.concatenate([to_host(part[window.env]) for part in step.final]) if step.final else None
        return self._windows.read_one(step.number + 1, "observation", window.env) if step.observed else None

    def _write(self, window: EnvWindow) -> None:
        self.before_write(window)
        del self._open[window.env]
        self._is_open &= ~(1 << window.env)
        if not self._open:
            atexit.unregister(self.cut_all)
        step, incident = self._step, window.incident
        window.extend(step.number + 1, self._windows, step.watch)
        window.spans, window.following, incident.cut_ns = self.spans, self._following(window), self._now_ns(window.env)
        path = self.output.save(as_evidence(window, self.setting, step.watch), (span.policy for span in self.spans))
        if not path:
            self.sampler.skipped["disk"] += 1
            return
        reasons = tuple(dict.fromkeys(reason.reason for reason in incident.reasons))
        env_id, time_s = self.setting.first_env_id + window.env, incident.t0_ns / 1e9
        self.saved.append(
            SavedIncident(incident.incident_id, path, env_id, window.episode_id, time_s, reasons, window.episode_end)
        )
