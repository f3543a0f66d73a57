"""What the recorder tells the graph: its status, its diagnostics and each commit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from g1_common.node import LATCHED
from g1_flight_recorder.msg import ChannelStatus, IncidentCommitted, RecorderStatus
from g1_flight_recorder.nodes._intake import Intake
from g1_flight_recorder.recorder.service import Committed, RecorderService

PERIOD_NS = 10**9
# A client that connects late still finds the commit that it waits for.
RECENT_COMMITS = QoSProfile(depth=32, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class StatusPublisher:
    """Publishes every second, and at once when an incident moves on."""

    def __init__(self, node: Node, service: RecorderService, intakes: Sequence[Intake]) -> None:
        self._node = node
        self._service = service
        self._intakes = intakes
        self._status = node.create_publisher(RecorderStatus, "recorder_status", LATCHED)
        self._commits = node.create_publisher(IncidentCommitted, "incident_committed", RECENT_COMMITS)
        self._diagnostics = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._measured_ns = 0
        self._received = [0] * len(intakes)
        self._rates_hz = [0.0] * len(intakes)
        self._told: object = None

    def announce(self, committed: Committed) -> None:
        """Publish a commit."""
        incident = committed.incident
        message = IncidentCommitted(
            incident_id=incident.incident_id,
            path=str(committed.path),
            status=incident.status,
            first_reason=incident.reasons[0].reason,
            ok=not committed.failed_gates,
            failed_gates=committed.failed_gates,
        )
        self._commits.publish(self._stamped(message))

    def update(self) -> None:
        """Publish the status if that is due."""
        service, capture = self._service, self._service.capture
        elapsed_ns = capture.clock.monotonic_ns - self._measured_ns
        news = (
            len(capture.open),
            len(capture.pending),
            len(service.durable),
            service.committed,
            list(service.problems),
        )
        if elapsed_ns >= PERIOD_NS:
            received = [buffer.received for buffer in capture.buffers]
            self._rates_hz = [(new - old) * 1e9 / elapsed_ns for new, old in zip(received, self._received, strict=True)]
            self._received, self._measured_ns = received, capture.clock.monotonic_ns
        elif news == self._told:
            return
        self._told = news
        status = RecorderStatus(
            output_dir=str(service.workspace.output_dir),
            clock_id=capture.clock.clock_id,
            channels=[self._channel(number) for number in range(len(self._intakes))],
            open_incidents=[spool.incident.incident_id for spool in capture.open],
            pending_incidents=list(capture.pending),
            durable_incidents=sorted(service.durable),
            committed=service.committed,
            refused=capture.refused,
            writer_restarts=service.writer.restarts,
            free_bytes=service.free_bytes,
            problems=list(service.problems.values()),
        )
        self._status.publish(self._stamped(status))
        if self._diagnostics.get_subscription_count():
            self._diagnostics.publish(self._stamped(DiagnosticArray(status=self._diagnose(status))))

    def _stamped(self, message: Any) -> Any:
        clock = self._service.capture.clock
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(clock.now_ns + clock.log_offset_ns, 10**9)
        return message

    def _channel(self, number: int) -> ChannelStatus:
        intake, buffer = self._intakes[number], self._service.capture.buffers[number]
        return ChannelStatus(
            topic=intake.channel.topic,
            type=intake.facts.type or "",
            problem=" ".join(intake.facts.problems),
            publishers=intake.publishers,
            rate_hz=self._rates_hz[number],
            ring_fill=buffer.ring.used_bytes / buffer.ring.capacity,
            seconds_held=max(buffer.ring.span_ns(), buffer.history.span_ns()) / 1e9,
            received=buffer.received,
            lost=buffer.skipped_numbers,
            oversize=buffer.oversize,
            evicted_early=0 if intake.facts.latched else buffer.ring.pushed_out_total,
        )

    def _diagnose(self, status: RecorderStatus) -> list[DiagnosticStatus]:
        name = self._node.get_fully_qualified_name()
        keys = ("open_incidents", "pending_incidents", "durable_incidents", "committed", "refused", "free_bytes")
        level = DiagnosticStatus.ERROR if status.problems else DiagnosticStatus.OK
        entries = [_entry(name, level, " ".join(status.problems) or "Recording", status, keys)]
        for channel, intake, buffer in zip(status.channels, self._intakes, self._service.capture.buffers, strict=True):
            silent = intake.channel.rate_hz and not intake.channel.optional and not channel.rate_hz
            warning = "Silent" if silent else "max_bytes cuts the window short" if buffer.ring.pushed_out else ""
            warning = "" if intake.facts.latched and not silent else warning
            level = (
                DiagnosticStatus.ERROR if channel.problem else DiagnosticStatus.WARN if warning else DiagnosticStatus.OK
            )
            columns = ("rate_hz", "ring_fill", "seconds_held", "lost", "oversize", "evicted_early")
            entries.append(
                _entry(f"{name}: {channel.topic}", level, channel.problem or warning or "OK", channel, columns)
            )
        return entries


def _entry(name: str, level: bytes, message: str, source: object, keys: Sequence[str]) -> DiagnosticStatus:
    values = [KeyValue(key=key, value=str(getattr(source, key))) for key in keys]
    return DiagnosticStatus(name=name, level=level, message=message, hardware_id="g1_flight_recorder", values=values)
