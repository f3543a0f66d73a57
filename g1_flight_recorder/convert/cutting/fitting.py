"""The profile that a bag is cut by: the user's or a shipped one, with the bag's topics and the user's windows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.bundle.files import MANIFEST, MCAP
from g1_flight_recorder.convert.bags.bag import Bag
from g1_flight_recorder.convert.bags.storage import BagError
from g1_flight_recorder.convert.bags.topics import BagTopic
from g1_flight_recorder.convert.cutting.matching import (
    STATE_TOPIC,
    advice,
    matching_profile,
    missing_channels,
    state_topics,
    topics_for,
)
from g1_flight_recorder.convert.cutting.names import namespace_of, option_for, rename_topics, some_of
from g1_flight_recorder.profile import Channel, Profile, load_profile, parse_profile
from g1_flight_recorder.profile.model import MAX_CHANNELS
from g1_flight_recorder.robots.shipped import shipped_names

# Room is left for the guards' events, and for topics that have several definitions.
MAX_TOPICS = MAX_CHANNELS - 20


@dataclass
class FittedProfile:
    """A profile for one bag.

    Attributes:
        name: That of the shipped profile, if it was chosen for the user.
        missing: By topic, a sentence on each required channel that the bag lacks.
    """

    profile: Profile
    name: str | None = None
    missing: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def sensitive_topics(bag: Bag) -> list[BagTopic]:
    """What a bundle that is cut again has marked as sensitive. Call it before any topic is renamed."""
    folder = bag.path if bag.path.is_dir() else bag.path.parent
    if not ((folder / MANIFEST).exists() and (folder / MCAP).exists()):
        return []
    marked = {record.topic for record in open_bundle(folder).manifest.channels if record.sensitive}
    return [topic for topic in bag.topics if topic.name in marked]


def chosen_profile(bag: Bag) -> FittedProfile:
    """The shipped profile that fits. If the bag has one robot, under another name, its topics are renamed."""
    if not (match := matching_profile(bag)):
        has = f"It has: {some_of(topic.name for topic in bag.topics if topic.count)}."
        if unknown := state_topics(bag):
            why = f"No shipped profile fits the robot on {unknown[0].name} in {bag.path}. {has}"
        else:
            other = [topic.facts.type for topic in bag.topics if topic.name == STATE_TOPIC and topic.count]
            lack = f"has the type {other[0] or 'none'}" if other else "is missing"
            why = (
                f"{bag.path} holds no robot state: {STATE_TOPIC} {lack}, and no topic has Unitree's LowState messages. "
                f"{has} For a Unitree robot, record {STATE_TOPIC} and /lowcmd."
            )
        raise BagError(f"{why} For another robot, give a --profile that has guards, or say where to cut: --at SECONDS.")
    notes = [f"The profile {match.name} is used, since {match.because}."]
    if match.states and STATE_TOPIC not in match.states:
        states = [name for name in match.states if not name.endswith("/lf" + STATE_TOPIC)] or list(match.states)
        if len(states) > 1:
            options = " or ".join(option_for(name, STATE_TOPIC) for name in states)
            raise BagError(f"{bag.path} holds several robots. Choose one with {options}.")
        namespace = namespace_of(states[0], STATE_TOPIC)
        notes += rename_topics(bag, namespace, {} if namespace else {states[0]: STATE_TOPIC})
    return FittedProfile(load_profile(match.name), match.name, notes=notes)


def given_profile(bag: Bag, profile: Profile, *, may_lack_all: bool) -> FittedProfile:
    """Raises BagError if the bag has nothing that the profile requires."""
    fitted = FittedProfile(profile, missing=missing_channels(bag, profile))
    has_any = any(topic.count for channel in profile.recorded for topic in topics_for(bag, channel))
    if not may_lack_all and (not has_any or (fitted.missing and fitted.missing.keys() == profile.expected_topics)):
        named = {topic.name for topic in bag.topics if topic.count} & {channel.topic for channel in profile.recorded}
        lead = "can't be cut by this profile" if named else "has none of the profile's topics"
        raise BagError(f"{bag.path} {lead}. {lack_text(bag, fitted)}")
    match = matching_profile(bag) if profile.robot.name in shipped_names() and not fitted.missing else None
    if match and match.states[:1] == (STATE_TOPIC,) and match.name != profile.robot.name:
        fitted.notes.append(
            f"The profile is for a {profile.robot.name}, but this looks like a {match.name}: {match.because}."
        )
    return fitted


def every_topic(bag: Bag) -> FittedProfile:
    """No guards, the default windows, and the robot's joints by name if it is a shipped one."""
    match = matching_profile(bag)
    robot = {"name": match.name} if match and match.name in shipped_names() else {}
    first = max(bag.topics, key=lambda topic: topic.count > 0)
    return FittedProfile(parse_profile({"robot": robot, "channels": [{"topic": first.name}]}, str(bag.path)))


def lack_text(bag: Bag, fitted: FittedProfile) -> str:
    """What the bag lacks, what to try, and what it has."""
    hints = dict.fromkeys(advice(bag, fitted.profile, topic) for topic in fitted.missing)
    has = f"It has: {some_of(topic.name for topic in bag.topics if topic.count)}."
    return " ".join(filter(None, [*fitted.missing.values(), *hints, has, *bag.notes()]))


def with_the_bags_topics(bag: Bag, fitted: FittedProfile, sensitive: set[str], *, all_topics: bool) -> Profile:
    """The profile with the bag's other topics if they are wanted. What is left out is noted."""
    channels, listed = list(fitted.profile.channels), {channel.topic for channel in fitted.profile.recorded}
    counts = {topic.name: topic.count for topic in sorted(bag.topics, key=lambda topic: topic.count)}
    others = [name for name in dict.fromkeys(topic.name for topic in bag.topics) if name not in listed]
    if not all_topics:
        if left_out := [name for name in others if counts[name]]:
            fitted.notes.append(f"The profile doesn't list {some_of(left_out)}. --all-topics keeps those too.")
    else:
        kept = set(sorted(others, key=lambda name: -counts[name])[: max(MAX_TOPICS - len(channels), 0)])
        channels += [Channel(topic=name) for name in others if name in kept]
        if left_out := [name for name in others if counts[name] and name not in kept]:
            fitted.notes.append(
                f"A bundle holds at most {MAX_TOPICS} topics, so these are left out: {some_of(left_out)}."
            )
    channels = [each.model_copy(update={"sensitive": True}) if each.topic in sensitive else each for each in channels]
    return parse_profile(dict(fitted.profile) | {"channels": channels}, str(bag.path))


def with_windows(profile: Profile, pre_s: float | None, post_s: float | None) -> Profile:
    """The profile with other windows. A channel keeps a window of its own only if that is longer."""
    windows = {key: s for key, s in (("pre_window_s", pre_s), ("post_window_s", post_s)) if s is not None}
    if not windows:
        return profile
    channels = [
        channel.model_copy(update={key: None for key, s in windows.items() if (getattr(channel, key) or 0) < s})
        for channel in profile.channels
    ]
    changes: dict[str, Any] = {"channels": channels, "healthy_period_s": None, **windows}
    return parse_profile(dict(profile) | changes, "--pre and --post")
