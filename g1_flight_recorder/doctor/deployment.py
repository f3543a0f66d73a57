"""Whether the controller that is running is the deployment that the user has in mind."""

from __future__ import annotations

from collections.abc import Sequence

from g1_flight_recorder.bundle.evidence import Evidence, plain_rows
from g1_flight_recorder.bundle.incident import MANUAL, Reason, Run
from g1_flight_recorder.bundle.opening import open_incident
from g1_flight_recorder.doctor.channel_stats import ChannelStats
from g1_flight_recorder.doctor.findings import Check, Finding
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.replay.parity.wire import check_wire
from g1_flight_recorder.signals.named import Signals


def received_signals(profile: Profile, channels: Sequence[ChannelStats], log_offset_ns: int) -> Signals:
    """The messages that were kept, as a bundle would give them. `log_offset_ns` is wall time less monotonic time."""
    messages, windows = {}, {}
    for stats in (stats for stats in channels if stats.kept):
        payloads, receives_ns, sends_ns, sequences, publishers = zip(*stats.kept, strict=True)
        rows = plain_rows(receives_ns, sequences)
        rows["send_ns"], rows["publisher"] = sends_ns, publishers
        messages[stats.channel.topic], windows[stats.channel.topic] = (
            (rows, payloads),
            (receives_ns[0] - 1, receives_ns[-1]),
        )
    facts = {stats.channel.topic: stats.facts for stats in channels}
    run = Run(profile=profile, clock_id="doctor", log_offset_ns=log_offset_ns, channels=facts)
    now = Reason(reason=MANUAL, time_ns=max((end_ns for _, end_ns in windows.values()), default=0))
    return Evidence(open_incident("", run, now, 0), messages, windows).signals


def check_deployment(signals: Signals, deployment: Deployment) -> Check:
    """Parity on the wire. What can't be checked is a warning, and never an all-clear."""
    parity = check_wire(signals, deployment)
    facts = {key: value for key, value in parity.to_json().items() if key != "by_tick"}
    if parity.ok is None:
        advice = "Run the doctor while the policy is running. The robot may hang in its harness."
        return Check(deployment.name, "not checked", facts, [Finding("warning", parity.reason, advice)])
    if parity.ok:
        return Check(deployment.name, " Not checked: ".join([parity.reason, *parity.not_checked]), facts)
    advice = "Correct the controller or the deployment's description before the robot walks."
    return Check(deployment.name, "differs", facts, [Finding("problem", parity.reason, advice)])
