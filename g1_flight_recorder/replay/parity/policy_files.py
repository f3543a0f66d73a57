"""Finds the files that an identity names by hash, and packs them with their bundle."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from g1_common.errors import G1Error
from g1_common.files import OutputExistsError
from g1_flight_recorder.bundle import Bundle, open_bundle
from g1_flight_recorder.bundle.archive import folder_to_pack
from g1_flight_recorder.bundle.control_time import output_dir_of
from g1_flight_recorder.bundle.deploy_link import link_deployment
from g1_flight_recorder.bundle.files import MANIFEST, MCAP, METADATA, SUMS, checked_path
from g1_flight_recorder.bundle.paths import outside_bundles
from g1_flight_recorder.bundle.policy_store import keep_policy, policy_dir
from g1_flight_recorder.checkpoint import CheckpointError, checkpoint_sha256
from g1_flight_recorder.policy.deployments.kept import DESCRIPTION, kept_dir
from g1_flight_recorder.policy.loading import is_archive
from g1_flight_recorder.policy.normalizer import STATISTICS_SUFFIXES

Paths = str | Path | Iterable[str | Path]


class MissingPolicyError(G1Error):
    """The policy or the normaliser that ran is not at hand."""


class Named(NamedTuple):
    """A file that an identity names. `kind` is also the name of the option that gives it."""

    kind: str
    sha256: str
    path: str

    @classmethod
    def checkpoint(cls, identity: Any) -> Named:
        """The checkpoint of a PolicyIdentity."""
        return cls("policy", identity.checkpoint_sha256.lower(), identity.checkpoint_path)

    @classmethod
    def normalizer(cls, identity: Any) -> Named | None:
        """The normaliser beside it, if it has one."""
        named = cls("normalizer", identity.normalizer_sha256.lower(), identity.normalizer_path)
        return named if named.sha256 or named.path else None


def as_paths(paths: Paths) -> tuple[Path, ...]:
    """Files that the user gave. One may stand alone."""
    return tuple(Path(path).expanduser() for path in ([paths] if isinstance(paths, (str, Path)) else paths))


def by_hash(paths: Paths) -> dict[str, Path]:
    """The same by their hashes."""
    return {checkpoint_sha256(path): path for path in as_paths(paths)}


def stored(bundle: Bundle, named: Named) -> Path:
    """The file with this hash in the store beside a bundle. The path in the identity is never opened.

    Raises:
        MissingPolicyError: It isn't there.
    """
    if not (named.sha256 or named.path):
        raise MissingPolicyError(f"No file was named as the run's {named.kind}. Give one with --{named.kind}.")
    advice = f"Give the file with --{named.kind}. It was {named.path[:300]!r} where it ran."
    try:
        folder = policy_dir(output_dir_of(bundle.path), named.sha256)
    except G1Error:
        raise MissingPolicyError(f"The run's identity has no SHA-256 for its {named.kind}. {advice}") from None
    # The largest may be a model's weights, which would be hashed twice.
    files = sorted((file for file in folder.glob("*") if file.is_file()), key=lambda file: file.stat().st_size)
    problem = "has another hash now" if files else "is missing"
    for file in files:
        try:
            if checkpoint_sha256(file) == named.sha256:
                return file
        except CheckpointError:
            problem = "lacks a weight file"
    raise MissingPolicyError(f"The {named.kind} with the SHA-256 {named.sha256} {problem} in {folder.parent}. {advice}")


def runnable(bundle: Bundle, named: Named, given: Mapping[str, Path]) -> Path:
    """The file with this hash among those given, or else a stored one that can't run code."""
    if named.sha256 in given:
        return given[named.sha256]
    path = stored(bundle, named)
    only_numbers = named.kind == "normalizer" and path.suffix.lower() in STATISTICS_SUFFIXES
    if is_archive(path) and not only_numbers:
        raise MissingPolicyError(
            f"The {named.kind} with the SHA-256 {named.sha256} is TorchScript, which can run any code, so it is "
            f"loaded only if you name it. If you trust it, add: --{named.kind} {path}"
        )
    return path


def recorded_policies(bundle: Bundle) -> dict[str, list[Any]]:
    """By run id, the run's PolicyIdentity messages: the candidate, then the baseline, where they exist."""
    return {
        run.run_id: [policy for policy in (run.candidate, run.baseline) if policy.name or policy.checkpoint_sha256]
        for run in bundle.signals.messages("identity")
    }


def pack_with_policy(bundle: Bundle | str | Path, out: str | Path, files: Paths = ()) -> Path:
    """Copy a bundle with its policies and its deployment, laid out so that `parity` and `replay` find them.

    Args:
        out: A new .zip file, or else a directory, which is made if it is missing.
        files: Checkpoints and normalisers that are not in the store beside the bundle.

    Raises:
        G1Error: It names no policy, one is missing, or the output exists.
    """
    bundle = open_bundle(bundle)
    out, sources = outside_bundles(out), _sources(bundle, by_hash(files))
    with folder_to_pack(out) as folder:
        _lay_out(bundle, sources, folder / bundle.path.resolve().name)
    return out


def _sources(bundle: Bundle, given: Mapping[str, Path]) -> dict[str, Path]:
    runs = recorded_policies(bundle)
    # The latched identity of a run that ended before the window has no steps in it.
    wanted = {step.run_id for step in bundle.signals.messages("policy_step")} & runs.keys() or runs.keys()
    policies = [policy for run_id in wanted for policy in runs[run_id]]
    names = [named for policy in policies for named in (Named.checkpoint(policy), Named.normalizer(policy)) if named]
    if bundle.deploy_sha256:
        names = [named for named in names if named.sha256 or named.path]  # No file held some weights in training.
        # A tap's policy is in the kept deployment too.
        kept = [file for file in _kept(bundle).glob("policy/*") if file.suffix != ".data"]
        given = {key: path for key, path in by_hash(kept).items() if key in {each.sha256 for each in names}} | dict(
            given
        )
    elif not names:
        raise MissingPolicyError(
            f"{bundle.path} names no policy and no deployment, so there is none to pack. Record or cut with --deploy."
        )
    for sha256, path in given.items():
        if sha256 not in {named.sha256 for named in names}:
            ran = f"the policy that ran has {names[0].sha256}" if names else "the bundle names no policy by its hash"
            raise G1Error(f"{path} has the SHA-256 {sha256}, and {ran}.")
    # Whatever their kind, the files come through one option here.
    return {named.sha256: given.get(named.sha256) or stored(bundle, named._replace(kind="policy")) for named in names}


def _kept(bundle: Bundle) -> Path:
    """The folder of the bundle's deployment. It may have come from a stranger, so no link in it is followed."""
    folder = kept_dir(output_dir_of(bundle.path), bundle.deploy_sha256 or "")
    if not (folder / DESCRIPTION).is_file():
        raise MissingPolicyError(f"The bundle's deployment is not in {folder.parent}.")
    if any(path.is_symlink() for path in (folder, *folder.rglob("*"))):
        raise MissingPolicyError(f"The deployment in {folder} holds a link, so it is not packed.")
    return folder


def _lay_out(bundle: Bundle, sources: Mapping[str, Path], final: Path) -> None:
    if os.path.lexists(final):
        raise OutputExistsError(final)
    final.parent.mkdir(parents=True, exist_ok=True)
    for sha256, path in sources.items():
        keep_policy(final.parent, path, sha256, [path.parent, path.resolve().parent])
    with tempfile.TemporaryDirectory(prefix=".pack-", dir=final.parent) as scratch:
        sha256 = bundle.deploy_sha256 or ""
        if sha256 and not (kept := kept_dir(final.parent, sha256)).exists():
            kept.parent.mkdir(exist_ok=True)
            Path(shutil.copytree(_kept(bundle), Path(scratch, sha256))).rename(kept)
        staged = Path(scratch, final.name)
        staged.mkdir(bundle.path.stat().st_mode & 0o777 | 0o700)
        for name in (MCAP, METADATA, MANIFEST, SUMS):
            shutil.copy(checked_path(bundle.path, name), staged / name)
        staged.rename(final)
    if sha256:
        link_deployment(final, sha256)
