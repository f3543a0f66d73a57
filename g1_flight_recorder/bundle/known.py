"""What a listing can say of a bundle without analysing it: its policy, and what the last diagnosis found."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import yaml

from g1_common.files import atomic_file, sha256_file
from g1_flight_recorder.bundle.control_time import output_dir_of
from g1_flight_recorder.bundle.files import MANIFEST, BundleError, checked_path
from g1_flight_recorder.bundle.incident import Stored
from g1_flight_recorder.bundle.policy_store import DEPLOYMENT_DIR
from g1_flight_recorder.bundle.reader import Bundle
from g1_flight_recorder.resources import user_cache

_MAX_DESCRIPTION_BYTES = 1 << 20


class Known(Stored):
    """A diagnosis in brief: its first cause, and the policy that parity recognised."""

    cause: str | None = None
    joint: str | None = None
    policy: str | None = None


class KeptPolicy(NamedTuple):
    """A kept deployment's name, and the stiffnesses that it commands."""

    name: str
    kp: tuple[float, ...]


def content_id(bundle: Path) -> str:
    """Stands for all that an undamaged bundle holds, since the manifest has the hashes of the other files."""
    return sha256_file(checked_path(bundle, MANIFEST))


def remember(bundle: Path, known: Known) -> None:
    """Keep a diagnosis in the user's cache, if that can be written."""
    with suppress(OSError, BundleError), atomic_file(_path(bundle), overwrite=True, durable=False) as staged:
        staged.write_text(known.model_dump_json(), encoding="utf-8")


def recall(bundle: Path) -> Known:
    """What was last remembered of this bundle or of a copy of it."""
    try:
        return Known.model_validate_json(_path(bundle).read_bytes())
    except (OSError, ValueError, BundleError):
        return Known()


def policy_name(bundle: Bundle) -> str | None:
    """The policy that the bundle was recorded with, by its run identity or its kept deployment."""
    identity, sha256 = bundle.manifest.identity, bundle.deploy_sha256
    if identity and (name := next((each.name for each in identity.policies if each.name), None)):
        return name
    kept = kept_policy(output_dir_of(bundle.path), sha256) if sha256 else None
    return kept.name if kept else None


@lru_cache(maxsize=64)
def kept_policy(output_dir: Path, sha256: str) -> KeptPolicy | None:
    """None if that deployment is not kept there, or can't be read."""
    path = output_dir / DEPLOYMENT_DIR / sha256 / "deployment.yaml"
    with suppress(OSError, yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
        if re.fullmatch("[0-9a-f]{64}", sha256) and path.is_file() and path.stat().st_size < _MAX_DESCRIPTION_BYTES:
            document = yaml.safe_load(path.read_bytes())
            if isinstance(name := document["name"], str):
                return KeptPolicy(name, tuple(map(float, document["kp"].values())))
    return None


def _path(bundle: Path) -> Path:
    return user_cache() / "known" / f"{content_id(bundle)}.json"
