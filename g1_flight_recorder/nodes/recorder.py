"""The recorder node.

python -m g1_flight_recorder.nodes.recorder --ros-args -p profile:=NAME_OR_FILE -p output_dir:=DIR
"""

from __future__ import annotations

import gc
import math
import os
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.utilities import get_rmw_implementation_identifier

from g1_common.errors import G1Error
from g1_common.node import parameter, run
from g1_flight_recorder.bundle.incident import Origin
from g1_flight_recorder.host import boot_id
from g1_flight_recorder.nodes._intake import Intake
from g1_flight_recorder.nodes._raw import CLOCK, CLOCK_TYPE, drop_clock_subscription
from g1_flight_recorder.nodes._status import StatusPublisher
from g1_flight_recorder.profile import Channel, Profile, load_profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.recorder.clocks import MonotonicClock, SimClock, leading_stamp_ns
from g1_flight_recorder.recorder.requests import Reply, Request
from g1_flight_recorder.recorder.service import RecorderService
from g1_flight_recorder.recorder.sizing import sizing_warning, smallest_message_bytes
from g1_flight_recorder.safety.tap.link import socket_name
from g1_flight_recorder.safety.tap.server import is_listening
from g1_flight_recorder.srv import FreezeIncident

NODE_NAME = "flight_recorder"
SERVICE_TYPE = "g1_flight_recorder/srv/FreezeIncident"
# Publishers are counted often. Looking at each of them costs more, and finds one that has replaced another.
COUNT_PERIOD_NS = 100_000_000
DISCOVERY_PERIOD_NS = 2_000_000_000
QUIET_NS = 500_000_000
# A topic that has had no publisher by then is likely misspelt, or in another domain.
ABSENCE_NS = 5_000_000_000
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

    def __init__(self, node: Node, profile: Profile, output_dir: Path) -> None:
        self._node = node
        self._profile = profile
        self._log = node.get_logger()
        period_ns = to_ns(profile.rings.drain_period_s)
        self._clock = MonotonicClock(boot_id(), *host_time_ns())
        self._clock_intake = None
        if node.get_parameter("use_sim_time").value:
            drop_clock_subscription(node)
            self._clock = SimClock(*host_time_ns())
            self._clock_intake = Intake(node, Channel(topic=CLOCK, type=CLOCK_TYPE), period_ns)
        origin = Origin(
            host=socket.gethostname(),
            boot_id=boot_id(),
            ros_distro=os.environ.get("ROS_DISTRO"),
            rmw=get_rmw_implementation_identifier(),
            namespace=node.get_namespace(),
        )
        self._service = RecorderService(profile, output_dir, self._clock, origin, self._warn)
        self._intakes = [Intake(node, channel, period_ns) for channel in profile.recorded]
        for intake in self._intakes:
            longest_ns = profile.hold_ns(intake.channel) + profile.post_ns(intake.channel) + profile.latest_request_ns
            intake.memory_s = longest_ns / 1e9 + profile.max_incident_s
        self._last_taken_ns: dict[Intake, int] = {}
        self._status = StatusPublisher(node, self._service, self._intakes)
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._counted_ns = self._discovered_ns = 0
        self._had_relay = False
        self._stop = threading.Event()
        self._absence_check_ns: float = self._clock.monotonic_ns + ABSENCE_NS
        self._unsized = {number for number, intake in enumerate(self._intakes) if intake.channel.rate_hz}
        self._service.attend()
        self._discover()
        node.create_service(FreezeIncident, "freeze_incident", self._on_freeze)

    def run(self, stop: threading.Event) -> None:
        """Record until `stop` is set, then commit what is open. An exception leaves the rings to be salvaged."""
        self._stop = stop
        executor = SingleThreadedExecutor()
        executor.add_node(self._node)
        services = threading.Thread(target=executor.spin, daemon=True)
        services.start()
        self._greet()
        gc.freeze()
        service, capture = self._service, self._service.capture
        while not stop.is_set() and services.is_alive():
            self._step()
            self._wake.wait(self._pause_s())
            self._wake.clear()
        with self._lock:
            self._drain()
            service.stop()
        while service.worth_waiting:
            self._step()
            time.sleep(self._profile.rings.drain_period_s)
        executor.shutdown()
        services.join()
        service.close()
        if left := [*capture.pending, *(spool.incident.incident_id for spool in capture.open)]:
            raise G1Error(f"{', '.join(left)} could not be committed. The next start with this output_dir will do it.")
        if not stop.is_set():
            raise G1Error("The thread that answers services has failed.")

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
            for committed in self._service.attend():
                verdict = f"failed: {', '.join(committed.failed_gates)}" if committed.failed_gates else "no gate failed"
                self._log.info(f"Committed {committed.path} ({committed.incident.status}; {verdict})")
                self._status.announce(committed)
            self._status.update()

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
                self._warn(f"Nothing publishes {', '.join(absent)} yet. Check the names with: g1-incident doctor")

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

    def _on_freeze(self, message: FreezeIncident.Request, _: FreezeIncident.Response) -> FreezeIncident.Response:
        request = Request(**{field.name: getattr(message, field.name) for field in fields(Request)})
        with self._lock:
            try:
                self._drain()
                reply = self._service.freeze(request)
            except OSError as error:
                reply = Reply(False, f"Refused. {error}")
        self._wake.set()
        if not reply.accepted:
            self._log.warning(reply.message, throttle_duration_sec=1.0)
        elif not reply.merged:
            self._log.info(f"Incident {reply.incident_id} is open: {request.reason or 'manual'!r}")
        return FreezeIncident.Response(**asdict(reply))

    def _warn(self, line: str) -> None:
        self._log.warning(line)

    def _greet(self) -> None:
        profile, workspace, namespace = self._profile, self._service.workspace, self._node.get_namespace()
        ring_mib = sum(channel.max_bytes for channel in profile.recorded) / 2**20
        print(
            f"Recording {', '.join(intake.resolved_name for intake in self._intakes)}",
            f"Windows:   {profile.pre_window_s:g} s before and {profile.post_window_s:g} s after, "
            f"in {ring_mib:.1f} MiB of rings under {workspace.root.parent}",
            f"Incidents: {workspace.output_dir}",
            f"To freeze: g1-incident freeze{f' --namespace {namespace}' if namespace != '/' else ''}",
            f"       or: ros2 service call {self._node.resolve_service_name('freeze_incident')} {SERVICE_TYPE}",
            sep="\n",
            flush=True,
        )


def _record(node: Node, stop: threading.Event) -> None:
    profile = parameter(node, "profile", "", "A profile file, or the name of a shipped one. Empty for the default.")
    output_dir = parameter(node, "output_dir", "incidents", "Where the bundles go.")
    deploy = parameter(node, "deploy", "", "The deployed policy, to be kept beside the bundles.")
    sha256 = parameter(node, "deploy_sha256", "", "Names its copy, if the launcher has made that already.")
    settings, out = load_profile(profile), Path(output_dir or "incidents")
    if sha256:
        settings = settings.model_copy(update={"deploy": deploy or settings.deploy, "deploy_sha256": sha256})
    elif deploy or settings.deploy:
        from g1_flight_recorder.policy.deployments.kept import keep_with_profile

        settings = keep_with_profile(settings, out.expanduser(), deploy)
    RecorderNode(node, settings, out).run(stop)


def main(args: Sequence[str] | None = None) -> None:
    """Run the recorder until it is signalled."""
    run(NODE_NAME, _record, args)


if __name__ == "__main__":
    main()
