"""The one tick loop, which the demo, replay, trials and lanes all run.

A tick has three turns: the authority judges, the controller commands, and the world moves. The demo's three nodes
each take one of them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable

from g1_flight_recorder.cdr.encode import shipped_schema
from g1_flight_recorder.host import SIM_CLOCK
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.safety.authority import Authority
from g1_flight_recorder.safety.guard_set import Event
from g1_flight_recorder.sim import messages
from g1_flight_recorder.sim.link import SensorLink
from g1_flight_recorder.sim.messages import Message
from g1_flight_recorder.sim.records import PHYSICS_STEP_NS, Command
from g1_flight_recorder.sim.topics import TYPES
from g1_flight_recorder.sim.world import World
from g1_state_tools.lanes.mujoco_backend import DivergedError


class TickController(ABC):
    """Whatever commands the simulated robot."""

    link: SensorLink
    period_ns: int

    @abstractmethod
    def command(self, now_ns: int) -> Command | None:
        """This tick's command, or None to leave the last one in force."""

    def listen(self, now_ns: int, announced: Message | None) -> list[Message]:
        """Take what the authority announced in this tick. Returns the messages of the authority that count."""
        return [announced] if announced else []

    def published(self, now_ns: int, *, last: bool = False) -> list[Message]:
        """Its messages about the last `command`."""
        return []


class Supervisor:
    """Keeps all that a run publishes, and has the profile's guards judge it.

    Args:
        sampled_ns: If set, the guards see only the messages at multiples of this time.

    Attributes:
        trips: The events in which a guard tripped.
    """

    def __init__(self, profile: Profile, now_ns: int, sampled_ns: int = 0) -> None:
        self.profile, self.start_ns, self._sampled_ns = profile, now_ns, sampled_ns or 1
        self.authority = Authority(profile, SIM_CLOCK, now_ns)
        self.messages: list[Message] = []
        self.trips: list[Event] = []
        self._unseen: list[Message] = []

    def publish(self, published: Iterable[Message]) -> None:
        """Take messages of the robot or the controller."""
        for message in published:
            self.messages.append(message)
            if not message.time_ns % self._sampled_ns:
                self._unseen.append(message)

    def judge(self, now_ns: int) -> Message | None:
        """The authority's turn. Returns its message to the controller, if it sends one."""
        by_topic = defaultdict(list)
        for message in self._unseen:
            by_topic[message.topic].append(message)
        self._unseen = []
        for topic, batch in by_topic.items():
            payloads, times_ns = [message.payload for message in batch], [message.time_ns for message in batch]
            self.authority.watch.feed(topic, shipped_schema(TYPES[topic]), payloads, times_ns)
        outcome = self.authority.update(now_ns)
        for event in outcome.events:
            fields = event.message(SIM_CLOCK, self.authority.request_id(event))
            self.messages.append(messages.message("/guard_event", event.time_ns, **fields))
        self.trips += [event for event in outcome.events if event.tripped]
        return messages.message("/authority", now_ns, **self.authority.message(now_ns)) if outcome.announce else None


class TickLoop:
    """A world under a controller. With no supervisor, no message is made and no guard steps in."""

    def __init__(self, world: World, controller: TickController, supervisor: Supervisor | None = None) -> None:
        self.world, self.controller, self.supervisor = world, controller, supervisor

    def tick(self) -> None:
        """One control period."""
        self.advance(self.decide())

    def decide(self, *, last: bool = False) -> Command | None:
        """The turns of the authority and the controller. In the `last` tick of a run, the authority has none."""
        controller, supervisor, now_ns = self.controller, self.supervisor, self.world.now_ns
        self.sense()
        if supervisor and not last:
            supervisor.publish(controller.listen(now_ns, supervisor.judge(now_ns)))
        command = controller.command(now_ns)
        if supervisor:
            supervisor.publish(controller.published(now_ns, last=last))
        return command

    def advance(self, command: Command | None) -> None:
        """The world's turn.

        Raises:
            DivergedError: The simulation's numbers blew up.
        """
        world, now_ns = self.world, self.world.now_ns
        world.period_ns = self.controller.period_ns
        end_ns, wanted_ns = now_ns + world.period_ns, self.controller.link.wanted_ns(now_ns, world.period_ns)
        for ack in world.run_tick(command):
            if self.supervisor:
                self.supervisor.publish(messages.of_step(world, ack))
            if not ack and (now_ns := now_ns + PHYSICS_STEP_NS) in wanted_ns:
                self._read_sensors()
        if world.now_ns != end_ns:  # MuJoCo answers a blow-up by starting over.
            raise DivergedError(f"The simulation became unstable in the tick that ends at {end_ns / 1e9:.2f} s.")
        if self.supervisor:
            self.supervisor.publish(messages.of_tick(world))

    def sense(self) -> None:
        """Give the controller all that is measured now."""
        self._read_sensors()
        self.controller.link.base_velocity = self.world.base_velocity()

    def _read_sensors(self) -> None:
        self.controller.link.add(self.world.imu())
        self.controller.link.add(self.world.joints())
