"""Holds what came on a channel against the profile."""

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
from g1_flight_recorder.robots import wire
from g1_flight_recorder.robots.shipped import shipped_names, shipped_robot

SLOW, FAST = 0.8, 1.25
# A channel is judged once this many messages were due. A silence is long from this many periods, and this time, on.
MIN_PERIODS = 3
LONG_SILENCE_NS = 100_000_000
NOTABLE_LOSS, HEAVY_LOSS = 0.001, 0.1
RING_HEADROOM = 1.25
PADDING_BYTES = 3

_UNITREE = "Build unitree_hg and unitree_go from the unitree_ros2 that fits the robot's firmware, and source them."
_PROFILES = {wire.LOW_STATE: "g1_29dof or g1_23dof", wire.GO_LOW_STATE: "go2 or h1"}


def check_channel(profile: Profile, stats: ChannelStats, seconds: float, graph: Mapping[str, str]) -> Check:
    """Judge one channel after listening for `seconds`. `graph` has the type of each topic that has a publisher."""
    channel, offered = stats.channel, stats.facts.offered
    qos = [
        ("reliable" if offer.reliable else "best effort") + (", latched" if offer.latched else "") for offer in offered
    ]
    reliable = not channel.best_effort and (any(offer.reliable for offer in offered) or not offered)
    facts: dict[str, object] = {
        "type": stats.facts.type,
        "optional": channel.optional,
        "publishers": stats.publishers,
        "count": stats.count,
        "expected_hz": channel.rate_hz,
        "measured_hz": stats.rate_hz,
        "longest_silence_s": stats.longest_silence_ns / 1e9 if stats.count else None,
        "lost": stats.lost,
        "offered_qos": qos,
        "subscribed_qos": "reliable" if reliable else "best effort",
        "receive_uncertainty_ns": stats.facts.receive_uncertainty_ns,
    }
    rate = f"{stats.rate_hz:.4g} Hz" if stats.rate_hz else f"{stats.count} message(s)" if stats.count else "silent"
    parts = [rate + (f", expected {channel.rate_hz:g} Hz" if channel.rate_hz else " (optional)" * channel.optional)]
    if qos:
        parts.append(f"{stats.publishers} publisher(s), {' / '.join(qos)}; subscribed {facts['subscribed_qos']}")
    if stats.ticks:
        segment = estimate_offsets(*np.array(stats.ticks).T)[-1]
        facts["clock"] = {"offset_ns": segment.offset_ns, "uncertainty_ns": segment.uncertainty_ns}
        parts.append(f"the robot's clock is known to ±{segment.uncertainty_ns / 1e6:.1f} ms")
    findings = [*_type(stats, graph), *_presence(stats, seconds, graph), *_flow(stats, seconds), *_ring(profile, stats)]
    if reliable and offered and (stats.facts.type or "").startswith("unitree_"):
        detail = "The subscription is reliable, so a recorder that hangs could hold the robot's publisher back."
        findings.append(Finding("warning", detail, "Set best_effort: true on this channel."))
    return Check(channel.topic, "; ".join(parts), facts, [*findings, *_robot(profile, stats)])


def _type(stats: ChannelStats, graph: Mapping[str, str]) -> Iterator[Finding]:
    is_unitrees = (stats.facts.type or "").startswith("unitree_")
    for problem in stats.facts.problems:
        advice = "Build and source the package of the publisher's type, and give the channel that type."
        advice = _UNITREE if is_unitrees and not stats.facts.definition else advice
        if (sent := graph.get(stats.channel.topic)) != stats.facts.type and sent in _PROFILES:
            advice = f"This looks like another robot. Use the profile {_PROFILES[sent]}."
        status: Status = "warning" if stats.channel.optional else "problem"
        # The recorder's line ends with advice of its own.
        detail, _, own_advice = problem.partition(" Build and source")[0].partition(" To add it, ")
        advice = own_advice[:1].upper() + own_advice[1:] or advice
        yield Finding(status, detail, advice)
    if stats.refusal:
        advice = _UNITREE if is_unitrees else "Make the channel's role and signals fit its type."
        yield Finding("problem", f"The topic is recorded, but no guard can read it: {stats.refusal}.", advice)
    elif stats.last and (schema := stats.schema):
        size = len(stats.last[0])
        try:
            expected = schema.layout(stats.last[0]).end
        except DecodeError as error:
            advice = _UNITREE if is_unitrees else "Build the publisher and this workspace from the same definition."
            yield Finding("problem", f"Its messages don't fit the installed {schema.type_name}: {error}.", advice)
            return
        if is_unitrees and size > expected + PADDING_BYTES:
            detail = f"Its messages have {size} bytes, and the installed {schema.type_name} has {expected}."
            yield Finding("problem", detail, _UNITREE)


def _presence(stats: ChannelStats, seconds: float, graph: Mapping[str, str]) -> Iterator[Finding]:
    channel = stats.channel
    if stats.count or channel.optional:
        return
    if not stats.publishers:
        same_type = [topic for topic, kind in graph.items() if kind == channel.type]
        close = difflib.get_close_matches(channel.topic, graph, n=1, cutoff=0.75) or same_type[:3]
        advice = f"Did you mean {' or '.join(close)}? Otherwise start" if close else "Start"
        status: Status = "problem" if channel.rate_hz else "warning"
        advice += " its publisher. If the topic may be silent, set optional: true."
        yield Finding(status, "Nobody publishes this topic.", advice)
    elif channel.rate_hz and channel.rate_hz * seconds >= MIN_PERIODS and not stats.facts.problems:
        advice = "Check that the publisher runs, and that no firewall drops UDP from it."
        yield Finding("problem", "The topic has a publisher, but nothing arrived.", advice)


def _flow(stats: ChannelStats, seconds: float) -> Iterator[Finding]:
    # The rate at which it is sent: a lossy link is no reason to change the profile.
    measured_hz = stats.rate_hz and stats.rate_hz * (1 + (stats.lost or 0) / stats.count)
    expected_hz = stats.channel.rate_hz
    status: Status = "warning" if stats.channel.optional else "problem"
    if stats.lost and stats.lost > NOTABLE_LOSS * stats.count:
        advice = "Use a cable, free some CPU, or raise the sysctl net.core.rmem_max."
        detail = f"{stats.lost} of {stats.lost + stats.count} messages were lost on the way."
        detail += "" if stats.last and stats.last[3] else " This count comes from the robot's tick, and may be low."
        yield Finding(status if stats.count < SLOW * (stats.lost + stats.count) else "warning", detail, advice)
    if not expected_hz or not stats.publishers:
        return
    if expected_hz * seconds < MIN_PERIODS:
        advice = f"Listen for longer: --duration {math.ceil(2 * MIN_PERIODS / expected_hz)}"
        yield Finding("warning", "The topic is too slow to be checked in so short a time.", advice)
        return
    if measured_hz and not SLOW <= measured_hz / expected_hz <= FAST:
        slow = measured_hz < expected_hz
        if slow and (stats.lost or 0) > HEAVY_LOSS * stats.count and not (stats.last and stats.last[3]):
            return  # A tick hides some losses, so the true rate is not known.
        detail = f"The topic is {'slower' if slow else 'faster'} than its rate_hz, so gaps would be reported wrongly."
        advice = f"If this rate is right, set rate_hz: {float(f'{measured_hz:.2g}'):g}"
        yield Finding(status if slow else "warning", detail, advice)
    if stats.longest_silence_ns > max(
        MIN_PERIODS * 1e9 / min(expected_hz, measured_hz or expected_hz), LONG_SILENCE_NS
    ):
        stopped = stats.longest_silence_ns > seconds * 1e9 / 2
        detail = f"The topic was silent for {stats.longest_silence_ns / 1e9:.2f} s."
        yield Finding(status if stopped else "warning", detail, "Check the link, and the load on both computers.")


def _ring(profile: Profile, stats: ChannelStats) -> Iterator[Finding]:
    channel = stats.channel
    needed = stats.bytes_for(profile.hold_ns(channel))
    if needed > channel.max_bytes:
        held_s = profile.hold_ns(channel) / 1e9 * channel.max_bytes / needed
        cuts_window = stats.bytes_for(profile.pre_ns(channel)) > channel.max_bytes
        detail = f"Its ring holds {held_s:.2f} s, and pre_window_s + slack_s is {profile.hold_ns(channel) / 1e9:g} s."
        advice = f"Set max_bytes: {math.ceil(needed * RING_HEADROOM / 1000)} kB, or limit the rate with max_rate_hz."
        yield Finding("problem" if cuts_window else "warning", detail, advice)


def _robot(profile: Profile, stats: ChannelStats) -> Iterator[Finding]:
    if not (stats.role.name == "low_state" and stats.ticks and stats.last and stats.schema):
        return
    if (columns := stats.schema.columns([stats.last[0]])) and "mode_machine" in stats.role.quantities:
        machine, name = str(columns["mode_machine"][0]), profile.robot.name
        # Unitree keeps adding variants, so an unknown one is no finding.
        variant = next((each for each in shipped_names() if machine in shipped_robot(each).revisions), name)
        if variant != name and (not name or name in shipped_names()):
            detail = f"The robot's mode_machine is {machine}, a {variant}, and robot.name is {name or 'not set'}."
            yield Finding("problem" if name else "warning", detail, f"Use the profile {variant}.")
        if "mode_pr" in stats.schema.field_names and columns["mode_pr"][0]:
            detail = "mode_pr is 1: the ankle and waist values describe motors, so no joint limit applies to them."
            yield Finding("warning", detail, "Have the controller send mode_pr 0 if command_envelope must check them.")
    if stats.rate_hz and len({tick_ns for tick_ns, _ in stats.ticks}) == 1:
        advice = "This is harmless in a simulator, such as unitree_mujoco's Python bridge. Receive times are used."
        yield Finding("warning", "The robot's tick stands still, so its clock can't be used.", advice)
