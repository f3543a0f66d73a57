"""Parity of a bundle by whatever it holds, a tap's steps or the wire alone, and of many as a regression suite."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from g1_common.errors import G1Error
from g1_flight_recorder.bundle import Bundle, BundleError, Gate, Verdict, open_bundle, verify
from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.deployments import load_deployment
from g1_flight_recorder.policy.deployments.kept import deployment_of_bundle
from g1_flight_recorder.policy.mistakes import Mistake
from g1_flight_recorder.replay.parity.check import DEFAULT_TOLERANCE, check_parity
from g1_flight_recorder.replay.parity.policy_files import Paths, as_paths
from g1_flight_recorder.replay.parity.policy_spans import NoPolicyStepsError, split_steps
from g1_flight_recorder.replay.parity.result import Parity
from g1_flight_recorder.replay.parity.tap_terms import BuiltAs, check_terms
from g1_flight_recorder.replay.parity.ticks import find_ticks
from g1_flight_recorder.replay.parity.tolerance import Tolerance
from g1_flight_recorder.replay.parity.wire import WireParity, check_wire
from g1_state_tools.batch import run_batch

Status = Literal["pass", "fail", "not_checked", "no_policy"]

_AS_MISTAKE = ("joint_order", "action_scale", "default_pose")


@dataclass(frozen=True)
class ParityOptions:
    """What the user gave."""

    policies: tuple[Path, ...] = ()
    normalizer: Path | None = None
    tolerance: Tolerance = DEFAULT_TOLERANCE
    deploy: str | None = None
    terms: tuple[Path, ...] = ()

    def absolute(self) -> ParityOptions:
        """The same from any working directory, such as that of a cluster's workers."""
        exists = self.deploy and Path(self.deploy).exists()  # Or else it is the name of a shipped description.
        return replace(
            self,
            policies=tuple(path.absolute() for path in self.policies),
            normalizer=self.normalizer and self.normalizer.absolute(),
            deploy=str(Path(self.deploy).absolute()) if self.deploy and exists else self.deploy,
            terms=tuple(path.absolute() for path in self.terms),
        )


@dataclass(frozen=True)
class Checked:
    """One bundle. `no_policy` is no problem: nothing in it shows a policy that could differ.

    Attributes:
        parity: Of a tap's steps, and `built_as` how their observations were built.
        wire: Of a bundle that has no tap.
    """

    path: Path
    status: Status
    detail: str
    parity: Parity | None = None
    built_as: BuiltAs | None = None
    wire: WireParity | None = None

    @property
    def mistake(self) -> Mistake | None:
        """How the controller differs from the deployment, where it was compared with one."""
        if self.wire:
            return self.wire.mistake
        if not (self.built_as and self.parity):
            return None
        if self.built_as.mistake or self.parity.ok:
            return self.built_as.mistake
        cause = self.parity.causes[0] if self.parity.causes else None
        kind = cause.kind if cause and cause.kind in _AS_MISTAKE else "other_policy"
        return Mistake(kind, cause.detail if cause else self.parity.summary, {}, None)


def check_wire_parity(bundle: Bundle | str | Path, deploy: str | Path | None = None, terms: Paths = ()) -> WireParity:
    """Whether a bundle's commands are those that a deployment gives for its states.

    Args:
        deploy: As for `--deploy`. The default is the deployment that is kept beside the bundle.
        terms: Python files with observation terms of your own.

    Raises:
        G1Error: There is no deployment, or it can't be read.
    """
    bundle = open_bundle(bundle)
    if not (
        deployment := _deployment(bundle, ParityOptions(deploy=str(deploy) if deploy else None, terms=as_paths(terms)))
    ):
        raise G1Error(f"No deployment is kept with {bundle.path}. Give the folder that was deployed.")
    return check_wire(bundle.signals, deployment)


def verify_with_parity(
    bundle: Bundle | str | Path,
    policies: Paths = (),
    normalizer: str | Path | None = None,
    *,
    deploy: str | Path | None = None,
    terms: Paths = (),
    wire: WireParity | None = None,
) -> Verdict:
    """`verify`, with `offline_parity` checked as `parity` does it. If it can't be, the gate says why.

    Args:
        wire: An earlier check of this bundle's commands. It is not made again for the same deployment.
    """
    beside = Path(normalizer).expanduser() if normalizer else None
    options = ParityOptions(as_paths(policies), beside, deploy=str(deploy) if deploy else None, terms=as_paths(terms))

    def gate(opened: Bundle) -> Gate:
        checked = _check(options, opened, wire)
        details = [checked.detail]
        if result := checked.parity:
            details += [*(f"Cause, {cause.kind}: {cause.detail}" for cause in result.causes), *result.remarks]
        if left_out := (checked.wire or checked.built_as) if checked.status == "pass" else None:
            details += [f"Not checked: {each[0].lower()}{each[1:]}" for each in left_out.not_checked]
        return Gate("not_checked" if checked.status == "no_policy" else checked.status, " ".join(details))

    return verify(bundle, parity=gate)


def check_suite(
    bundles: Sequence[Path], options: ParityOptions, *, workers: int | None = None, scheduler: str | None = None
) -> list[Checked]:
    """Check each bundle, in parallel if there are several. No bundle's trouble stops the others."""
    if len(bundles) == 1 and not scheduler:
        return [_check_path(options, bundles[0])]
    work, paths = partial(_check_path, options.absolute()), [path.absolute() for path in bundles]
    outcomes = run_batch(work, paths, workers=workers, scheduler=scheduler, label="Parity")
    return [outcome.value or Checked(outcome.item, "not_checked", str(outcome.error)) for outcome in outcomes]


def _check_path(options: ParityOptions, path: Path) -> Checked:
    try:
        checked = _check(options, open_bundle(path))
    except (G1Error, OSError) as error:
        return Checked(path, "not_checked", str(error))
    # A rebuild holds the whole recording and a running policy, which can't be sent between processes.
    return replace(checked, path=path, wire=checked.wire and replace(checked.wire, rebuild=None))


def _check(options: ParityOptions, bundle: Bundle, wire: WireParity | None = None) -> Checked:
    try:
        try:
            return _check_tap(options, bundle)
        except NoPolicyStepsError as error:
            return _check_wire(options, bundle, str(error), wire)
    except BundleError:
        raise
    except (G1Error, OSError) as error:
        return Checked(bundle.path, "not_checked", str(error))


def _check_tap(options: ParityOptions, bundle: Bundle) -> Checked:
    parts, remarks = split_steps(bundle)[0], []
    try:
        deployment = _deployment(bundle, replace(options, policies=(), normalizer=None))
    except G1Error as error:
        if options.deploy:
            raise
        deployment, remarks = None, [f"How the observations were built was not checked: {error}"]
    policies, normalizer = options.policies, options.normalizer
    if deployment and deployment.policy_path:
        policies, normalizer = policies or (deployment.policy_path,), normalizer or deployment.normalizer_path
    parity = check_parity(bundle, policies, normalizer, options.tolerance)
    parity.remarks += remarks
    tested = [part for part in parts if part.under_test]
    if not (deployment and tested):
        return Checked(bundle.path, "pass" if parity.ok else "fail", parity.summary, parity)
    built_as = check_terms(bundle.signals, max(tested, key=lambda part: len(part.steps)), deployment)
    passed = sum(each.status == "pass" for each in built_as.terms)
    built = f"{passed} of the observation's {len(deployment.terms)} terms are shown to be built as described."
    if built_as.mistake:
        built = f"The run is not as {deployment.name} describes it: {built_as.mistake.detail}."
    status: Status = "pass" if parity.ok and not built_as.mistake else "fail"
    return Checked(bundle.path, status, f"{parity.summary} {built}", parity, built_as)


def _check_wire(options: ParityOptions, bundle: Bundle, no_steps: str, wire: WireParity | None) -> Checked:
    deployment = _deployment(bundle, options)
    if not deployment:
        if not find_ticks(bundle.signals).runs:
            return Checked(bundle.path, "no_policy", no_steps)
        advice = "To check its commands against the policy, give the folder that was deployed with --deploy."
        return Checked(bundle.path, "not_checked", f"{no_steps} {advice}")
    if not wire or wire.deployment.sha256 != deployment.sha256:
        wire = check_wire(bundle.signals, deployment, options.tolerance.absolute)
    idle = wire.stretches and all(each.kind != "policy" for each in wire.stretches)
    status: Status = "no_policy" if idle else "not_checked" if wire.ok is None else "pass" if wire.ok else "fail"
    return Checked(bundle.path, status, wire.reason, wire=wire)


def _deployment(bundle: Bundle, options: ParityOptions) -> Deployment | None:
    if len(options.policies) > 1 and (options.deploy or bundle.deploy_sha256):
        raise G1Error("A deployment has one policy, so give --policy at most once.")
    policy = options.policies[0] if options.policies else None
    if options.deploy:
        deployment = load_deployment(options.deploy, bundle.signals.robot, policy=policy, terms=options.terms)
    elif not (kept := deployment_of_bundle(bundle, options.terms)):
        return None
    else:
        deployment = replace(kept, policy_path=policy, policy_sha256=checkpoint_sha256(policy)) if policy else kept
    if not (path := options.normalizer):
        return deployment
    return replace(deployment, normalizer_path=path, normalizer_sha256=checkpoint_sha256(path))
