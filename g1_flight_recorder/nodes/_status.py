"""What the recorder tells the graph: its status, its diagnostics and each commit."""

from __future__ import annotations

from collections.abc import Sequence

from g1_flight_recorder.cdr.encode import encode, header, type_name
from g1_flight_recorder.nodes._intake import Intake
from g1_flight_recorder.nodes._services import COMMITTED, RECENT_COMMITS, STATUS
from g1_flight_recorder.nodes.transport.base import LATCHED, Delivery, Fields, Transport
from g1_flight_recorder.recorder.service import Committed, RecorderService

PERIOD_NS = 10**9
DIAGNOSTICS_TYPE = "diagnostic_msgs/msg/DiagnosticArray"
# As in DiagnosticStatus.msg.
OK, WARN, ERROR = 0, 1, 2


class StatusPublisher:
    """Publishes every second, and at once when an incident moves on."""

    def __init__(self, transport: Transport, service: RecorderService, intakes: Sequence[Intake]) -> None:
        self._name = f"{transport.namespace.rstrip('/')}/{transport.name}"
        self._service = service
        self._intakes = intakes
        self._status = transport.publisher(STATUS, type_name("RecorderStatus"), LATCHED)
        self._commits = transport.publisher(COMMITTED, type_name("IncidentCommitted"), RECENT_COMMITS)
        self._diagnostics = transport.publisher("/diagnostics", DIAGNOSTICS_TYPE, Delivery(10), shared=True)
        self._measured_ns = 0
        self._received: dict[int, int] = {}
        self._rates_hz: dict[int, float] = {}
        self._told: object = None

    def announce(self, committed: Committed) -> None:
        """Publish a commit."""
        incident = committed.incident
        message = self._stamped(
            "IncidentCommitted",
            incident_id=incident.incident_id,
            path=str(committed.path),
            status=incident.status,
            first_reason=incident.reasons[0].reason,
            ok=not committed.failed_gates,
            failed_gates=committed.failed_gates,
        )
        self._commits.publish(message)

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
            received = dict(enumerate(buffer.received for buffer in capture.buffers))
            self._rates_hz = {n: (count - self._received.get(n, 0)) * 1e9 / elapsed_ns for n, count in received.items()}
            self._received, self._measured_ns = received, capture.clock.monotonic_ns
        elif news == self._told:
            return
        self._told = news
        status = {
            "output_dir": str(service.workspace.output_dir),
            "clock_id": capture.clock.clock_id,
            "channels": [self._channel(number) for number in range(len(self._intakes))],
            "open_incidents": [spool.incident.incident_id for spool in capture.open],
            "pending_incidents": list(capture.pending),
            "durable_incidents": sorted(service.durable),
            "committed": service.committed,
            "refused": capture.refused,
            "writer_restarts": service.writer.restarts,
            "free_bytes": service.free_bytes,
            "problems": list(service.problems.values()),
        }
        self._status.publish(self._stamped("RecorderStatus", **status))
        if self._diagnostics.get_subscription_count():
            self._diagnostics.publish(self._stamped(DIAGNOSTICS_TYPE, status=self._diagnose(status)))

    def _stamped(self, kind: str, /, **fields: object) -> bytes:
        clock = self._service.capture.clock
        return encode(kind, header=header(clock.now_ns + clock.log_offset_ns), **fields)

    def _channel(self, number: int) -> Fields:
        intake, buffer = self._intakes[number], self._service.capture.buffers[number]
        return {
            "topic": intake.channel.topic,
            "type": intake.facts.type or "",
            "problem": " ".join(intake.facts.problems),
            "publishers": intake.publishers,
            "rate_hz": self._rates_hz.get(number, 0.0),
            "ring_fill": buffer.ring.used_bytes / buffer.ring.capacity,
            "seconds_held": max(buffer.ring.span_ns(), buffer.history.span_ns()) / 1e9,
            "received": buffer.received,
            "lost": buffer.skipped_numbers,
            "oversize": buffer.oversize,
            "evicted_early": 0 if intake.facts.latched else buffer.ring.pushed_out_total,
        }

    def _diagnose(self, status: Fields) -> list[Fields]:
        keys = ("open_incidents", "pending_incidents", "durable_incidents", "committed", "refused", "free_bytes")
        problems = " ".join(status["problems"])
        entries = [_entry(self._name, ERROR if problems else OK, problems or "Recording", status, keys)]
        for channel, intake, buffer in zip(
            status["channels"], self._intakes, self._service.capture.buffers, strict=True
        ):
            silent = intake.channel.rate_hz and not intake.channel.optional and not channel["rate_hz"]
            warning = "Silent" if silent else "max_bytes cuts the window short" if buffer.ring.pushed_out else ""
            warning = "" if intake.facts.latched and not silent else warning
            level = ERROR if channel["problem"] else WARN if warning else OK
            columns = ("rate_hz", "ring_fill", "seconds_held", "lost", "oversize", "evicted_early")
            name = f"{self._name}: {channel['topic']}"
            entries.append(_entry(name, level, channel["problem"] or warning or "OK", channel, columns))
        return entries


def _entry(name: str, level: int, message: str, source: Fields, keys: Sequence[str]) -> Fields:
    values = [{"key": key, "value": str(source[key])} for key in keys]
    return {"name": name, "level": level, "message": message, "hardware_id": "g1_flight_recorder", "values": values}
