"""Listens to a profile's channels as the recorder and the authority would, and publishes nothing."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path

from g1_common import fastdds
from g1_flight_recorder.cdr.encode import shipped_schema, type_name
from g1_flight_recorder.doctor import computer
from g1_flight_recorder.doctor.channel_stats import ChannelStats
from g1_flight_recorder.doctor.channels import check_channel
from g1_flight_recorder.doctor.findings import Check
from g1_flight_recorder.doctor.guards import check_guards
from g1_flight_recorder.doctor.processes import check_authority, check_recorder
from g1_flight_recorder.host import boot_id
from g1_flight_recorder.nodes._intake import Intake
from g1_flight_recorder.nodes._services import STATUS
from g1_flight_recorder.nodes.recorder import host_time_ns
from g1_flight_recorder.nodes.transport.base import LATCHED, Transport
from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.channel import RUN_IDENTITY
from g1_flight_recorder.recorder.clocks import MonotonicClock
from g1_flight_recorder.recorder.liveness import AUTHORITY_TOPIC
from g1_flight_recorder.resources import share_dir
from g1_flight_recorder.safety.watch import GuardWatch

# Listening is timed from the first message of every required channel, but discovery gets no longer than this.
DISCOVERY_S = 4.0
LOOK_PERIOD_S = 0.25


class Listener:
    """Drains the channels, counts what comes, and shows it to the guards.

    Attributes:
        recorder_problems: Those in the latest status of a recorder, if one is running.
    """

    def __init__(self, transport: Transport, profile: Profile, watch: GuardWatch) -> None:
        self._transport, self._watch = transport, watch
        self._clock = MonotonicClock(boot_id(), *host_time_ns())
        # The identity comes first, since it names the joints of the others.
        channels = sorted(profile.recorded, key=lambda channel: channel.topic != RUN_IDENTITY)
        self._intakes = [Intake(transport, channel, to_ns(profile.rings.drain_period_s)) for channel in channels]
        self.stats = {channel.topic: ChannelStats(channel) for channel in channels}
        self.recorder_problems: list[str] | None = None
        self._status = transport.subscribe(STATUS, type_name("RecorderStatus"), LATCHED)
        self._looked_s = 0.0

    def step(self) -> None:
        """Take what has come since the last step."""
        if time.monotonic() - self._looked_s > LOOK_PERIOD_S:
            self._looked_s = time.monotonic()
            for intake in self._intakes:
                self._look(intake)
        now_ns = time.monotonic_ns()
        taken = [intake.take() for intake in self._intakes]
        self._clock.advance(*host_time_ns())
        for intake, batch in zip(self._intakes, taken, strict=True):
            stats, samples = self.stats[intake.channel.topic], intake.samples(batch, self._clock)
            stats.add(samples)
            stats.wait_until(now_ns)
            if samples and (schema := stats.schema):
                self._watch.feed(intake.channel.topic, schema, [s[0] for s in samples], [s[1] for s in samples])
        self._watch.advance(now_ns)
        for payload, *_ in self._status.take(1):
            self.recorder_problems = list(shipped_schema("RecorderStatus").decode(payload).problems)

    def graph(self) -> dict[str, str]:
        """The type of each topic that has a publisher under the node's namespace, named as in a profile."""
        found = {topic: self._transport.publishers(topic) for topic in self._transport.topics()}
        return {topic: publishers[0].type for topic, publishers in found.items() if publishers}

    def _look(self, intake: Intake) -> None:
        intake.discover()
        stats = self.stats[intake.channel.topic]
        stats.facts, stats.publishers = intake.facts, intake.publishers
        if stats.role.name == "low_command":
            names = [publisher.name for publisher in self._transport.publishers(intake.channel.topic)]
            self._watch.count_publishers(intake.channel.topic, names, self._clock.now_ns)


def examine(
    transport: Transport,
    profile: Profile,
    output_dir: Path,
    seconds: float,
    say: Callable[[str], None],
    deployment: Deployment | None = None,
) -> dict[str, list[Check]]:
    """The checks of the channels, of the guards, of this computer and of a deployment, by those names."""
    watch = GuardWatch(profile)
    say(f"Listening for {seconds:g} s...")
    listener = Listener(transport, profile, watch)
    channels = [listener.stats[channel.topic] for channel in profile.channels]
    awaited = [stats for stats in channels if not stats.channel.optional] or channels

    def listen(limit_s: float, done: Callable[[], bool] = bool) -> None:
        end_s = time.monotonic() + limit_s
        while not done() and time.monotonic() < end_s:
            time.sleep(profile.rings.drain_period_s)
            listener.step()

    listen(DISCOVERY_S, lambda: all(stats.count for stats in awaited))
    listen(seconds)
    listen(DISCOVERY_S, lambda: listener.recorder_problems is not None or not transport.count_publishers(STATUS))
    graph = listener.graph()
    needs_setting = fastdds.needs_setting(transport.middleware)
    in_shell = needs_setting and not fastdds.with_setting(fastdds.own_files(os.environ))
    export = f"export {fastdds.VARIABLE}={share_dir('config') / 'dds/fastdds.xml'}"
    incident_bytes = computer.incident_bytes(profile, list(listener.stats.values()))
    sections = {
        "channels": [check_channel(profile, stats, seconds, graph) for stats in channels],
        "guards": check_guards(watch, channels),
        "computer": [
            computer.check_network(transport.middleware, transport.interface, channels, os.environ),
            *computer.check_fast_dds(needs_setting, in_shell, export),
            *computer.check_patterns(profile, graph),
            computer.check_receive_times(channels),
            check_recorder(listener.recorder_problems),
            *check_authority(profile, listener.stats[AUTHORITY_TOPIC], listener.recorder_problems),
            *computer.check_relay(profile),
            computer.check_memory(profile, output_dir, incident_bytes),
            *computer.check_waiting(profile, output_dir, recording=listener.recorder_problems is not None),
            computer.check_disk(profile, output_dir, incident_bytes),
        ],
    }
    if deployment:
        from g1_flight_recorder.doctor.deployment import check_deployment, received_signals

        monotonic_ns, wall_ns = host_time_ns()
        signals = received_signals(profile, list(listener.stats.values()), wall_ns - monotonic_ns)
        sections["deployment"] = [check_deployment(signals, deployment)]
    return sections
