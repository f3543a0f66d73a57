"""The recorder node.

python -m g1_flight_recorder.nodes.recorder [--interface NAME] --ros-args -p profile:=NAME_OR_FILE -p output_dir:=DIR
"""

from __future__ import annotations

import gc
import math
import os
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from g1_common.errors import G1Error
from g1_common.process import repeating
from g1_flight_recorder.bundle.incident import Origin
from g1_flight_recorder.host import boot_id, give_back_memory
from g1_flight_recorder.nodes._intake import Intake
from g1_flight_recorder.nodes._services import FREEZE
from g1_flight_recorder.nodes._status import StatusPublisher
from g1_flight_recorder.nodes.transport import run
from g1_flight_recorder.nodes.transport.base import CLOCK, CLOCK_TYPE, Fields, Transport
from g1_flight_recorder.profile import Channel, Profile, load_profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.profile.loading import with_topic_options
from g1_flight_recorder.recorder.clocks import MonotonicClock, SimClock, leading_stamp_ns
from g1_flight_recorder.recorder.requests import Reply, Request
from g1_flight_recorder.recorder.service import RecorderService
from g1_flight_recorder.recorder.sizing import sizing_warning, smallest_message_bytes
from g1_flight_recorder.safety.tap.link import socket_name
from g1_flight_recorder.safety.tap.server import is_listening

NODE_NAME = "flight_recorder"
# Publishers are counted often. Looking at each of them costs more, and finds one that has replaced another.
COUNT_PERIOD_NS = 100_000_000
DISCOVERY_PERIOD_NS = 2_000_000_000
SEARCH_PERIOD_NS = 250_000_000
QUIET_NS = 500_000_000
# A topic that has had no publisher by then is likely misspelt, or in another domain.
ABSENCE_NS = 5_000_000_000
REFUSAL_PERIOD_NS = 10**9
IDLE_PERIOD_S = 0.1
# Between the steps of a copy: long enough for a request to get the lock.
COPY_PAUSE_S = 0.002


def host_time_ns() -> tuple[int, int]:
    """The monotonic and the wall clock, read so close together that their difference is exact."""
    while True:
        before_ns, wall_ns, after_ns = time.monotonic_ns(), time.time_ns(), time.monotonic_ns()
        if after_ns - before_ns < 100_000:
            return after_ns, wall_ns


class RecorderNode:
    """Drains the channels on a period in the calling thread, and answers services in another."""

    def __init__(self, transport: Transport, profile: Profile, output_dir: Path) -> None:
        self._transport = transport
        self._profile = profile
        period_ns = to_ns(profile.rings.drain_period_s)
        self._clock = MonotonicClock(boot_id(), *host_time_ns())
        self._clock_intake = None
        if transport.uses_sim_time:
            self._clock = SimClock(*host_time_ns())
            self._clock_intake = Intake(transport, Channel(topic=CLOCK, type=CLOCK_TYPE), period_ns)
        origin = Origin(
            host=socket.gethostname(),
            boot_id=boot_id(),
            ros_distro=None if transport.interface else os.environ.get("ROS_DISTRO"),
            rmw=transport.middleware,
            namespace=transport.namespace,
        )
        self._service = RecorderService(profile, output_dir, self._clock, origin, self._warn)
        self._intakes: list[Intake] = []
        self._follow_channels()
        self._last_taken_ns: dict[Intake, int] = {}
        self._status = StatusPublisher(transport, self._service, self._intakes)
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._counted_ns = self._discovered_ns = self._refused_ns = self._searched_ns = 0
        self._had_relay = False
        self._stop = threading.Event()
        self._absence_check_ns: float = self._clock.monotonic_ns + ABSENCE_NS
        self._unsized = {number for number, intake in enumerate(self._intakes) if intake.channel.rate_hz}
        self._service.attend()
        self._discover()
        transport.serve(FREEZE, self._on_freeze)

    def run(self, stop: threading.Event) -> None:
        """Record until `stop` is set, then commit what is open. An exception leaves the rings to be salvaged."""
        self._stop = stop
        service, served = self._service, threading.Event()
        with repeating(self._transport.spin, served):
            self._greet()
            gc.freeze()
            while not (stop.is_set() or served.is_set()):
                self._step()
                self._wake.wait(self._pause_s())
                self._wake.clear()
            with self._lock:
                self._drain()
                service.stop()
            while service.worth_waiting:
                self._step()
                time.sleep(self._profile.rings.drain_period_s)
            with self._lock:
                left = service.close()
        if left:
            raise G1Error(left)

    def _pause_s(self) -> float:
        capture = self._service.capture
        with self._lock:
            if capture.copying:
                return COPY_PAUSE_S
        active = capture.open or capture.pending or any(intake.publishers for intake in self._intakes)
        return self._profile.rings.drain_period_s if active else IDLE_PERIOD_S

    def _step(self) -> None:
        with self._lock:
            self._drain()
            self._discover()
            commits = self._service.attend()
            for committed in commits:
                verdict = f"failed: {', '.join(committed.failed_gates)}" if committed.failed_gates else "no gate failed"
                self._transport.log(f"Committed {committed.path} ({committed.incident.status}; {verdict})")
                self._status.announce(committed)
            self._status.update()
        if commits:
            give_back_memory()

    def _drain(self) -> None:
        drained_ns = time.monotonic_ns()
        taken = {number: batch for number, intake in enumerate(self._intakes) if (batch := intake.take())}
        # /clock comes last, so that every reading from before a message is known when that is placed.
        readings = self._clock_intake.take() if self._clock_intake else []
        self._clock.advance(*host_time_ns(), drained_ns)
        self._last_taken_ns.update((self._intakes[number], drained_ns) for number in taken)
        if self._clock_intake and isinstance(self._clock, SimClock):
            for payload, receive_ns, *_ in self._clock_intake.samples(readings, self._clock):
                self._clock.feed(receive_ns, leading_stamp_ns(payload))
        self._service.take({n: self._intakes[n].samples(batch, self._clock) for n, batch in taken.items()})
        for number in self._unsized & taken.keys():
            self._check_size(number, len(taken[number][0][0]))
            self._unsized.discard(number)

    def _discover(self) -> None:
        now_ns, capture = self._clock.monotonic_ns, self._service.capture
        if now_ns - self._counted_ns < COUNT_PERIOD_NS:
            return
        self._counted_ns = now_ns
        if thorough := now_ns - self._discovered_ns >= DISCOVERY_PERIOD_NS:
            self._discovered_ns = now_ns
            self._check_relay()
        if self._profile.patterns.include and now_ns - self._searched_ns >= SEARCH_PERIOD_NS:
            self._searched_ns = now_ns
            self._search()
        for intake in (*self._intakes, *filter(None, [self._clock_intake])):
            # A channel that has just gone quiet may have a new publisher, with another QoS, in place of the old.
            quiet = COUNT_PERIOD_NS < now_ns - self._last_taken_ns.get(intake, 0) < QUIET_NS
            if quiet or (thorough and intake.publishers) or intake.has_news():
                intake.discover()
        for number, (intake, buffer) in enumerate(zip(self._intakes, capture.buffers, strict=True)):
            known = capture.run.channels[intake.channel.topic]
            if buffer.publishers != intake.publishers or intake.facts is not known:
                buffer.set_publishers(intake.publishers)
            if intake.facts is not known:
                capture.describe(number, intake.facts)
                for problem in intake.facts.problems[len(known.problems) :]:
                    self._warn(f"{intake.channel.topic}: {problem}")
                if number in self._unsized:
                    self._check_size(number, smallest_message_bytes(intake.facts))
        if now_ns >= self._absence_check_ns:
            self._absence_check_ns = math.inf
            expected = (intake for intake in self._intakes if intake.channel.topic in self._profile.expected_topics)
            if absent := [intake.resolved_name for intake in expected if not intake.facts.offered]:
                doctor = self._transport.command("doctor")
                self._warn(f"Nothing publishes {', '.join(absent)} yet. Check the names with: {doctor}")

    def _search(self) -> None:
        """Take the new topics that match a pattern."""
        found, known = self._service.found, len(self._intakes)
        for topic in found.new_among(self._transport.topics()):
            if publishers := self._transport.publishers(topic):
                found.add(topic, publishers[0].type, latched=any(publisher.latched for publisher in publishers))
        self._follow_channels()
        if new := [intake.resolved_name for intake in self._intakes[known:]]:
            self._transport.log(f"Also recording {', '.join(new)}")

    def _follow_channels(self) -> None:
        profile = self._service.capture.profile
        for channel in profile.recorded[len(self._intakes) :]:
            intake = Intake(self._transport, channel, to_ns(profile.rings.drain_period_s))
            longest_ns = profile.hold_ns(channel) + profile.post_ns(channel) + profile.latest_request_ns
            intake.memory_s = longest_ns / 1e9 + profile.max_incident_s
            self._intakes.append(intake)

    def _check_relay(self) -> None:
        """A relay may run on the controller's computer instead, so only one that was here can be missed."""
        if self._profile.robot.tap and not self._stop.is_set():
            listening = is_listening(socket_name())
            self._had_relay |= listening
            gone = "The tap's relay has stopped, so a controller's steps are not recorded."
            self._service.set_problem("relay", gone if self._had_relay and not listening else None)

    def _check_size(self, number: int, message_bytes: int) -> None:
        if warning := sizing_warning(self._profile, self._intakes[number].channel, message_bytes):
            self._warn(warning)
            self._unsized.discard(number)

    def _on_freeze(self, fields: Fields) -> Fields:
        request = Request(**fields)
        with self._lock:
            try:
                if not self._service.stopping:
                    self._drain()
                reply = self._service.freeze(request)
            except OSError as error:
                reply = Reply(False, f"Refused. {error}")
        self._wake.set()
        if not reply.accepted and self._clock.monotonic_ns - self._refused_ns > REFUSAL_PERIOD_NS:
            self._refused_ns = self._clock.monotonic_ns
            self._warn(reply.message)
        elif reply.accepted and not reply.merged:
            self._transport.log(f"Incident {reply.incident_id} is open: {request.reason or 'manual'!r}")
        return asdict(reply)

    def _warn(self, line: str) -> None:
        self._transport.log(line, warning=True)

    def _greet(self) -> None:
        profile, workspace, transport = self._profile, self._service.workspace, self._transport
        ring_mib = sum(channel.max_bytes for channel in profile.recorded) / 2**20
        patterns = ", ".join(pattern.topic for pattern in profile.patterns.include)
        patterns += f" except {', '.join(profile.patterns.exclude)}" * bool(patterns and profile.patterns.exclude)
        print(
            f"Recording {', '.join(intake.resolved_name for intake in self._intakes)}",
            *[f"Patterns:  {patterns}, within {profile.patterns.max_bytes / 2**20:.0f} MiB"] * bool(patterns),
            f"Windows:   {profile.pre_window_s:g} s before and {profile.post_window_s:g} s after, "
            f"in {ring_mib:.1f} MiB of rings under {workspace.root.parent}",
            f"Incidents: {workspace.output_dir}",
            f"To freeze: {transport.command('freeze')}",
            *[f"       or: ros2 service call {transport.resolve(FREEZE.name)} {FREEZE.type}"]
            * (not transport.interface),
            sep="\n",
            flush=True,
        )


def _record(transport: Transport, stop: threading.Event) -> None:
    profile = transport.parameter("profile", "", "A profile file, or the name of a shipped one. Empty for the default.")
    output_dir = transport.parameter("output_dir", "incidents", "Where the bundles go.")
    deploy = transport.parameter("deploy", "", "The deployed policy, to be kept beside the bundles.")
    sha256 = transport.parameter("deploy_sha256", "", "The hash of the policy's copy, if that is kept already.")
    every = transport.parameter("all", False, "Also record every other topic, as it appears.")
    exclude = transport.parameter("exclude", "", "Topics not to record: patterns with spaces between them.")
    max_memory = transport.parameter("max_memory", "", "The most memory for topics that `all` and patterns add.")
    settings = with_topic_options(load_profile(profile), every, exclude.split(), max_memory)
    out = Path(output_dir or "incidents")
    if sha256:
        settings = settings.model_copy(update={"deploy": deploy or settings.deploy, "deploy_sha256": sha256})
    elif deploy or settings.deploy:
        from g1_flight_recorder.policy.deployments.kept import keep_with_profile

        settings = keep_with_profile(settings, out.expanduser(), deploy)
    RecorderNode(transport, settings, out).run(stop)


def main(args: Sequence[str] | None = None) -> None:
    """Run the recorder until it is signalled."""
    run(NODE_NAME, _record, args)


if __name__ == "__main__":
    main()
