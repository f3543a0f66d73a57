"""Runs every gate on a bundle."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from g1_flight_recorder.bundle import gates
from g1_flight_recorder.bundle.bag_reader import Contents
from g1_flight_recorder.bundle.completeness import pre_window_completeness
from g1_flight_recorder.bundle.evidence import Evidence
from g1_flight_recorder.bundle.files import BundleError, DamagedFileError, bundle_dir, file_problems, read_manifest
from g1_flight_recorder.bundle.gates import Gate
from g1_flight_recorder.bundle.manifest import Manifest
from g1_flight_recorder.bundle.reader import Bundle

Check = Callable[[Bundle], Gate]


@dataclass(frozen=True)
class Verdict:
    """The gates of one bundle, by name."""

    path: Path
    incident_id: str | None
    gates: dict[str, Gate]

    @property
    def failed(self) -> list[str]:
        """The names of the gates that failed."""
        return [name for name, gate in self.gates.items() if gate.status == "fail"]

    @property
    def not_checked(self) -> list[str]:
        """The names of the gates that could not be checked."""
        return [name for name, gate in self.gates.items() if gate.status == "not_checked"]

    @property
    def ok(self) -> bool:
        """Whether no gate failed."""
        return not self.failed


def _no_parity(_: Bundle) -> Gate:
    return Gate("not_checked", "The policy was not run. To run it, use g1-incident verify.")


def verify(bundle: Bundle | str | Path, *, parity: Check = _no_parity) -> Verdict:
    """Check a bundle's files and gates. Damage fails `identity_integrity` with the file's name.

    Args:
        parity: Checks `offline_parity`. It is handed in, because nothing here may run a policy.

    Raises:
        BundleError: It is not a bundle, has a newer format, or is past a size limit.
    """
    directory = bundle.path if isinstance(bundle, Bundle) else bundle_dir(bundle)
    opened, manifest, unreadable = None, None, []
    try:
        manifest = read_manifest(directory)
        opened = bundle if isinstance(bundle, Bundle) else Bundle(directory, manifest)
        _ = opened.evidence
    except DamagedFileError as error:
        opened, unreadable = None, [str(error)]
    damage = list(dict.fromkeys([*file_problems(directory, manifest), *unreadable]))
    checks = _checks(damage, parity)
    if opened:
        results = {name: _run(check, opened) for name, check in checks.items()}
    else:
        results = dict.fromkeys(checks, Gate("not_checked", "The bundle can't be read; see identity_integrity."))
        results["identity_integrity"] = gates.judged(damage, "")
    return Verdict(directory, manifest.incident_id if manifest else None, results)


def failing_gates(evidence: Evidence, manifest: Manifest) -> list[str]:
    """The gates that a bundle of this evidence will fail, as far as that needs neither its files nor a policy."""
    unwritten = Bundle(Path(manifest.incident_id), manifest)
    unwritten.contents, unwritten.evidence = Contents(), evidence
    return [name for name, check in _checks([], _no_parity).items() if _run(check, unwritten).status == "fail"]


def failed_gates(bundle: Bundle) -> tuple[list[str], list[str]]:
    """A quick verdict for a listing: the failed gates but `offline_parity`, and what is wrong with the files."""
    damage, stored = file_problems(bundle.path, bundle.manifest), bundle.manifest.failed_gates
    failed = verify(bundle).failed if stored is None and not damage else stored or []
    return list(dict.fromkeys([*failed, *(["identity_integrity"] if damage else [])])), damage


def _checks(damage: list[str], parity: Check) -> dict[str, Check]:
    def identity_integrity(whole: Bundle) -> Gate:
        run = whole.manifest.identity
        held = f"run {run.run_id} names the policy that it ran" if run else "no controller recorded which policy it ran"
        return gates.judged(damage or gates.identity_problems(whole), f"The files match their hashes, and {held}.")

    return {
        "pre_window_completeness": pre_window_completeness,
        "clock_coherence": gates.clock_coherence,
        "identity_integrity": identity_integrity,
        "trigger_lifecycle": gates.trigger_lifecycle,
        "offline_parity": parity,
    }


def _run(check: Check, bundle: Bundle) -> Gate:
    try:
        return check(bundle)
    except (BundleError, OSError):
        raise
    except Exception as error:  # A foreign file can give one of our type names any fields at all.
        return Gate("fail", f"The messages in incident.mcap are not as their types require: {error!r}")
