"""The recorder for a Python loop."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np

from g1_flight_recorder.bundle.incident import MANUAL, Origin, Run
from g1_flight_recorder.embedded.conventions import Conventions
from g1_flight_recorder.embedded.env_masks import members
from g1_flight_recorder.embedded.env_window import EPISODE_ENDS
from g1_flight_recorder.embedded.feed import Feed
from g1_flight_recorder.embedded.incidents import OpenIncidents
from g1_flight_recorder.embedded.names import OF_THE_LOOP, Labels, RecorderError
from g1_flight_recorder.embedded.output import OutputDirectory, SavedIncident, log
from g1_flight_recorder.embedded.run import PolicySpan, ProfileLike, RunSettings, training_profile
from g1_flight_recorder.embedded.sampling import Sampler, Sampling, whole_number
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.recorder.requests import Request
from g1_flight_recorder.recorder.workspace import store_key
from g1_flight_recorder.safety.tap.identity import Policy, robot_joint_names, script_revision, unknown_robot

Autoreset = Literal["disabled", "next_step", "same_step"]
Named = Mapping[str, Any] | Sequence[Mapping[str, Any] | None]

MAX_ENVS = 1 << 24
MIN_PERIOD_S = 1e-6


class Recorder:
    """Keeps a window for each environment, and writes a bundle on a termination, a guard or a non-finite value.

        with Recorder("incidents", period_s=0.02) as recorder:
            for ...:
                recorder.step({"observation": observation, "raw_action": action, "joint_position": q}, terminated)

    After a guard trips, the incident stays open for the post-window or until the episode ends, and later reasons join
    it. Writing a bundle holds up the step that completes it. In a bundle, time and ticks count from the start of the
    episode, and every message has a frame such as `env_3/episode_7`.

    Args:
        directory: Where bundles go.
        period_s: The simulated time of one step.
        num_envs: The length of the first axis of every value. None is one environment with no such axis.
        autoreset: When an ended environment is reset. `disabled`: after its signals are read. `next_step`: in place
            of its next step. `same_step`: before its signals are read, as in Isaac Lab. Required with `num_envs`.
        policy: What `parity` runs again. It is copied beside the bundles.
        profile: The windows, guards, onsets and store: a file, a shipped name, or a dict of the same keys.
        freeze_on: The ends of an episode that are incidents: `terminated`, `timed_out`, both or neither.
        sampling: Limits on how many bundles are written.
        robot: Such as `g1_29dof`, which also gives `robot_joints` in the SDK's order.
        robot_joints: The joint of each column of the joint signals.
        quaternion_order: That of `orientation`. None is `wxyz`, unless the first step looks otherwise.
        labels: Names for the columns of the feet's signals and of your own.
        first_env_id: The id of the first environment, where several processes share a directory.
        source_revision: The default is the Git commit of the running script.
        extra: Any other facts about the run.

    Raises:
        G1Error: An argument is wrong, or the directory can't be written to.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        period_s: float,
        num_envs: int | None = None,
        autoreset: Autoreset | None = None,
        policy: Policy | None = None,
        profile: ProfileLike = None,
        freeze_on: Collection[str] = ("terminated",),
        sampling: Sampling | None = None,
        robot: str = "",
        robot_joints: Sequence[str] = (),
        quaternion_order: Literal["wxyz", "xyzw"] | None = None,
        labels: Mapping[str, Sequence[str]] | None = None,
        first_env_id: int = 0,
        source_revision: str | None = None,
        seed: int | str | None = None,
        scenario: str = "",
        extra: Mapping[str, object] | None = None,
    ) -> None:
        for name, value, kinds, expected in (
            ("sampling", sampling, (Sampling, type(None)), "Sampling(...)"),
            ("freeze_on", freeze_on, Collection, "a list, which may be empty"),
            ("labels", labels, (Mapping, type(None)), "a dict"),
            ("extra", extra, (Mapping, type(None)), "a dict"),
        ):
            if not isinstance(value, kinds):
                raise RecorderError(f"{name} is a {type(value).__name__}. Expected {expected}.")
        resolved, sampling, span = training_profile(profile, robot), sampling or Sampling(), PolicySpan.begin(0, policy)
        if (
            not isinstance(period_s, (int, float, np.floating))
            or not MIN_PERIOD_S <= period_s <= resolved.pre_window_s / 2
        ):
            raise RecorderError(
                f"period_s is {period_s!r}. Expected the seconds of a step, at most half of pre_window_s."
            )
        if num_envs is not None:
            num_envs = whole_number("num_envs", num_envs, 1, MAX_ENVS)
        if autoreset not in get_args(Autoreset) and (autoreset is not None or num_envs):
            raise RecorderError(
                f"autoreset is {autoreset!r}. Say when an ended environment is reset: 'disabled' (after you read its "
                "signals), 'next_step' (in place of its next step) or 'same_step' (inside step, as in Isaac Lab)."
            )
        self._freeze_on = {freeze_on} if isinstance(freeze_on, str) else set(freeze_on)
        if unknown := self._freeze_on.difference(EPISODE_ENDS[1:]):
            raise RecorderError(
                f"freeze_on has {unknown.pop()!r}. Expected 'terminated', 'timed_out', both or neither."
            )
        first_env_id = whole_number("first_env_id", first_env_id, 0, (1 << 32) - MAX_ENVS)
        if quaternion_order not in (None, "wxyz", "xyzw"):
            raise RecorderError(f"quaternion_order is {quaternion_order!r}. Expected 'wxyz' or 'xyzw'.")
        name, known = resolved.robot.name or "", resolved.robot.resolve()
        joints = robot_joint_names(name, known, robot_joints)
        if name and not joints:
            log.warning("%s", unknown_robot(name))
        stated = len(robot_joints) or resolved.robot.joints
        conventions = Conventions("" if stated else name, known, quaternion_order is None)
        columns = Labels(joints, labels or {}, known)
        identity = {
            "controller": "embedded",
            "robot": resolved.robot.name or "",
            "robot_joints": joints,
            "source_revision": script_revision() if source_revision is None else str(source_revision),
            "seed": "" if seed is None else str(seed),
            "scenario": str(scenario),
            "mode": "active",
            "alpha": 1.0,
            "control_period_s": float(period_s),
            "extra": {str(key): str(value) for key, value in (extra or {}).items()},
        }
        output = OutputDirectory(directory, resolved.store)
        origin = Origin(kind="embedded", host=socket.gethostname(), store_key=store_key(output.directory))
        run = Run(profile=resolved, clock_id=SIM_CLOCK, origin=origin)
        setting = RunSettings(run, to_ns(float(period_s)), columns, identity, first_env_id)
        self._feed = Feed(setting, num_envs, autoreset or "disabled", sampling, policy, conventions)
        if quaternion_order == "xyzw":
            self._feed.windows.w_last.add("orientation")
        self._incidents = OpenIncidents(setting, self._feed.windows, output, Sampler(sampling, time.monotonic), span)
        self._closed = False
        if policy:
            output.keep(policy)

    @property
    def incidents(self) -> list[SavedIncident]:
        """The bundles in the order they were written, without those that have since been deleted."""
        return [incident for incident in self._incidents.saved if incident.path.is_dir()]

    def summary(self) -> dict[str, Any]:
        """For an evaluation's JSON: `incidents`, the `triggers` by reason, and those `skipped`, by the limit."""
        return {
            "incidents": [
                each._asdict() | {"path": str(each.path), "reasons": [*each.reasons]} for each in self.incidents
            ],
            "triggers": dict(self._incidents.triggers),
            "skipped": dict(self._incidents.sampler.skipped),
        }

    def add(self, signals: Named) -> None:
        """Copy some of the coming step's signals now, such as a recurrent state before the policy changes it.

        A recurrent state may be a tuple such as (h, c). Three dimensions are read as (layers, environments, size).
        """
        self._check_open()
        self._feed.add(signals)

    def step(
        self, signals: Named, terminated: Any = None, truncated: Any = None, *, terminal: Named | None = None
    ) -> list[SavedIncident]:
        """Record one step of every environment. Returns the bundles that it completed.

        Args:
            signals: By name, what the policy saw and said in this step, and the state after it. Every step needs
                the same names. A list with a dict for each environment will do too.
            terminated: For each environment, whether its episode has ended by itself. None is no.
            truncated: Whether it ran out of time. If both are set, it counts as terminated.
            terminal: Under `same_step`, the signals as they were before the reset, in the same form. Only the rows of
                environments that have just ended are read.

        Raises:
            G1Error: A signal is missing, new, or of the wrong shape. The step is not recorded.
        """
        return self._step(signals, (terminated, truncated), terminal, OF_THE_LOOP)

    def reset(self, envs: Any = None) -> list[SavedIncident]:
        """Say that environments were reset in mid-episode. Returns the bundles that this cut short.

        Args:
            envs: Their places in the batch, or a mask. None is all.
        """
        self._check_open()
        chosen, known = self._feed.set_of(envs), len(self._incidents.saved)
        self._incidents.cut(chosen, "The environment was reset")
        self._feed.restart(self._incidents, chosen)
        return self._incidents.saved[known:]

    def freeze(self, reason: str = MANUAL, note: str = "", *, env: int = 0) -> str:
        """Make an incident of one environment's latest step, whatever the sampling says. Returns its id.

        Raises:
            G1Error: Its episode has no step yet, or the text is too long.
        """
        self._check_open()
        env = whole_number("env", env, 0, self._feed.windows.kept - 1)
        if problem := Request(str(reason), str(note)).problem():
            raise RecorderError(problem)
        if self._incidents.episode_starts[env] >= self._feed.next_step:
            raise RecorderError(f"Environment {env} has had no step in its episode, so there is nothing to freeze.")
        reason = str(reason) if str(reason).strip() else MANUAL
        self._incidents.triggers[reason] += 1
        incident_id = self._incidents.request(env, reason, str(note))
        self._incidents.settle()
        return incident_id

    def set_policy(self, policy: Policy | None) -> None:
        """Name the policy of the steps from now on. None says that no file holds its weights."""
        self._check_open()
        self._set_policy(policy, self._feed.next_step)

    def close(self) -> list[SavedIncident]:
        """Write the incidents that are still open, as cut short, and free the windows. Returns `incidents`."""
        self._judge_unfinished_step()
        self._incidents.cut_all()
        self._feed.windows.free()
        self._incidents.output.release()
        self._closed = True
        return self.incidents

    def __enter__(self) -> Recorder:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _set_policy(self, policy: Policy | None, first_step: int) -> None:
        span = PolicySpan.begin(first_step, policy)
        self._feed.use(policy)
        self._incidents.begin_span(span)
        if policy:
            self._incidents.output.keep(policy)
            self._incidents.output.prune(each.policy for each in self._incidents.spans)

    def _step(
        self,
        signals: Named,
        ends: tuple[Any, Any],
        terminal: Named | None,
        untouched: Collection[str],
        next_observation: Any = None,
        final_observation: Any = None,
    ) -> list[SavedIncident]:
        self._check_open()
        known, added = len(self._incidents.saved), dict(self._feed.added)
        try:
            step = self._feed.step(
                self._incidents, signals, ends, terminal, untouched, next_observation, final_observation
            )
        except RecorderError:
            self._feed.added = added  # No value of a refused step may stand in for one that the next lacks.
            raise
        self._incidents.take(step, self._freeze_on)
        return self._incidents.saved[known:]

    def _judge_unfinished_step(self) -> None:
        """A NaN that makes the simulator raise never reaches `step`. Its bundle ends a step before it."""
        for name, envs in self._feed.take_non_finite().items():
            note = f"{name} is not finite in the next step, which never ended"
            if early := envs & ~self._feed.running:
                log.warning(
                    "%s is not finite in environment %d. No bundle is written, since its episode has no step yet.",
                    name,
                    members(early)[0],
                )
            self._incidents.trigger_after_step("non_finite", note, envs & ~early)

    def _check_open(self) -> None:
        if self._closed:
            raise RecorderError("This recorder is closed. Make a new Recorder to record more.")
