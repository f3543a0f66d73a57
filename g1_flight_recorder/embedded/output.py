"""The output directory of an embedded recorder."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from g1_common.errors import G1Error
from g1_flight_recorder.bundle.evidence import Evidence
from g1_flight_recorder.bundle.ids import IdSource
from g1_flight_recorder.bundle.policy_store import Hold, keep_policy, policy_dir
from g1_flight_recorder.bundle.writer import commit
from g1_flight_recorder.embedded.names import RecorderError
from g1_flight_recorder.profile.storage import StoreSettings
from g1_flight_recorder.recorder.retention import Retention
from g1_flight_recorder.safety.tap.identity import Policy

log = logging.getLogger(__package__)


class SavedIncident(NamedTuple):
    """A bundle that has been written.

    Attributes:
        episode_id: Counts this environment's episodes from 0.
        time_s: The trigger's time from the start of the episode.
        reasons: In the order in which they came.
        episode_end: `terminated` or `timed_out`, or None if the episode didn't end inside the bundle.
    """

    incident_id: str
    path: Path
    env_id: int
    episode_id: int
    time_s: float
    reasons: tuple[str, ...]
    episode_end: str | None


class OutputDirectory:
    """Writes bundles within the store's limits. Trouble with the disk is logged, and never ends a training run.

    Raises:
        RecorderError: Nothing can be written to the directory.
    """

    def __init__(self, directory: str | os.PathLike[str], limits: StoreSettings) -> None:
        self.directory = Path(directory).expanduser().absolute()
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.directory).close()
            self._ids = IdSource(os.listdir(self.directory))
        except OSError as error:
            raise RecorderError(f"Can't write incidents to {self.directory}: {error.strerror}") from None
        self._limits = limits
        self._store = Retention(self.directory, limits, log.info)
        self._over_quota = False
        self._holds: dict[str, Hold] = {}  # Other recorders may prune this directory too.
        self._said = ""

    def next_id(self) -> str:
        """The id of a new incident."""
        return self._ids.next(time.time_ns())

    def keep(self, policy: Policy) -> None:
        """Put a policy beside the bundles, now: a trainer may soon overwrite its file."""
        for path, sha256 in _files(policy):
            try:
                keep_policy(self.directory, Path(path), sha256)
                self._holds[sha256] = Hold(policy_dir(self.directory, sha256))
            except (G1Error, OSError) as error:
                self._warn(f"The policy is not kept beside the bundles, so parity will need --policy: {error}")

    def save(self, evidence: Evidence, in_use: Iterable[Policy | None]) -> Path | None:
        """Commit a bundle. None if there is no room for it."""
        policies = list(in_use)
        try:
            if self._over_quota or shutil.disk_usage(self.directory).free < self._limits.min_free_bytes:
                self.prune(policies)
            if self._over_quota:
                return None
            path = commit(evidence, self.directory)
        except OSError as error:
            self._warn(f"An incident could not be written to {self.directory}: {error.strerror}")
            return None
        self.prune(policies)
        return path

    def prune(self, in_use: Iterable[Policy | None]) -> None:
        """Delete what the limits require. If that is not enough, no bundle is written until it is."""
        hashes = {sha256 for policy in in_use if policy for _, sha256 in _files(policy)}
        self._holds = {sha256: hold for sha256, hold in self._holds.items() if sha256 in hashes}
        try:
            problem = self._store.prune(datetime.now(timezone.utc), hashes)
        except OSError:  # Another process may be deleting the same bundles.
            return
        self._over_quota = problem is not None
        if problem:
            self._warn(f"{problem} No incident is written until that changes.")

    def release(self) -> None:
        """No policy is in use any more."""
        self._holds.clear()

    def _warn(self, text: str) -> None:
        if text != self._said:
            log.warning("%s", text)
        self._said = text


def _files(policy: Policy) -> list[tuple[str, str]]:
    named = ((policy.fields[f"{kind}_path"], policy.fields[f"{kind}_sha256"]) for kind in ("checkpoint", "normalizer"))
    return [(path, sha256) for path, sha256 in named if path]
