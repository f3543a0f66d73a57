"""Sorts a bundle's steps by the policy that made them, and chooses the files to run each part with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.policy.base import PolicyRunner
from g1_flight_recorder.policy.loading import load_policy
from g1_flight_recorder.policy.normalizer import Normalizer, load_normalizer
from g1_flight_recorder.replay.parity.explanations import checkpoint_cause
from g1_flight_recorder.replay.parity.policy_files import MissingPolicyError, Named, recorded_policies, runnable, stored
from g1_flight_recorder.replay.parity.result import ParityCause
from g1_flight_recorder.replay.parity.steps import StepFields, read_steps


class NoPolicyStepsError(G1Error):
    """No step of a policy was recorded."""


@dataclass(frozen=True)
class Part:
    """The steps of one policy in one run.

    Attributes:
        run: The decoded RunIdentity, and `identity` the PolicyIdentity in it.
        time_s: Of each step, from t0.
        under_test: It is the candidate, a baseline from the same file, or a baseline that ran alone.
    """

    run: Any
    identity: Any
    steps: list[StepFields]
    time_s: list[float]
    under_test: bool


@dataclass(frozen=True)
class Files:
    """What runs a part's steps. `differences` is empty if that is just what ran."""

    policy: PolicyRunner
    normalizer: Normalizer | None
    differences: list[ParityCause]
    remarks: list[str]


def split_steps(bundle: Bundle) -> tuple[list[Part], dict[tuple[str, str], int]]:
    """The parts, and by run id and policy name the number of steps that have no identity."""
    signals, policies = bundle.signals, recorded_policies(bundle)
    runs = {run.run_id: run for run in signals.messages("identity")}
    groups: defaultdict[tuple[str, str], list[tuple[StepFields, float]]] = defaultdict(list)
    for source in (source for source in signals.sources if source.role.name == "policy_step"):
        for step, time_ns in zip(read_steps(source), source.time_ns.tolist(), strict=True):
            if len(step.observation) and len(step.raw_action):
                groups[step.run_id, step.policy].append((step, (time_ns - signals.t0_ns) / 1e9))
    if not groups:
        raise NoPolicyStepsError("The bundle has no policy step with an observation and an action.")
    parts, unnamed = [], {}
    for (run_id, name), rows in groups.items():
        known = policies.get(run_id, [])
        identity = next((each for each in known if each.name == name or (not name and len(known) == 1)), None)
        if identity is None:
            unnamed[run_id, name] = len(rows)
            continue
        under_test = identity.checkpoint_sha256 == known[0].checkpoint_sha256 or (run_id, known[0].name) not in groups
        parts.append(Part(runs[run_id], identity, [row[0] for row in rows], [row[1] for row in rows], under_test))
    return parts, unnamed


def files_for(bundle: Bundle, part: Part, policies: Mapping[str, Path], normalizers: Mapping[str, Path]) -> Files:
    """Load what ran, or what the user gave in its place. `policies` and `normalizers` are the user's, by hash."""
    everyone = [identity for run in recorded_policies(bundle).values() for identity in run]
    named, differences = Named.checkpoint(part.identity), []
    strangers = _strangers(policies, {Named.checkpoint(each).sha256 for each in everyone}) if part.under_test else []
    # With the file that ran among them, the others may be meant for other bundles of a directory.
    other = strangers.pop(0) if strangers and named.sha256 not in policies else None
    remarks = [
        f"{policies[each]} was not run. To try it in the candidate's place, give it alone." for each in strangers
    ]
    if other:
        policy = _loaded(policies[other], other, () if named.sha256 else tuple(part.identity.recurrent_names))
        if named.sha256:  # Without a recorded hash, only the actions can tell.
            differences.append(checkpoint_cause(policies[other], other, named.sha256, _stored_or_none(bundle, named)))
    else:
        policy = _loaded(runnable(bundle, named, policies), named.sha256, tuple(part.identity.recurrent_names))

    beside = Named.normalizer(part.identity)
    other = next(iter(_strangers(normalizers, {each.normalizer_sha256.lower() for each in everyone})), None)
    if not (other and part.under_test):
        normalizer = load_normalizer(runnable(bundle, beside, normalizers)) if beside else None
        return Files(policy, normalizer, differences, remarks)
    if not beside or beside.sha256:
        ran = f"the one that ran has {beside.sha256}" if beside else "the run named none"
        differences.append(
            ParityCause("normalizer", f"The normaliser {normalizers[other]} has the SHA-256 {other}, and {ran}.")
        )
    return Files(policy, load_normalizer(normalizers[other]), differences, remarks)


def _strangers(given: Mapping[str, Path], recorded: set[str]) -> list[str]:
    return [sha256 for sha256 in given if sha256 not in recorded]


def _stored_or_none(bundle: Bundle, named: Named) -> Path | None:
    try:
        return stored(bundle, named)
    except MissingPolicyError:
        return None


@lru_cache(maxsize=4)
def _loaded(path: Path, sha256: str, recurrent_names: tuple[str, ...]) -> PolicyRunner:
    """The incidents of a folder mostly share a policy. The hash is in the key, since a file can change."""
    return load_policy(path, recurrent_names)
