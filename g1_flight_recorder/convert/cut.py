"""Makes bundles from an ordinary recording. docs/bags.md describes it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from g1_flight_recorder.bundle.completeness import BEGINS_LATE
from g1_flight_recorder.bundle.control_time import CONTROL_DIR, NotedIncident, watches_for_falls
from g1_flight_recorder.bundle.files import MCAP, is_bundle
from g1_flight_recorder.bundle.incident import HEALTHY, MANUAL, WHOLE_RUN, Incident, Origin, Reason, Run
from g1_flight_recorder.bundle.opening import cut_short, group_requests, open_incident
from g1_flight_recorder.bundle.paths import outside_bundles
from g1_flight_recorder.convert.bags.bag import Bag, open_bag
from g1_flight_recorder.convert.bags.recordings import BagRecording
from g1_flight_recorder.convert.bags.storage import BagError
from g1_flight_recorder.convert.cutting import control, fitting
from g1_flight_recorder.convert.cutting.guard_pass import GuardPass
from g1_flight_recorder.convert.cutting.moments import find_moment
from g1_flight_recorder.convert.cutting.names import rename_topics
from g1_flight_recorder.convert.cutting.saving import save
from g1_flight_recorder.convert.cutting.window import EVENTS_TOPIC, read_window
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.policy.deployments.kept import keep_with_profile
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.recorder.requests import Request
from g1_flight_recorder.signals.channel_roles import role_of
from g1_flight_recorder.signals.role import NO_ROLE

BAG_CLOCK = "bag"
MAX_WHOLE_RUN_S = 120.0
MAX_REMARKS = 20


@dataclass(frozen=True)
class CutBundle:
    """One bundle. `at_s` is its t0 in seconds into the bag, and `existed` says that an earlier cut had written it."""

    incident_id: str
    path: Path
    first_reason: str
    status: str
    at_s: float
    existed: bool


@dataclass
class CutResult:
    """What `cut_bag` made, and what it looked at.

    Attributes:
        length_s: How long the bag lasts.
        profile_name: The shipped profile that was chosen, if none was given.
        examined: The guards that had their input. None ran if times were given.
        not_examined: For each of the profile's other guards, why it had none.
        notes: What was left out, assumed or damaged, in sentences. Show them to the user.
    """

    length_s: float
    profile_name: str | None = None
    bundles: list[CutBundle] = field(default_factory=list)
    examined: list[str] = field(default_factory=list)
    not_examined: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def cut_bag(
    bag: str | Path,
    out: str | Path,
    profile: Profile | None = None,
    *,
    at: Sequence[str | float] = (),
    note: str = "",
    all_topics: bool = False,
    namespace: str = "",
    remap: Mapping[str, str] | None = None,
    pre_s: float | None = None,
    post_s: float | None = None,
    deploy: str | Path | None = None,
    terms: Sequence[Path] = (),
    whole_if_quiet: bool = False,
    progress: Callable[[float, float], None] = lambda done, total: None,
) -> CutResult:
    """Write a bundle into `out` for each incident in a bag. The keywords are the options of `g1-incident cut`.

    Args:
        profile: None takes the shipped profile that fits the bag, or with `at` every topic.
        whole_if_quiet: If no guard trips, cut the whole run, or its last MAX_WHOLE_RUN_S, with t0 at its end.
        progress: Called with the work done and the total while the guards run.

    Raises:
        G1Error: Nothing in the bag can be read, no profile fits it, or it lacks what the guards need.
    """
    out = outside_bundles(out)
    if not at and profile and not profile.guards.bits() and not whole_if_quiet:
        raise BagError("Say where to cut: give --at SECONDS, or a --profile that has guards, such as g1_29dof.")
    if problem := Request(note=note).problem() or (note and not at and "--note works only with --at."):
        raise BagError(problem)
    with open_bag(bag) as opened:
        sensitive = fitting.sensitive_topics(opened)
        notes = rename_topics(opened, namespace, remap or {})
        if profile:
            fitted = fitting.given_profile(opened, profile, may_lack_all=bool(at) and all_topics)
        else:
            fitted = fitting.every_topic(opened) if at else fitting.chosen_profile(opened)
        every = all_topics or bool(at and not profile)
        profile = fitting.with_the_bags_topics(opened, fitted, {topic.name for topic in sensitive}, all_topics=every)
        profile = keep_with_profile(fitting.with_windows(profile, pre_s, post_s), out, deploy, terms)
        cutter = _Cutter(opened, profile, out, notes)
        if at:
            cutter.cut_at(at, note)
        else:
            cutter.cut_at_trips(fitted, progress)
        if whole_if_quiet and not cutter.result.bundles:
            cutter.cut_whole_run()
        cutter.save_control_time()
        result = cutter.result
        result.profile_name = fitted.name
        result.notes = list(dict.fromkeys([*fitted.notes, *fitted.missing.values(), *opened.notes(), *notes]))
        return result


class _Cutter:
    def __init__(self, bag: Bag, profile: Profile, out: Path, notes: list[str]) -> None:
        self.result = CutResult(bag.length_ns / 1e9)
        self._bag, self._profile, self._out, self._notes = bag, profile, out, notes
        self._guards: GuardPass | None = None
        self._written: dict[BagRecording, list[Path]] = {}

    def cut_at(self, times: Sequence[str | float], note: str) -> None:
        moments = {find_moment(self._bag, str(given)) for given in times}
        for recording, time_ns in sorted(moments, key=lambda moment: self._bag.into_ns(*moment)):
            reason = Reason(reason=MANUAL, note=note, time_ns=time_ns - recording.origin_ns)
            self._write(recording, self._open(recording, reason, self._profile))

    def cut_at_trips(self, fitted: fitting.FittedProfile, progress: Callable[[float, float], None]) -> None:
        self._guards = guards = GuardPass(self._bag, self._profile, progress)
        self.result.examined, self.result.not_examined = guards.examined, guards.not_examined
        self._notes += guards.notes
        for recording in self._bag.recordings:
            opener = partial(self._open, recording, profile=self._profile)
            for incident in group_requests(guards.trips(recording), opener):
                self._write(recording, incident)
        blind = fitted.missing or guards.unreadable or not guards.examined
        if blind and guards.not_examined and not self.result.bundles:
            why = "; ".join(f"{name}: {cause}" for name, cause in guards.not_examined.items())
            lack = fitting.lack_text(self._bag, fitted)
            raise BagError(" ".join([f"These guards could not examine the bag. {why}.", *guards.notes, lack]))

    def cut_whole_run(self) -> None:
        recording = max(self._bag.recordings, key=lambda each: each.end_ns - each.start_ns)
        length_s = (recording.end_ns - recording.start_ns + 1000) / 1e9
        if length_s > MAX_WHOLE_RUN_S or len(self._bag.recordings) > 1:
            end_s = self._bag.into_ns(recording, recording.end_ns) / 1e9
            start_s = max(end_s - min(length_s, MAX_WHOLE_RUN_S), 0)
            self._notes.append(
                f"Only {start_s:.1f} s to {end_s:.1f} s of the bag was cut: the last {MAX_WHOLE_RUN_S:g} s, at most, "
                "of its longest recording. `g1-incident cut --at` cuts any other part."
            )
        profile = fitting.with_windows(self._profile, min(length_s, MAX_WHOLE_RUN_S), 0.0)
        reason = Reason(reason=WHOLE_RUN, time_ns=recording.end_ns - recording.origin_ns)
        self._write(recording, self._open(recording, reason, profile))

    def save_control_time(self) -> None:
        """Only where the guards looked for falls. A span with no bundle leaves a sample of its policy and joints."""
        if not (self._guards and watches_for_falls(self._guards.examined)):
            return
        if is_bundle(self._bag.path) or self._bag.path.name == MCAP:  # It was kept for its incident: no fair sample.
            return
        for recording, spans in self._guards.control.items():
            if not spans:
                continue
            written, origin_ns = self._written.get(recording, ()), recording.origin_ns
            log, bundles = control.control_log(recording, spans, self._profile, written, self._out)
            windows = [bundle.manifest.window for bundle in bundles]
            windows_ns = [(window.start_ns + origin_ns, window.end_ns + origin_ns) for window in windows]
            kept = tuple(c for c in self._profile.channels if not c.sensitive and role_of(c, c.type) is not NO_ROLE)
            for time_ns in control.sample_times_ns(log, windows_ns) if kept else ():
                profile = self._profile.model_copy(update={"channels": kept, "deploy_sha256": log.deploy_sha256})
                profile = fitting.with_windows(profile, control.SAMPLE_S, 0)
                sample = self._open(recording, Reason(reason=HEALTHY, time_ns=time_ns - origin_ns), profile)
                sample.healthy = True
                path, _ = save(read_window(self._bag, recording, sample, [], []), self._out / CONTROL_DIR)
                log.incidents.append(NotedIncident(incident_id=path.name, time_ns=time_ns, fell=False))
            log.save(self._out)

    def _open(self, recording: BagRecording, reason: Reason, profile: Profile) -> Incident:
        log_ns = recording.log_ns(reason.time_ns + recording.origin_ns)
        run = Run(
            profile=profile,
            clock_id=SIM_CLOCK if recording.is_simulated else BAG_CLOCK,
            log_offset_ns=0 if recording.is_simulated else max(log_ns - reason.time_ns, 1),
            origin=Origin(kind="cut", source=str(self._bag.path.resolve())),
        )
        return open_incident("", run, reason, time.time_ns())

    def _write(self, recording: BagRecording, incident: Incident) -> None:
        origin_ns, (start_ns, end_ns) = recording.origin_ns, incident.window_ns()
        at_s = self._bag.into_ns(recording, incident.t0_ns + origin_ns) / 1e9
        events = self._guards.events[recording] if self._guards else []
        incident.remarks.append(f"Cut from a recording, {at_s:.3f} s after its start. Times are its log times.")
        if events:
            incident.remarks.append(f"The guards were run on the recording, not live. {EVENTS_TOPIC} has their events.")
        if start_ns + origin_ns < recording.start_ns and incident.reasons[0].reason != WHOLE_RUN:
            incident.remarks.append(BEGINS_LATE)
        if end_ns + origin_ns > recording.end_ns:
            cut_short(incident, recording.end_ns - origin_ns)
        own_notes: list[str] = []
        evidence = read_window(self._bag, recording, incident, events, own_notes)
        incident.remarks += [*self._bag.notes(), *own_notes][:MAX_REMARKS]
        if not any(track.payloads for topic, track in evidence.tracks.items() if topic != EVENTS_TOPIC):
            own_notes.append(f"The window at {at_s:.3f} s holds no message.")
        self._notes += own_notes
        path, existed = save(evidence, self._out)
        self._written.setdefault(recording, []).append(path)
        first = incident.reasons[0].reason
        self.result.bundles.append(CutBundle(incident.incident_id, path, first, incident.status, at_s, existed))
