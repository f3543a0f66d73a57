"""Keeps a deployment beside the bundles, as `.deployments/<sha256>/`, and finds a bundle's again."""

from __future__ import annotations

import re
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from g1_common.files import sync
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.bundle.control_time import output_dir_of
from g1_flight_recorder.bundle.policy_store import DEPLOYMENT_DIR
from g1_flight_recorder.checkpoint import checkpoint_files
from g1_flight_recorder.policy.base import PolicyError
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.deployments.documents import read_yaml
from g1_flight_recorder.policy.deployments.finding import load_deployment
from g1_flight_recorder.policy.loading import is_archive
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.robots import Robot

DESCRIPTION = "deployment.yaml"


def kept_dir(output_dir: Path, sha256: str) -> Path:
    """Where the deployment with this hash is kept. The hash may come from a stranger."""
    if not re.fullmatch("[0-9a-f]{64}", sha256):
        raise PolicyError(f"{sha256[:80]!r} is not a SHA-256 in lower-case hex")
    return output_dir / DEPLOYMENT_DIR / sha256


def keep_deployment(output_dir: Path, deployment: Deployment) -> str:
    """Store a deployment with its policy, unless it is there already, and return its hash. No code is stored."""
    final = kept_dir(output_dir, deployment.sha256)
    if final.exists():
        return deployment.sha256
    staging = final.with_name(f".staging-{secrets.token_hex(4)}")
    document: dict[str, Any] = {"name": deployment.name, **deployment.description(), "notes": list(deployment.notes)}
    try:
        staging.mkdir(0o750, parents=True)
        for key, path in (("policy", deployment.policy_path), ("normalizer", deployment.normalizer_path)):
            if path:
                document[key] = f"{key}/{path.name}"
                for file in checkpoint_files(path):
                    copy = staging / key / file.relative_to(path.parent)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
        if deployment.motion and deployment.motion.unrated_file:
            shutil.copyfile(deployment.motion.unrated_file, staging / "motion.csv")
            document["motion"] = {"file": "motion.csv", "anchor": deployment.motion.anchor_link}
        elif deployment.motion:
            tables: dict[str, Any] = deployment.motion.tables()
            np.savez(staging / "motion.npz", **tables)
            document["motion"] = {"file": "motion.npz", "anchor": deployment.motion.anchor_link}
        (staging / DESCRIPTION).write_text(yaml.safe_dump(document, sort_keys=False, default_flow_style=None), "utf-8")
        for file in staging.rglob("*"):
            sync(file)
        try:
            staging.rename(final)
        except OSError:
            if not final.exists():  # Or else another process has just kept it.
                raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return deployment.sha256


def keep_with_profile(
    profile: Profile, output_dir: Path, deploy: str | Path | None = None, terms: Iterable[str | Path] = ()
) -> Profile:
    """Keep the deployment that `deploy`, or else the profile, names. Bundles of the profile that it returns find it."""
    if not (path := deploy or profile.deploy):
        return profile
    deployment = load_deployment(path, profile.robot.resolve(), terms=terms)
    return profile.model_copy(update={"deploy": str(path), "deploy_sha256": keep_deployment(output_dir, deployment)})


def deployment_of_bundle(bundle: Bundle, terms: Iterable[str | Path] = ()) -> Deployment | None:
    """The deployment that a bundle was recorded with, or None if it names none. Raises as `kept_deployment` does."""
    sha256 = bundle.deploy_sha256
    return kept_deployment(output_dir_of(bundle.path), sha256, bundle.signals.robot, terms) if sha256 else None


def kept_deployment(
    output_dir: Path, sha256: str, robot: Robot | None = None, terms: Iterable[str | Path] = ()
) -> Deployment:
    """The deployment that is kept under this hash. It may have come from a stranger, so nothing in it is run as code.

    Raises:
        G1Error: It is missing or has been changed, names files elsewhere, or holds TorchScript.
    """
    folder = kept_dir(output_dir, sha256)
    if not (folder / DESCRIPTION).is_file():
        raise PolicyError(
            f"The bundle's deployment is not in {folder.parent}. Copy that folder along with the bundles, or give "
            "--deploy."
        )
    document = read_yaml(folder / DESCRIPTION)
    motion = document.get("motion")
    named = [document.get("policy"), document.get("normalizer"), isinstance(motion, dict) and motion.get("file")]
    files = [(folder / str(name)).resolve() for name in named if name]
    inside = all(file.is_relative_to(folder.resolve()) and file.is_file() for file in files)
    # A training run keeps its deployment with no policy while the weights are in no file.
    runnable = "policy" in document
    if "extends" in document or not inside or (runnable and not document["policy"]):
        raise PolicyError(f"The deployment kept in {folder} lacks a file, or names one outside its folder.")
    if any(file.suffix.lower() != ".npz" and is_archive(file) for file in files) or (runnable and is_archive(files[0])):
        raise PolicyError(
            f"The bundle's policy is TorchScript, which can run any code. If you trust it, give --deploy {folder}"
        )
    deployment = load_deployment(folder / DESCRIPTION, robot, terms=terms, runnable=runnable)
    if deployment.policy_path and not runnable:
        raise PolicyError(f"The deployment kept in {folder} has a policy file that its description doesn't name.")
    # The recorded robot may be known better, or by another name, than when the deployment was kept.
    as_kept = deployment if robot is None else load_deployment(folder / DESCRIPTION, terms=terms, runnable=False)
    if sha256 not in (deployment.sha256, as_kept.sha256):
        raise PolicyError(f"The deployment kept in {folder} has been changed. To use it as it is, give --deploy.")
    return deployment
