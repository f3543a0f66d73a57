"""Services carried by two hidden topics, `<service>/_request` and `<service>/_reply`.

Each DDS vendor pairs a ROS service's replies with its requests in a way of its own, while topics pass between all of
them. A message is a key, which names the call, and a value, which has the fields as JSON.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable
from contextlib import suppress

from g1_flight_recorder.cdr.encode import encode, shipped_schema
from g1_flight_recorder.cdr.layout import DecodeError
from g1_flight_recorder.nodes.transport.base import Delivery, Fields, Service, Transport

TYPE = "diagnostic_msgs/msg/KeyValue"
REQUESTS = Delivery(256)
# Latched, since a new client's request can arrive before the server has found that client's subscription.
REPLIES = Delivery(32, latched=True)


def _packed(key: str, fields: Fields) -> bytes:
    return encode(TYPE, key=key, value=json.dumps(fields))


def _unpacked(payload: bytes) -> tuple[str, Fields]:
    """Raises DecodeError, RecursionError, TypeError or ValueError for what is not one of our messages."""
    message = shipped_schema(TYPE).decode(payload)
    fields = dict(json.loads(message.value))
    json.dumps(fields, ensure_ascii=False).encode()  # JSON can spell half a character, which can't be stored.
    return message.key, fields


_MALFORMED = (DecodeError, RecursionError, TypeError, ValueError)


def serve_on_topics(transport: Transport, service: Service, answer: Callable[[Fields], Fields]) -> None:
    """Answer the requests of each `TopicClient`. A malformed request gets no answer."""
    replies = transport.publisher(f"{service.name}/_reply", TYPE, REPLIES)

    def on_request(payload: bytes) -> None:
        with suppress(*_MALFORMED):
            key, fields = _unpacked(payload)
            request = {name: fields.get(name, empty) for name, empty in service.request.items()}
            if all(type(request[name]) is type(empty) for name, empty in service.request.items()):
                replies.publish(_packed(key, answer(request)))

    transport.listen(f"{service.name}/_request", TYPE, REQUESTS, on_request)


class _TopicCall:
    def __init__(self, waiting: dict[str, _TopicCall]) -> None:
        self.key, self._waiting = uuid.uuid4().hex, waiting
        self.fields: Fields | None = None
        waiting[self.key] = self

    def reply(self) -> Fields | None:
        return self.fields

    def forget(self) -> None:
        self._waiting.pop(self.key, None)


class TopicClient:
    """The client of `serve_on_topics`."""

    def __init__(self, transport: Transport, service: Service) -> None:
        self._waiting: dict[str, _TopicCall] = {}
        transport.listen(f"{service.name}/_reply", TYPE, REPLIES, self._on_reply)
        self._requests = transport.publisher(f"{service.name}/_request", TYPE, REQUESTS)

    def is_ready(self) -> bool:
        """Whether a server has been found."""
        return bool(self._requests.get_subscription_count())

    def call(self, request: Fields) -> _TopicCall:
        """Send a request."""
        call = _TopicCall(self._waiting)
        self._requests.publish(_packed(call.key, request))
        return call

    def _on_reply(self, payload: bytes) -> None:
        with suppress(*_MALFORMED):
            key, fields = _unpacked(payload)
            if call := self._waiting.pop(key, None):
                call.fields = fields
