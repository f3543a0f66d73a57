"""The gate that asks whether a bundle holds what its window should."""

from __future__ import annotations

from g1_flight_recorder.bundle.bag import stored_as
from g1_flight_recorder.bundle.continuity import Continuity
from g1_flight_recorder.bundle.describe import episode_start_ns
from g1_flight_recorder.bundle.evidence import Evidence, Track
from g1_flight_recorder.bundle.gates import Gate, at, judged, listing
from g1_flight_recorder.bundle.manifest import Gap
from g1_flight_recorder.bundle.reader import Bundle
from g1_flight_recorder.profile.channel import ALWAYS_RECORDED
from g1_flight_recorder.signals.timing import longest_step_ns

MAX_GAPS_LISTED = 3
BEGINS_LATE = "The recording begins inside the pre-window."
# The first two bytes of a message name its encoding. These are the kinds of CDR.
_CDR_KINDS = {bytes([0, kind]) for kind in (0, 1, 2, 3, 6, 7, 8, 9, 10, 11)}


def pre_window_completeness(bundle: Bundle) -> Gate:
    """Every required channel can be read, a periodic one reaches back far enough, and each gap is listed."""
    return _complete_from(bundle, episode_start_ns(bundle.evidence))


def only_its_bag_began_late(bundle: Bundle) -> bool:
    """Whether it was cut from a bag that began inside the pre-window, and is complete from its first message on."""
    if BEGINS_LATE not in bundle.manifest.remarks:
        return False
    firsts_ns = [channel.first_ns for channel in bundle.manifest.channels if channel.first_ns is not None]
    return bool(firsts_ns) and _complete_from(bundle, min(firsts_ns)).status != "fail"


def _complete_from(bundle: Bundle, episode_ns: int | None) -> Gate:
    evidence = bundle.evidence
    problems, gaps, notes, reaching = _emptiness(evidence), [], [], 0
    for topic, track in evidence.tracks.items():
        whole = bundle.continuity[topic]
        problems += _unlisted_gaps(bundle, topic)
        gaps += _gap_texts(evidence, topic, whole)
        from_ns = max(track.start_ns, track.start_ns if episode_ns is None else episode_ns)
        short = _shortfall(evidence, track, whole, from_ns)
        if track.channel.optional:
            notes += [short] if short and (whole.drops.byte_bound or topic in evidence.incident.expired_ns) else []
            continue
        problems += _unreadable(bundle, track)
        if short and (whole.tolerance_ns is not None or evidence.incident.expired_ns.get(topic, from_ns) > from_ns):
            problems.append(short)
        elif short:
            notes.append(short)
        elif not track.payloads and topic in bundle.manifest.profile.expected_topics:
            notes.append(f"no message came on {topic}")
        reaching += whole.period_ns is not None and not short
    edge = "window" if episode_ns is None else f"episode, at {at(evidence, episode_ns)}"
    summary = f"{reaching} required periodic channel(s) reach back to the start of the {edge}."
    summary = (
        summary
        if reaching
        else "No required topic has a steady rate from the window's start, so missing messages would not show."
    )
    summary += f" Note that {listing(notes)}." if notes else ""
    summary += f" Gaps: {listing(gaps)}." if gaps else ""
    return judged(problems, summary) if problems or reaching else Gate("not_checked", summary)


def _emptiness(evidence: Evidence) -> list[str]:
    """The recorder's own channels tell nothing of a robot."""
    ours = {channel.topic for channel in ALWAYS_RECORDED}
    tracks = [track for topic, track in evidence.tracks.items() if topic not in ours] or list(evidence.tracks.values())
    empty = not any(track.payloads for track in tracks)
    return [f"the bundle holds no message of {listing([track.channel.topic for track in tracks])}"] if empty else []


def _unreadable(bundle: Bundle, track: Track) -> list[str]:
    """A required channel is of no use if most of it is not CDR of its type."""
    topic, count = track.channel.topic, len(track.payloads)
    if count and (encoding := bundle.contents.encodings.get(stored_as(topic), "cdr")) != "cdr":
        return [f"{topic} is encoded as {encoding!r}, not as CDR"]
    good = len(track.source.columns) if track.source else sum(data[:2] in _CDR_KINDS for data in track.payloads)
    what = f"valid CDR of {track.facts.type}" if track.source else "CDR"
    return [f"{count - good} of the {count} messages of {topic} are not {what}"] if 2 * good < count else []


def _shortfall(evidence: Evidence, track: Track, whole: Continuity, from_ns: int) -> str | None:
    """How a channel fails to reach back to `from_ns`, if it does."""
    topic, pushed_out = track.channel.topic, whole.drops.byte_bound
    if (expired_ns := evidence.incident.expired_ns.get(topic, from_ns)) > from_ns:
        return f"the request came late, and {topic} had aged out up to {at(evidence, expired_ns)}"
    if whole.tolerance_ns is not None and (not track.payloads or whole.begins_ns is None):
        return f"{topic} has no messages"
    allowed_ns = whole.tolerance_ns or (
        whole.period_ns and longest_step_ns(2 * whole.period_ns, track.facts.receive_uncertainty_ns)
    )
    if allowed_ns and whole.begins_ns is not None and whole.begins_ns - from_ns > allowed_ns:
        cause = f": max_bytes pushed out {pushed_out}" if pushed_out else ""
        return f"{topic} begins at {at(evidence, whole.begins_ns)}, not {at(evidence, from_ns)}{cause}"
    lacking = pushed_out and (whole.tolerance_ns is None or track.channel.optional)
    return f"{topic} lacks {pushed_out} messages that didn't fit in max_bytes" if lacking else None


def _unlisted_gaps(bundle: Bundle, topic: str) -> list[str]:
    whole = bundle.continuity[topic]
    listed = {(gap.start_ns, gap.end_ns) for c in bundle.manifest.channels if c.topic == topic for gap in c.gaps}
    if bundle.manifest.gap_rules < 2:
        listed |= {(gap.start_ns, gap.end_ns) for gap in whole.inferred}
    unlisted = (gap for gap in whole.gaps if (gap.start_ns, gap.end_ns) not in listed)
    return [f"{_lack(bundle.evidence, topic, gap)}, a gap that the manifest doesn't list" for gap in unlisted]


def _gap_texts(evidence: Evidence, topic: str, whole: Continuity) -> list[str]:
    """A channel's longest gaps, so that one with many short ones hides no other's."""
    longest = sorted(whole.gaps, key=lambda gap: gap.start_ns - gap.end_ns)[:MAX_GAPS_LISTED]
    texts = [f"{_lack(evidence, topic, gap)} ({gap.cause}{_ticks(gap.ticks)})" for gap in longest]
    if more := len(whole.gaps) - len(texts):
        texts[-1] += f" and has {more} shorter gap(s)"
    return texts


def _lack(evidence: Evidence, topic: str, gap: Gap) -> str:
    return f"{topic} lacks {gap.missing} message(s) from {at(evidence, gap.start_ns)} to {at(evidence, gap.end_ns)}"


def _ticks(ticks: list[int]) -> str:
    if not ticks:
        return ""
    return f", tick {ticks[0]}" if len(ticks) == 1 else f", ticks {ticks[0]} to {ticks[-1]}"
