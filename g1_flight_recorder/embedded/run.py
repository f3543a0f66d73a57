"""What stays the same from step to step: the profile, and the identity of what is running."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from g1_flight_recorder.bundle.incident import Run
from g1_flight_recorder.embedded.names import Labels, RecorderError
from g1_flight_recorder.profile import Channel, Profile, load_profile, parse_profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.safety import USER_TOPIC, AuthoritySettings, Guards, GuardSettings, guard_kinds
from g1_flight_recorder.safety.guards import build_guards
from g1_flight_recorder.safety.tap.identity import Policy, new_run_id

ProfileLike = Profile | Mapping[str, Any] | str | os.PathLike[str] | None

# What the steps call a policy whose weights are in no file.
UNSAVED = "policy"

log = logging.getLogger(__package__)


class PolicySpan(NamedTuple):
    """The steps under one policy, from `first_step` on. In a bundle each is a run with an identity of its own."""

    first_step: int
    run_id: str
    policy: Policy | None

    @classmethod
    def begin(cls, step: int, policy: Policy | None) -> PolicySpan:
        """A span with a new run id."""
        if policy is not None and not isinstance(policy, Policy):
            raise RecorderError(f'The policy is a {type(policy).__name__}. Expected Policy("file.onnx") or None.')
        return cls(step, new_run_id(), policy)


@dataclass(frozen=True)
class RunSettings:
    """What every bundle of one recorder shares.

    Attributes:
        identity: Fields of the RunIdentity.
        first_env_id: The id of environment 0.
        action_layout: The `joint_order`, `action_scale` and `default_pose` of every policy, if the environment tells.
    """

    run: Run
    period_ns: int
    labels: Labels
    identity: dict[str, Any]
    first_env_id: int
    action_layout: dict[str, Any] = field(default_factory=dict)

    def policy_fields(self, policy: Policy | None) -> dict[str, Any]:
        """A policy's PolicyIdentity. It is empty if nothing is known of the policy."""
        own = policy.fields if policy else {"name": UNSAVED} if self.action_layout else {}
        return own | {key: value for key, value in self.action_layout.items() if not own.get(key)}

    @property
    def pre_steps(self) -> int:
        """How many steps end inside a pre-window."""
        return -(-to_ns(self.run.profile.pre_window_s) // self.period_ns)


def as_profile(given: ProfileLike) -> Profile:
    """The profile that a file, a shipped name or a dict stands for."""
    if isinstance(given, Mapping):
        return parse_profile(given, "profile")
    return given if isinstance(given, Profile) else load_profile(os.fspath(given) if given else None)


def training_profile(given: ProfileLike, robot: str) -> Profile:
    """The user's profile, with only the guards that can run in a training loop. `non_finite` is always on.

    The policy keeps control and guards only record. Each bundle replaces the channels with its own.
    """
    profile, record = as_profile(given), {"action": "record"}
    supported = (name for name, kind in guard_kinds().items() if kind.in_training)
    kept = {name: each.model_copy(update=record) for name in supported if (each := getattr(profile.guards, name))}
    custom = tuple(guard.model_copy(update=record) for guard in profile.guards.custom if guard.topic == USER_TOPIC)
    guards = Guards(**{"non_finite": GuardSettings(action="record"), **kept}, custom=custom)
    if left_out := [name for name in profile.guards.bits() if name not in guards.bits()]:
        log.warning("These guards have no input in a training loop, and are left out: %s.", ", ".join(left_out))
    changes = {
        "guards": guards,
        "authority": AuthoritySettings(mode="active"),
        "channels": (Channel(topic=USER_TOPIC),),
        "robot": profile.robot.model_copy(update={"name": str(robot) or profile.robot.name}),
        "healthy_period_s": None,
    }
    profile = parse_profile(dict(profile) | changes, "Recorder")
    build_guards(profile)  # Refuses wrong settings now, and not at the first step.
    return profile
