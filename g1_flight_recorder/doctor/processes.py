"""Whether a recorder that is running is well, and has its authority."""

from __future__ import annotations

from collections.abc import Sequence

from g1_flight_recorder.doctor.channel_stats import ChannelStats
from g1_flight_recorder.doctor.findings import Check, Finding
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.recorder.liveness import NOT_RUNNING, silence_limit_ns

_START = "Start the authority with g1-incident record or recorder.launch.py, which also restart it if it dies."


def check_recorder(problems: Sequence[str] | None) -> Check:
    """`problems` are those in a running recorder's status, or None if no recorder sent one."""
    if problems is None:
        return Check("recorder", "not running, so nothing is being recorded yet", {"running": False})
    findings = [Finding("problem", text, "See the recorder's log.") for text in problems if text != NOT_RUNNING]
    return Check("recorder", "running", {"running": True}, findings)


def check_authority(profile: Profile, heartbeat: ChannelStats, problems: Sequence[str] | None) -> list[Check]:
    """The doctor runs the guards itself, so they can be well while nothing else runs them. Nothing without guards."""
    if "authority" not in profile.nodes:
        return []
    running = heartbeat.count and heartbeat.silence_ns <= silence_limit_ns(profile)
    if running and NOT_RUNNING not in (problems or ()):
        return [Check("authority", "running", {"running": True})]
    missed = problems is not None or heartbeat.count
    summary = "not running" if missed else "not running; it starts with the recorder"
    return [
        Check("authority", summary, {"running": False}, [Finding("problem", NOT_RUNNING, _START)] if missed else [])
    ]
