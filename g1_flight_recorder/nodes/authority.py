"""The safety authority: runs the profile's guards, revokes the candidate, and then asks the recorder to freeze."""

from __future__ import annotations

import gc
import threading
import time
from contextlib import ExitStack, closing, suppress

from g1_common.errors import G1Error
from g1_flight_recorder.cdr.encode import encode, shipped_schema, type_name
from g1_flight_recorder.host import SIM_CLOCK, boot_id
from g1_flight_recorder.message_codes import GRANTED, OK, REVOKED, STATE_NAMES
from g1_flight_recorder.nodes._freezes import Freezes
from g1_flight_recorder.nodes._guard_inputs import GuardInputs
from g1_flight_recorder.nodes._inbox import Inbox
from g1_flight_recorder.nodes._lockstep import Lockstep, Outbox, Stopped
from g1_flight_recorder.nodes._log import BackgroundLog
from g1_flight_recorder.nodes._services import REARM
from g1_flight_recorder.nodes.transport import calls, run
from g1_flight_recorder.nodes.transport.base import CLOCK, CLOCK_TYPE, Delivery, Fields, Transport
from g1_flight_recorder.profile import Profile, load_profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.safety.authority import RENEWALS_PER_LEASE, Authority
from g1_flight_recorder.safety.guards import build_guards
from g1_flight_recorder.safety.saved_state import StateFile, default_state_path

# Guards that only record are judged in batches, which costs far less than one message at a time.
BATCH_S = 0.05
CHORES_S = 0.15
QUICK_CHORES_S = 0.02
# Waking this much later than planned means that the process was held up.
LATE_S = 0.01
REPORT_AFTER_S = 3.0


class AuthorityNode:
    """The authority's publishers, subscriptions and services."""

    def __init__(
        self,
        transport: Transport,
        profile: Profile,
        simulated: bool,
        in_step: bool,
        log: BackgroundLog,
        file: StateFile | None,
    ) -> None:
        self._transport, self._profile, self._simulated = transport, profile, simulated
        self._say = log.say
        self._now_ns = 0 if simulated else time.monotonic_ns()
        host_ns = 0 if in_step else time.monotonic_ns()  # A run in step gives the same epochs every time.
        self._authority = Authority(profile, SIM_CLOCK if simulated else boot_id(), self._now_ns, host_ns)
        self._file, self._logged_epoch = file, self._authority.epoch
        if file:
            self._authority.resume(file.found, self._now_ns)
        self._inbox = Inbox(transport)
        self._outbox = Outbox(
            transport, {"/authority": type_name("Authority"), "/guard_event": type_name("GuardEvent")}
        )
        self._inputs = GuardInputs(transport, self._inbox, self._authority, log)
        self._freezes = Freezes(transport, self._authority.clock_id, log)
        transport.serve(REARM, self._rearm)
        self._reported = False
        for kind in ("Authority", "GuardEvent", calls.TYPE):
            encode(kind)  # The first use of a type compiles its serialiser.
        gc.freeze()  # A full collection would otherwise walk every import, in the middle of a revocation.

    def run_freely(self, stop: threading.Event) -> None:
        """Watch a robot, or a simulator that doesn't wait."""
        if self._simulated:
            self._inbox.subscribe(CLOCK, CLOCK_TYPE, Delivery(1, reliable=False))
        settings, inputs = self._profile.authority, self._inputs
        # A little more than the time between renewals, so that every batch finds one due.
        batch_s = min(BATCH_S, 1.05 * settings.lease_s / RENEWALS_PER_LEASE)
        started_s = planned_s = batch_due_s = chores_due_s = time.monotonic()
        while not stop.is_set():
            woke_s = time.monotonic()
            self._read_clock()
            watch = self._authority.watch
            if woke_s - planned_s > LATE_S:
                watch.guards.excuse(to_ns(woke_s - planned_s), self._now_ns)
            busy = inputs.drain(inputs.urgent, self._now_ns)
            news = watch.may_revoke(self._now_ns)
            if news and (revocation := self._authority.revoke_early(self._now_ns)):
                self._outbox.publish("/authority", encode("Authority", **revocation))
                self._save()
            if news or woke_s >= batch_due_s:
                batch_due_s = woke_s + batch_s
                inputs.drain([topic for topic in inputs.topics if topic not in inputs.urgent], self._now_ns)
                self._update()
                # Chores get a turn of their own, unless they are overdue, so that no turn is long.
                chores_may_run = not busy or woke_s >= chores_due_s + CHORES_S
            else:
                chores_may_run = True
            if chores_may_run and woke_s >= chores_due_s:
                # A quick answer to a re-arm, or the next request to freeze, matters more than the next sample.
                quick = self._authority.state == REVOKED or self._freezes.in_flight
                chores_due_s = woke_s + (QUICK_CHORES_S if quick else CHORES_S)
                inputs.look_around(self._now_ns)
                self._serve()
                if woke_s - started_s > REPORT_AFTER_S:
                    self._report_blind_guards()
            planned_s = woke_s + settings.period_s if busy else batch_due_s
            if busy:
                time.sleep(max(planned_s - time.monotonic(), 0))
            else:
                self._inbox.wait(inputs.urgent, planned_s - time.monotonic())

    def run_in_step(self, stop: threading.Event) -> None:
        """Take turns with the demo's simulator and controller."""
        lockstep = Lockstep(self._transport, "authority", self._inbox, self._outbox, stop)
        lockstep.meet()
        while True:
            turn, taken = lockstep.take_turn(self._inputs.topics)
            self._now_ns = turn.now_ns
            if turn.now_ns and not turn.last:
                for topic, messages in taken.items():
                    self._inputs.feed(topic, messages, turn.now_ns)
                self._update()
            lockstep.hand_on(turn)
            self._serve()
            while turn.last and not stop.wait(CHORES_S):
                self._serve()

    def _read_clock(self) -> None:
        if not self._simulated:
            self._now_ns = time.monotonic_ns()
        elif taken := self._inbox.take(CLOCK):
            clock = shipped_schema(CLOCK_TYPE).decode(taken[-1][0]).clock
            before_ns, self._now_ns = self._now_ns, clock.sec * 10**9 + clock.nanosec
            if self._now_ns < before_ns or (self._now_ns and not before_ns):
                self._authority.start_over(self._now_ns)

    def _update(self) -> None:
        authority, now_ns = self._authority, self._now_ns
        outcome = authority.update(now_ns)
        if outcome.announce:
            self._outbox.publish("/authority", encode("Authority", **authority.message(now_ns)))
        if outcome.events or authority.epoch != self._logged_epoch:
            self._save()
        for event in outcome.events:
            request_id = authority.request_id(event)
            self._outbox.publish("/guard_event", encode("GuardEvent", **event.message(authority.clock_id, request_id)))
            if event.tripped:
                self._freezes.ask(event, request_id, now_ns)
        for event in outcome.events:
            if event.state != OK:
                self._say(f"{event.guard} is {STATE_NAMES[event.state]}: {event.evidence.detail}")
        if authority.epoch != self._logged_epoch:
            self._logged_epoch = authority.epoch
            if authority.state == REVOKED:
                rearm = self._transport.command("rearm")
                self._say(f"Revoked to {authority.fallback} for {authority.reason}. To re-arm: {rearm}")
            elif authority.state == GRANTED:
                self._say(f"Granted, in {self._profile.authority.mode} mode.")

    def _save(self) -> None:
        try:
            if self._file:
                self._file.save(self._authority.saved_state())
        except OSError as error:  # It must go on guarding.
            self._say(f"The authority's state could not be saved, so a restart would forget it: {error.strerror}.")

    def _serve(self) -> None:
        for _ in range(1 + self._freezes.in_flight):
            self._transport.spin(0)
        self._freezes.tend(self._now_ns)

    def _report_blind_guards(self) -> None:
        if not self._reported:
            self._reported = True
            for name, (state, detail) in self._authority.watch.states().items():
                self._say(f"{name}: {STATE_NAMES[state]}{f' ({detail})' if detail else ''}")

    def _rearm(self, _: Fields) -> Fields:
        success, message = self._authority.rearm(self._now_ns)
        self._save()
        return {"success": success, "message": message}


def authority(transport: Transport, stop: threading.Event) -> None:
    """Guard the robot until `stop` is set."""
    name = transport.parameter("profile", "", "A profile file, or the name of a shipped profile.")
    in_step = transport.parameter("lockstep", False, "Take turns with the demo's simulator and controller.")
    profile, simulated = load_profile(name), in_step or transport.uses_sim_time
    with closing(BackgroundLog()) as log, ExitStack() as stack, suppress(Stopped):
        file = None
        try:
            if not in_step:  # Each run of the demo is a new world.
                file = stack.enter_context(closing(StateFile(default_state_path(transport.namespace, name))))
        except G1Error as error:
            if profile.authority.mode != "shadow" or any(guard.action != "record" for guard in build_guards(profile)):
                raise
            log.say(str(error))  # It grants and revokes nothing, and its guards are still worth running.
        shell = AuthorityNode(transport, profile, simulated, in_step, log, file)
        (shell.run_in_step if in_step else shell.run_freely)(stop)


def main() -> None:
    """Run the authority node."""
    run("authority", authority)


if __name__ == "__main__":
    main()
