"""Who may move the robot: grants, revocations and the requests to freeze. It reads no clock and needs no ROS."""

from __future__ import annotations

import secrets
from typing import Any, NamedTuple

from g1_flight_recorder.cdr.encode import header
from g1_flight_recorder.message_codes import GRANTED, OK, REVOKED, TRIPPED, WAITING
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.profile.base import to_ns
from g1_flight_recorder.safety.arbiter import Grant
from g1_flight_recorder.safety.guard_set import Event
from g1_flight_recorder.safety.saved_state import SavedState
from g1_flight_recorder.safety.watch import GuardWatch

RENEWALS_PER_LEASE = 5
MAX_SAVED_REASON_CHARS = 100


class AuthorityUpdate(NamedTuple):
    """What to send, in this order: the Authority message if `announce`, then each event and its freeze."""

    announce: bool
    events: list[Event]


class Authority:
    """Feed `watch`, then call `update`.

    Args:
        clock_id: The clock that all times are on.
        now_ns: The time at the start.
        host_ns: The host's monotonic time at the start, where `now_ns` is a simulator's.
    """

    def __init__(self, profile: Profile, clock_id: str, now_ns: int, host_ns: int = 0) -> None:
        self.watch = GuardWatch(profile)
        self.clock_id = clock_id
        self.state, self.fallback, self.reason = WAITING, "", ""
        # Epochs go on rising when the authority restarts, so an arbiter can tell new from old.
        self.epoch, self.changed_ns = 1 + (host_ns or now_ns) // 1000, now_ns
        self._settings = profile.authority
        self._lease_ns = to_ns(profile.authority.lease_s)
        self._owner = profile.authority.owner or ""
        self._renew_ns = now_ns
        self._instance = secrets.token_hex(4)

    def saved_state(self) -> SavedState:
        """What the next authority has to know, if this one ends now."""
        armed = tuple(name for name, guard in self.watch.guards.guards.items() if guard.state == OK)
        reason = self.reason[:MAX_SAVED_REASON_CHARS] if self.fallback else ""
        return SavedState(fallback=self.fallback, reason=reason, armed=armed, clock_id=self.clock_id)

    def resume(self, saved: SavedState, now_ns: int) -> None:
        """Go on from an earlier authority: its revocation holds, and a fall since it died trips the guards."""
        if saved.fallback:
            self._revoke(now_ns, saved.reason, saved.fallback)
        for guard in self.watch.guards.active:
            guard.was_armed = saved.clock_id == self.clock_id and guard.name in saved.armed

    def revoke_early(self, now_ns: int) -> dict[str, Any] | None:
        """After `watch.may_revoke`: revoke ahead of `update` and its other work. Gives the message to send, if any."""
        epoch, guards = self.epoch, self.watch.coming_trips()
        for guard in guards:
            self._revoke(now_ns, guard.name, guard.action)
        if self.epoch == epoch:
            return None
        fields = self.message(now_ns)
        for guard in guards:
            fields["guard_states"][fields["guard_names"].index(guard.name)] = TRIPPED
            fields["tripped_bits"] |= 1 << self.watch.guards.bits[guard.name]
        return fields

    def update(self, now_ns: int) -> AuthorityUpdate:
        """Judge what was fed up to `now_ns`."""
        before = (self.epoch, self._owner)
        events = self.watch.advance(now_ns)
        for event in events:
            if event.tripped and event.action != "record":
                self._revoke(now_ns, event.guard, event.action)
        # An arbiter has already fallen back, whatever the profile makes of its reason.
        for report in self.watch.reports:
            self._revoke(now_ns, report.guard, report.action)
        self.watch.reports.clear()
        self._settle_owner(now_ns)
        if self.state == WAITING:
            self._grant_if_ready(now_ns)
        announce = bool(events) or before != (self.epoch, self._owner) or now_ns >= self._renew_ns
        if announce:
            self._renew_ns = now_ns + self._lease_ns // RENEWALS_PER_LEASE
        return AuthorityUpdate(announce, events)

    def rearm(self, now_ns: int) -> tuple[bool, str]:
        """End a revocation unless a guard is tripped. Gives whether that was accepted, and a sentence."""
        tripped = [f"{name} ({detail})" for name, (state, detail) in self.watch.states().items() if state == TRIPPED]
        if tripped:
            return False, f"Refused while a guard is tripped: {'; '.join(tripped)}."
        if self.state == REVOKED:
            self._change(now_ns, WAITING, "", "")
            self.watch.runs.vacate(now_ns)
            self._settle_owner(now_ns)
        if self.state == WAITING:
            self._grant_if_ready(now_ns)
        self._renew_ns = now_ns
        if self.state != GRANTED:
            return True, f"Re-armed. The grant waits for these guards: {self.reason}."
        return True, f"Granted to {self._owner}." if self._owner else "Granted."

    def start_over(self, now_ns: int) -> None:
        """A simulator's clock has started, or gone back: the guards arm again. A revocation stays."""
        self.watch, self._renew_ns = self.watch.anew(), now_ns
        self._change(now_ns, REVOKED if self.state == REVOKED else WAITING, self.fallback, self.reason)

    def grant(self, now_ns: int) -> Grant:
        """What an arbiter would read in the Authority message."""
        alpha = self._settings.share if self.state == GRANTED else 0.0
        return Grant(self.epoch, self.state, alpha, self.fallback, self._lease_ns, now_ns, self._owner)

    def message(self, now_ns: int) -> dict[str, Any]:
        """The fields of an Authority message."""
        fields, guards = self.grant(now_ns)._asdict(), self.watch.guards
        return {
            "header": header(fields.pop("issued_ns")),
            "clock_id": self.clock_id,
            "mode": self._settings.mode,
            "reason": self.reason,
            "changed_ns": self.changed_ns,
            "tripped_bits": guards.tripped_bits,
            "guard_names": list(guards.guards),
            "guard_states": [guard.state for guard in guards.guards.values()],
            **fields,
        }

    def request_id(self, event: Event) -> str:
        """The id of the freeze request that `event` causes, or "" if it causes none."""
        return f"{self._instance}-{event.guard}-{event.time_ns}" if event.tripped else ""

    def _revoke(self, now_ns: int, reason: str, action: str) -> None:
        fallback = "damp" if action == "damp" else "baseline"
        if self.state != REVOKED or (fallback == "damp" and self.fallback != "damp"):
            self._change(now_ns, REVOKED, fallback, reason)

    def _grant_if_ready(self, now_ns: int) -> None:
        blockers: dict[str, list[str]] = {}
        for name, guard in self.watch.guards.guards.items():
            if guard.blocks_grant:
                blockers.setdefault(guard.detail, []).append(name)
        self.reason = "; ".join(f"{', '.join(names)}: {detail}" for detail, names in blockers.items())
        if not blockers:
            self._change(now_ns, GRANTED, "", "")

    def _settle_owner(self, now_ns: int) -> None:
        self._owner = self._settings.owner or self.watch.runs.owner(now_ns)

    def _change(self, now_ns: int, state: int, fallback: str, reason: str) -> None:
        self.state, self.fallback, self.reason = state, fallback, reason
        self.epoch, self.changed_ns = self.epoch + 1, now_ns
