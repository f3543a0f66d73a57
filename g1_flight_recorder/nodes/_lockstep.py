"""Keeps the simulator, the authority and the controller in step, whatever the machine's load.

A turn goes round them once a tick. It says how many messages each topic has carried, and a node acts only when it
has received that many. So each sees exactly the same messages in every run, though DDS orders no two topics.
"""

from __future__ import annotations

import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from g1_common.errors import G1Error
from g1_common.process import STOP_CHECK_S
from g1_flight_recorder.cdr.encode import encode, shipped_schema
from g1_flight_recorder.nodes._inbox import LATCHED_STREAM, STREAM, Inbox
from g1_flight_recorder.nodes.transport.base import LATCHED, Taken, Transport

ORDER = ("simulator", "authority", "controller")
TURNS, TURN_TYPE = "/lockstep", "std_msgs/msg/String"
LATCHED_TOPICS = ("/authority", "/run_identity")
DISCOVERY_POLL_S = 0.05


class Stopped(Exception):
    """The node was told to stop while it waited."""


class Turn(NamedTuple):
    """The tick at `now_ns`. The turn at time 0 only shows that the nodes have found each other."""

    now_ns: int
    last: bool = False


class Outbox:
    """Publishes bytes, and counts them by topic. `types` gives each topic's type."""

    def __init__(self, transport: Transport, types: Mapping[str, str]) -> None:
        self.sent: Counter[str] = Counter()
        self._publishers = {
            topic: transport.publisher(topic, name, LATCHED if topic in LATCHED_TOPICS else STREAM)
            for topic, name in types.items()
        }

    def publish(self, topic: str, payload: bytes) -> None:
        """Publish one message."""
        self._publishers[topic].publish(payload)
        self.sent[topic] += 1


class Lockstep:
    """One node's place in the round. Make it after the node's other publishers and subscriptions.

    Args:
        name: One of ORDER.
        patience_s: How long to wait for another node. None is for ever.
        still_waiting: Called a few times a second during a long wait.
    """

    def __init__(
        self,
        transport: Transport,
        name: str,
        inbox: Inbox,
        outbox: Outbox,
        stop: threading.Event,
        patience_s: float | None = None,
        still_waiting: Callable[[], None] = lambda: None,
    ) -> None:
        self._transport, self._name, self._inbox, self._outbox = transport, name, inbox, outbox
        self._stop, self._patience_s, self._still_waiting = stop, patience_s, still_waiting
        self._others: dict[str, dict[str, int]] = {}
        self._holder = name
        inbox.subscribe(TURNS, TURN_TYPE, LATCHED_STREAM)
        self._publisher = transport.publisher(TURNS, TURN_TYPE, LATCHED)

    def meet(self) -> None:
        """Wait for the others. DDS announces endpoints in order, so with their last ones, all are known."""

        def all_found() -> bool:
            time.sleep(DISCOVERY_POLL_S)
            return min(self._transport.count_publishers(TURNS), self._publisher.get_subscription_count()) >= len(ORDER)

        self.wait_until(all_found, lambda: " or the ".join(name for name in ORDER if name != self._name))

    def hand_on(self, turn: Turn) -> None:
        """Give the turn to the next node."""
        self._holder = ORDER[(ORDER.index(self._name) + 1) % len(ORDER)]
        token = {"to": self._holder, "turn": turn, "sent": self._others | {self._name: self._outbox.sent}}
        self._publisher.publish(encode(TURN_TYPE, data=json.dumps(token)))

    def take_turn(self, topics: Iterable[str]) -> tuple[Turn, dict[str, list[Taken]]]:
        """Wait for this node's turn, and for all that was published on `topics` before it."""
        turns: list[Turn] = []

        def has_turn() -> bool:
            self._inbox.wait([TURNS], STOP_CHECK_S)
            for payload, *_ in self._inbox.take(TURNS):
                token = json.loads(shipped_schema(TURN_TYPE).decode(payload).data)
                self._holder = token["to"]
                if self._holder == self._name:
                    self._others = token["sent"]
                    turns.append(Turn(*token["turn"]))
            return bool(turns)

        self.wait_until(has_turn, lambda: self._holder)
        return turns[0], {topic: self._all_of(topic) for topic in topics}

    def wait_until(self, done: Callable[[], bool], whom: Callable[[], str]) -> None:
        """Repeat `done`, which must block for a moment, until it is true.

        Raises:
            Stopped: The node was told to stop.
            G1Error: The patience ran out.
        """
        waited_s, before = 0.0, time.monotonic()
        while not self._stop.is_set():
            if done():
                return
            now = time.monotonic()
            # Time in which this node was suspended itself is nobody's silence.
            waited_s, before = waited_s + min(now - before, 4 * STOP_CHECK_S), now
            if waited_s > STOP_CHECK_S:
                self._still_waiting()
            if self._patience_s and waited_s > self._patience_s:
                raise G1Error(f"The {whom()} has been silent for {self._patience_s:g} s.")
        raise Stopped

    def _all_of(self, topic: str) -> list[Taken]:
        due = sum(sent.get(topic, 0) for sent in self._others.values())
        taken = self._inbox.take(topic)

        def complete() -> bool:
            self._inbox.wait([topic], STOP_CHECK_S)
            taken.extend(self._inbox.take(topic))
            return self._inbox.taken[topic] >= due

        if self._inbox.taken[topic] < due:
            self.wait_until(complete, lambda: f"topic {topic}")
        return taken
