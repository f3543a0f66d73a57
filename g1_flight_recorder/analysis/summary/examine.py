"""Works out one bundle's findings, and writes its report. It runs in a worker process."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from g1_common.errors import G1Error
from g1_flight_recorder.analysis.diagnosis.result import Diagnosis, diagnose_view
from g1_flight_recorder.analysis.diagnosis.view import IncidentView
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.analysis.summary.findings import Findings, GivenPolicy, SeenPolicy
from g1_flight_recorder.analysis.summary.measures import joint_measures, robot_measures
from g1_flight_recorder.bundle import Bundle, Manifest
from g1_flight_recorder.bundle.control_time import output_dir_of
from g1_flight_recorder.bundle.incident import WHOLE_RUN
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.deployments import load_deployment
from g1_flight_recorder.policy.deployments.kept import kept_deployment
from g1_flight_recorder.replay.parity.wire import WireParity, check_wire

MARKED_NS, MARKS = 300_000_000, 4


class _Candidate(NamedTuple):
    policy: SeenPolicy
    deployment: Deployment
    path: str | None


class Examined(NamedTuple):
    """`deploy` is the path of the given deployment that the diagnosis used, if it used one."""

    findings: Findings
    diagnosis: Diagnosis
    deploy: str | None


def examine(bundle: Bundle, given: Sequence[GivenPolicy], terms: Sequence[Path] = ()) -> Examined:
    """Recognise the policy, diagnose with it, and measure the joints."""
    manifest = bundle.manifest
    candidates, kept = _candidates(bundle, given, terms)
    ran, reading, other_policy = _recognise(bundle, candidates)
    named = kept.policy if kept and not other_policy else None
    # That a bundle is of none of the given policies is no fault. That it is not of its own kept one is.
    used = ran or kept
    view = IncidentView(reading or Reading(bundle, deploy=used and used.deployment, terms=terms))
    diagnosis = diagnose_view(view)
    of_the_robot, pushes_m_s = robot_measures(view, diagnosis)
    window = manifest.window
    trigger_s = datetime.fromisoformat(manifest.trigger.wall_time.replace("Z", "+00:00")).timestamp()
    first: dict[str, Any] = {}
    if diagnosis.causes:
        cause = diagnosis.causes[0]
        first = {"cause": cause.name, "joint": cause.joint, "confidence": cause.confidence, "sentence": cause.summary}
        first["began_s"] = None if cause.time_s is None else trigger_s + cause.time_s
    moment_ns = bundle.fall.time_ns or window.t0_ns
    findings = Findings(
        incident_id=manifest.incident_id,
        time=manifest.trigger.wall_time,
        origin=manifest.origin.kind,
        simulated=manifest.window.clock_id == SIM_CLOCK,
        model=manifest.robot.name or "",
        robot=_robot(manifest),
        reason=manifest.trigger.first_reason,
        routine=manifest.trigger.healthy or manifest.trigger.first_reason == WHOLE_RUN,
        fell=diagnosis.fell and bundle.fall.time_ns is not None,  # A robot that lay there already is no new fall.
        moment_s=trigger_s + view.reading.seconds(moment_ns),
        marks=_marks(view.reading, moment_ns),
        recording=f"{manifest.origin.source} {window.log_offset_ns}" if manifest.origin.kind == "cut" else None,
        window_s=(trigger_s + view.reading.seconds(window.start_ns), trigger_s + view.reading.seconds(window.end_ns)),
        not_checked=list(diagnosis.not_checked),
        policy=ran.policy if ran else _by_identity(manifest, candidates) or named,
        recognised=ran is not None,
        other_policy=other_policy,
        kept=(bundle.deploy_sha256 or "", kept.policy) if kept else None,
        of_the_robot=of_the_robot,
        by_joint=joint_measures(view, diagnosis),
        pushes_m_s=pushes_m_s,
        randomization=manifest.identity.extra.get("randomization") if manifest.identity else None,
        **first,
    )
    return Examined(findings, diagnosis, used.path if used else None)


def _candidates(
    bundle: Bundle, given: Sequence[GivenPolicy], terms: Sequence[Path]
) -> tuple[list[_Candidate], _Candidate | None]:
    """The deployments that could have driven this robot, the likeliest first, and the kept one among them."""
    robot, found, kept = bundle.signals.robot, list[_Candidate](), None
    for each in given:
        with suppress(G1Error):  # It is for another robot.
            found.append(_Candidate(each.policy, load_deployment(each.path, robot, terms=terms), each.path))
    if sha256 := bundle.deploy_sha256:
        with suppress(G1Error):  # The diagnosis says what that leaves unchecked.
            deployment = kept_deployment(output_dir_of(bundle.path), sha256, robot, terms)
            kept = next((each for each in found if each.deployment.sha256 == deployment.sha256), None)
            if not kept:
                found.append(kept := _Candidate(SeenPolicy(sha256, deployment.name), deployment, None))
    return sorted(found, key=lambda each: (not _has_its_gains(bundle, each.deployment), each is not kept)), kept


def _has_its_gains(bundle: Bundle, deployment: Deployment) -> bool:
    """Whether its stiffnesses were ever sent, in any order of the joints. True too if none were recorded."""
    if not (sent := bundle.signals.get("commanded_kp")):
        return True
    own = np.unique(deployment.kp[deployment.action_columns])
    rows = np.unique(sent.values[::10].reshape(-1, sent.values[0].size), axis=0)
    return any(np.isclose(row[:, None], own, rtol=0.01).any(axis=0).all() for row in rows)


def _recognise(bundle: Bundle, candidates: Sequence[_Candidate]) -> tuple[_Candidate | None, Reading | None, bool]:
    """The policy that ran, even if with a mistake, and the reading with it; or whether each is sure not to have."""
    suspects, refused = [], 0
    for candidate in candidates:
        with suppress(G1Error):
            wire = check_wire(bundle.signals, candidate.deployment, name_mistake=False)
            if wire.ok:
                return candidate, None, False
            refused += wire.ok is False
            # The search for a mistake takes seconds, so it is not made for a policy that is plainly another.
            if _ran_with_a_mistake(wire) or not candidate.path or _has_its_gains(bundle, candidate.deployment):
                suspects.append(candidate)
    for candidate in suspects:
        reading = Reading(bundle, deploy=candidate.deployment)
        if reading.wire and _ran_with_a_mistake(reading.wire):
            return candidate, reading, False
    return None, None, bool(candidates) and refused == len(candidates)


def _ran_with_a_mistake(wire: WireParity) -> bool:
    explained = bool(wire.mistake and wire.mistake.kind != "other_policy" and wire.matched.any())
    return wire.ok is False and (explained or wire.mismatch_from_s is not None)


def _by_identity(manifest: Manifest, candidates: Sequence[_Candidate]) -> SeenPolicy | None:
    for each in manifest.identity.policies if manifest.identity else ():
        if same := [other.policy for other in candidates if other.deployment.policy_sha256 == each.checkpoint_sha256]:
            return same[0]
        if each.name or each.checkpoint_sha256:
            return SeenPolicy(each.checkpoint_sha256 or each.name, each.name or each.checkpoint_sha256[:8])
    return None


def _robot(manifest: Manifest) -> str:
    """The wire has no serial number, so this is as much as tells robots apart without a label."""
    origin, name = manifest.origin, manifest.robot.name or "robot"
    if origin.kind == "embedded":
        return f"{name} in training"
    if manifest.window.clock_id == SIM_CLOCK:
        return f"{name} in simulation"
    namespace, host = (origin.namespace or "").strip("/"), origin.host if origin.kind == "recorder" else None
    return " ".join([name, *([namespace] if namespace else []), *([f"on {host}"] if host else [])])


def _marks(reading: Reading, moment_ns: int) -> list[int]:
    """The least checksums, so that two recordings agree on some although each lost other messages."""
    position = reading.signal("joint_position") or reading.signal("orientation")
    if not position:
        return []
    rows = position.values[(position.time_ns > moment_ns - MARKED_NS) & (position.time_ns <= moment_ns)]
    return sorted({zlib.crc32(row.tobytes()) for row in rows})[:MARKS]
