"""Holds what was heard on a channel against the profile."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterator, Mapping

import numpy as np

from g1_flight_recorder.bundle.robot_clock import estimate_offsets
from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.doctor.channel_stats import ChannelStats
from g1_flight_recorder.doctor.findings import Check, Finding, Status
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.robots.shipped import shipped_names, shipped_robot

SLOW, FAST = 0.8, 1.25
# A channel is judged once this many messages were due. A silence is long from this many periods, and this time, on.
MIN_PERIODS = 3
LONG_SILENCE_NS = 100_000_000
NOTABLE_LOSS = 0.001
RING_HEADROOM = 1.25
PADDING_BYTES = 3

_UNITREE = "Build unitree_hg and unitree_go from the unitree_ros2 that fits the robot's firmware, and source them."


def check_channel(profile: Profile, heard: ChannelStats, seconds: float, graph: Mapping[str, str]) -> Check:
    """Judge one channel after listening for `seconds`. `graph` has the type of each topic that has a publisher."""
    channel, offered = heard.channel, heard.facts.offered
    qos = [
        ("reliable" if offer.reliable else "best effort") + (", latched" if offer.latched else "") for offer in offered
    ]
    reliable = not channel.best_effort and (any(offer.reliable for offer in offered) or not offered)
    facts: dict[str, object] = {
        "type": heard.facts.type,
        "optional": channel.optional,
        "publishers": heard.publishers,
        "count": heard.count,
        "expected_hz": channel.rate_hz,
        "measured_hz": heard.rate_hz,
        "longest_silence_s": heard.longest_silence_ns / 1e9 if heard.count else None,
        "lost": heard.lost,
        "offered_qos": qos,
        "subscribed_qos": "reliable" if reliable else "best effort",
        "receive_uncertainty_ns": heard.facts.receive_uncertainty_ns,
    }
    rate = f"{heard.rate_hz:.4g} Hz" if heard.rate_hz else f"{heard.count} message(s)" if heard.count else "silent"
    parts = [rate + (f" of {channel.rate_hz:g} Hz" if channel.rate_hz else " (optional)" * channel.optional)]
    if qos:
        parts.append(f"{heard.publishers} publisher(s), {' / '.join(qos)}; read {facts['subscribed_qos']}")
    if heard.ticks:
        segment = estimate_offsets(*np.array(heard.ticks).T)[-1]
        facts["clock"] = {"offset_ns": segment.offset_ns, "uncertainty_ns": segment.uncertainty_ns}
        parts.append(f"its clock is known to ±{segment.uncertainty_ns / 1e6:.1f} ms")
    findings = [*_type(heard), *_presence(heard, seconds, graph), *_flow(heard, seconds), *_ring(profile, heard)]
    if reliable and offered and (heard.facts.type or "").startswith("unitree_"):
        detail = "It is read reliably, so a recorder that hangs could hold the robot's publisher back."
        findings.append(Finding("warning", detail, "Set best_effort: true."))
    return Check(channel.topic, "; ".join(parts), facts, [*findings, *_robot(profile, heard)])


def _type(heard: ChannelStats) -> Iterator[Finding]:
    is_unitrees = (heard.facts.type or "").startswith("unitree_")
    for problem in heard.facts.problems:
        advice = "Build and source the package of the publisher's type. The channel's type must be that one."
        status: Status = "warning" if heard.channel.optional else "problem"
        # The recorder's line ends with advice of its own.
        detail = problem.partition(" Build and source")[0]
        yield Finding(status, detail, _UNITREE if is_unitrees and not heard.facts.definition else advice)
    if heard.refusal:
        yield Finding("problem", f"It is recorded, and no guard can read it: {heard.refusal}.", _UNITREE)
    elif heard.last and (schema := heard.schema):
        size = len(heard.last[0])
        try:
            expected = schema.layout(heard.last[0]).end
        except DecodeError as error:
            advice = _UNITREE if is_unitrees else "Build the publisher and this workspace from the same definition."
            yield Finding("problem", f"Its messages don't fit the installed {schema.type_name}: {error}.", advice)
            return
        if is_unitrees and size > expected + PADDING_BYTES:
            detail = f"Its messages have {size} bytes, and the installed {schema.type_name} has {expected}."
            yield Finding("problem", detail, _UNITREE)


def _presence(heard: ChannelStats, seconds: float, graph: Mapping[str, str]) -> Iterator[Finding]:
    channel = heard.channel
    if heard.count or channel.optional:
        return
    if not heard.publishers:
        same_type = [topic for topic, kind in graph.items() if kind == channel.type]
        close = difflib.get_close_matches(channel.topic, graph, n=1, cutoff=0.75) or same_type[:3]
        advice = f"Did you mean {' or '.join(close)}? Otherwise start" if close else "Start"
        status: Status = "problem" if channel.rate_hz else "warning"
        yield Finding(
            status, "Nobody publishes it.", f"{advice} its publisher. If it may be silent, set optional: true."
        )
    elif channel.rate_hz and channel.rate_hz * seconds >= MIN_PERIODS and not heard.facts.problems:
        advice = "Check that the publisher runs, and that no firewall drops UDP from it."
        yield Finding("problem", "It has a publisher, and nothing arrived.", advice)


def _flow(heard: ChannelStats, seconds: float) -> Iterator[Finding]:
    # The rate at which it is sent: a lossy link is no reason to change the profile.
    measured_hz = heard.rate_hz and heard.rate_hz * (1 + (heard.lost or 0) / heard.count)
    expected_hz = heard.channel.rate_hz
    status: Status = "warning" if heard.channel.optional else "problem"
    if heard.lost and heard.lost > NOTABLE_LOSS * heard.count:
        advice = "Use a cable, free some CPU, or raise the sysctls net.core.rmem_max and net.core.rmem_default."
        detail = f"{heard.lost} of {heard.lost + heard.count} messages were lost on the way."
        yield Finding(status if heard.count < SLOW * (heard.lost + heard.count) else "warning", detail, advice)
    if not expected_hz or not heard.publishers:
        return
    if expected_hz * seconds < MIN_PERIODS:
        advice = f"Listen for longer: --duration {math.ceil(2 * MIN_PERIODS / expected_hz)}"
        yield Finding("warning", "It is too slow to judge in this time.", advice)
        return
    if measured_hz and not SLOW <= measured_hz / expected_hz <= FAST:
        slow = measured_hz < expected_hz
        detail = f"It is {'slower' if slow else 'faster'} than the profile says, so gaps would be judged wrongly."
        advice = f"If this rate is right, set rate_hz: {float(f'{measured_hz:.2g}'):g}"
        yield Finding(status if slow else "warning", detail, advice)
    if heard.longest_silence_ns > max(
        MIN_PERIODS * 1e9 / min(expected_hz, measured_hz or expected_hz), LONG_SILENCE_NS
    ):
        stopped = heard.longest_silence_ns > seconds * 1e9 / 2
        detail = f"It was silent for {heard.longest_silence_ns / 1e9:.2f} s."
        yield Finding(status if stopped else "warning", detail, "Check the link, and the load on both computers.")


def _ring(profile: Profile, heard: ChannelStats) -> Iterator[Finding]:
    channel = heard.channel
    needed = heard.bytes_for(profile.hold_ns(channel))
    if needed > channel.max_bytes:
        held_s = profile.hold_ns(channel) / 1e9 * channel.max_bytes / needed
        cuts_window = heard.bytes_for(profile.pre_ns(channel)) > channel.max_bytes
        detail = f"Its ring holds {held_s:.2f} s of the {profile.hold_ns(channel) / 1e9:g} s of pre-window and slack."
        advice = f"Set max_bytes: {math.ceil(needed * RING_HEADROOM / 1000)} kB, or thin it with max_rate_hz."
        yield Finding("problem" if cuts_window else "warning", detail, advice)


def _robot(profile: Profile, heard: ChannelStats) -> Iterator[Finding]:
    if not (heard.role.name == "low_state" and heard.ticks and heard.last and heard.schema):
        return
    if (columns := heard.schema.columns([heard.last[0]])) and "mode_machine" in heard.role.quantities:
        machine, name = str(columns["mode_machine"][0]), profile.robot.name
        # Unitree keeps adding variants, so an unknown one is no finding.
        variant = next((each for each in shipped_names() if machine in shipped_robot(each).revisions), name)
        if variant != name:
            detail = f"The robot's mode_machine is {machine}, a {variant}, and robot.name is {name or 'not set'}."
            yield Finding("problem" if name in shipped_names() else "warning", detail, f"Use the profile {variant}.")
        if columns["mode_pr"][0]:
            detail = "mode_pr is 1: the ankle and waist slots are motors, so no joint limit applies to them."
            yield Finding("warning", detail, "Have the controller send mode_pr 0 if the envelope must cover them.")
    if heard.rate_hz and len({tick_ns for tick_ns, _ in heard.ticks}) == 1:
        advice = "unitree_mujoco's Python bridge sets no tick. Receive times still hold."
        yield Finding("warning", "Its tick stands still, so the robot's clock says nothing.", advice)
