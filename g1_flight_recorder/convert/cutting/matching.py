"""Which shipped profile fits a bag, and what a bag lacks of a profile."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.convert.bags.bag import Bag
from g1_flight_recorder.convert.bags.topics import BagTopic
from g1_flight_recorder.convert.cutting.names import option_for
from g1_flight_recorder.profile import Channel, Profile, load_profile
from g1_flight_recorder.profile.loading import shipped_profiles
from g1_flight_recorder.robots import wire
from g1_flight_recorder.robots.shipped import shipped_names, shipped_robot

STATE_TOPIC = "/lowstate"


class ProfileMatch(NamedTuple):
    """A shipped profile's name, why it fits, and the topics that may be the robot's state, the likeliest first."""

    name: str
    because: str
    states: tuple[str, ...] = ()


def matching_profile(bag: Bag) -> ProfileMatch | None:
    """The shipped profile for the robot whose state is in the bag, or else one whose required topics are all there."""
    if states := state_topics(bag):
        found = _robot_of(states[0])
        return ProfileMatch(*found, tuple(topic.name for topic in states)) if found else None
    for name in sorted(shipped_profiles().keys() - shipped_names()):
        if not missing_channels(bag, load_profile(name)):
            return ProfileMatch(name, "it has all the topics that this profile requires")
    return None


def state_topics(bag: Bag) -> list[BagTopic]:
    """The topics that have a Unitree robot's state, the likeliest first."""
    states = [topic for topic in bag.topics if topic.count and topic.facts.type in (wire.LOW_STATE, wire.GO_LOW_STATE)]
    return sorted(states, key=lambda topic: (topic.name != STATE_TOPIC, -topic.count))


def topics_for(bag: Bag, channel: Channel) -> list[BagTopic]:
    """The bag's topics that have a channel's name, and its type if it names one."""
    return [topic for topic in bag.topics if topic.name == channel.topic and channel.type in (None, topic.facts.type)]


def missing_channels(bag: Bag, profile: Profile) -> dict[str, str]:
    """By topic, a sentence on each required channel of which the bag has no message."""
    missing = {}
    for channel in profile.channels:
        if channel.topic in profile.expected_topics and not any(topic.count for topic in topics_for(bag, channel)):
            others = [topic.facts.type for topic in bag.topics if topic.name == channel.topic and topic.count]
            missing[channel.topic] = (
                f"{channel.topic} has the type {others[0] or 'none'} in the bag, and {channel.type} in the profile."
                if others
                else f"The bag has no message on {channel.topic}, which the profile requires."
            )
    return missing


def advice(bag: Bag, profile: Profile, topic: str) -> str:
    """What the user probably meant, given that the channel `topic` is missing. It may be nothing."""
    channel = next(channel for channel in profile.channels if channel.topic == topic)
    match, options = matching_profile(bag), []
    if match and match.states and topic == STATE_TOPIC:
        options = [f"--profile {match.name}"] if match.name != profile.robot.name else []
        options += [option_for(match.states[0], topic)] if match.states[0] != topic else []
    else:
        listed = {each.topic for each in profile.channels}
        free = [each for each in bag.topics if each.count and each.name not in listed]
        word = topic.rpartition("/")[2].lower()
        alike = [
            each for each in free if (each.facts.type == channel.type if channel.type else word in each.name.lower())
        ]
        if alike:
            options = [option_for(max(alike, key=lambda each: (each.name.endswith(topic), each.count)).name, topic)]
        elif match:
            options = [f"--profile {match.name}"]
    return f"Try {' '.join(options)}." if options else ""


def _robot_of(state: BagTopic) -> tuple[str, str] | None:
    schema, kind = state.facts.reading_schema(), state.facts.type or ""
    robots = [robot for robot in map(shipped_robot, shipped_names()) if robot.wire == kind.partition("/")[0]]
    with suppress(DecodeError):
        if schema and (columns := schema.columns([state.sample])):
            if "mode_machine" in schema.field_names:
                mode = int(columns["mode_machine"][0])
                if named := [robot.name for robot in robots if str(mode) in robot.revisions]:
                    return named[0], f"{state.name} is a {kind} with mode_machine {mode}"
            # A simulator sets no mode_machine, and unitree_go has none. A slot with no motor stays at zero.
            used = set(np.flatnonzero(columns["motor_state.q"][0]).tolist())
            if used and (fitting := [robot for robot in robots if used <= {joint.slot for joint in robot.joints}]):
                name = min(fitting, key=lambda robot: len(robot.joints)).name
                return name, f"{state.name} is a {kind} in which {len(used)} motors give an angle"
    return None
