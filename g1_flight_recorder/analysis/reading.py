"""A bundle as analysis sees it: without its sensitive channels, and with the signals that follow from the others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from g1_common.errors import G1Error, name_some
from g1_flight_recorder.analysis import derived, torque_law
from g1_flight_recorder.bundle import Bundle, BundleError, open_bundle
from g1_flight_recorder.signals import Signal, Signals
from g1_flight_recorder.signals.shared_topic import with_whole_rows

if TYPE_CHECKING:
    from g1_flight_recorder.policy.deployment import Deployment
    from g1_flight_recorder.replay.parity.wire import WireParity

# What a controller's tap would have given, and what a deployment rebuilds from the wire.
REBUILT = ("observation", "raw_action", "sensor_age", "velocity_command")
MAX_USERS_SIGNALS = 500
_USERS = "user_signals"
_DERIVATIONS = (*derived.DERIVATIONS, derived.Derivation(torque_law.NAMES, torque_law.torque_signals))


class Reading:
    """One bundle, being read.

    Args:
        deploy: The deployment that ran. None takes the one that is kept with the bundle, if any.
        terms: Files with observation terms that it needs.

    Attributes:
        robot: The robot that was recorded, or None if it is unknown.
        withheld: The topics that are left out because they are sensitive.
        notes: What the reader of any result should know, in sentences.
    """

    def __init__(
        self,
        bundle: Bundle | str | Path,
        *,
        include_sensitive: bool = False,
        deploy: Deployment | str | Path | None = None,
        terms: Sequence[Path] = (),
    ) -> None:
        self.bundle = open_bundle(bundle)
        self.manifest = self.bundle.manifest
        self.t0_ns = self.manifest.window.t0_ns
        marked = [c.topic for c in self.manifest.channels if c.sensitive]
        marked += [c.topic for c in self.manifest.profile.channels if c.sensitive]
        self.withheld = [] if include_sensitive else list(dict.fromkeys(marked))
        self.tracks = {t: track for t, track in self.bundle.evidence.tracks.items() if t not in self.withheld}
        self.sources = {topic: track.source for topic, track in self.tracks.items() if track.source}
        self.recorded = Signals(self.manifest.profile, list(self.sources.values()), self.t0_ns)
        self.robot = self.recorded.robot
        hidden = [c.topic for c in self.manifest.channels if c.count and c.topic in self.withheld]
        left_out = f"Left out as sensitive: {', '.join(hidden)}. To include them, add --include-sensitive."
        self.notes = [left_out] if hidden else []
        self._found: dict[str, Signal | None] = {}
        self._derived: dict[tuple[str, ...], dict[str, Signal]] = {}
        self.deployment = self._load(deploy, terms) if deploy or self.bundle.deploy_sha256 else None

    def _load(self, deploy: Deployment | str | Path | None, terms: Sequence[Path]) -> Deployment | None:
        from g1_flight_recorder.policy.deployments import load_deployment
        from g1_flight_recorder.policy.deployments.kept import deployment_of_bundle

        if deploy:
            return load_deployment(deploy, self.robot, terms=terms) if isinstance(deploy, str | Path) else deploy
        try:
            return deployment_of_bundle(self.bundle, terms)
        except G1Error as error:  # A bundle that was copied without its deployment still shows all the rest.
            self.notes.append(f"The policy's observations and actions were not rebuilt. {error}")
            return None

    @cached_property
    def wire(self) -> WireParity | None:
        """The check of the recorded commands against the deployment. None if there is none, or it can't be run."""
        if not self.deployment:
            return None
        from g1_flight_recorder.replay.parity.wire import check_wire

        try:
            return check_wire(self.recorded, self.deployment)
        except G1Error as error:
            self.notes.append(f"The policy's observations and actions were not rebuilt. {error}")
            return None

    @cached_property
    def _rebuilt(self) -> dict[str, Signal]:
        if not self.wire:
            return {}
        from g1_flight_recorder.replay.parity.wire.inferred import inferred_signals

        found = inferred_signals(self.wire)
        if names := [name for name in found if name not in self.recorded]:
            matching = f"the {self.wire.matched.sum()} of {len(self.wire.matched)} ticks that match"
            self.notes.append(f"Inferred with {self.wire.deployment.name}, for {matching}: {', '.join(names)}.")
        self.notes += [] if self.wire.ok else [self.wire.reason]
        return found

    def signal(self, name: str) -> Signal | None:
        """A recorded or derived signal, in order of its best times. None if the bundle can't give it."""
        if name not in self._found:
            self._found[name] = None
            with self.attempt(name):
                signal = self._recorded(name) or self._derive(name)
                if signal and signal.values.size and signal.values.ndim <= 2 and signal.values.dtype.kind in "biuf":
                    self._found[name] = derived.in_time_order(signal)
        return self._found[name]

    def _derive(self, name: str) -> Signal | None:
        if name in REBUILT:
            return self._rebuilt.get(name)
        for names, derive in _DERIVATIONS:
            if name in names:
                if names not in self._derived:
                    self._derived[names] = {}
                    self._derived[names] = {signal.name: signal for signal in derive(self)}
                return self._derived[names].get(name)
        return None

    def _recorded(self, name: str) -> Signal | None:
        if name not in self.recorded:
            return None
        # A controller's ticks have stamps of their own, and are known by their receive times.
        ticked = self.recorded.source_of(name).role.name == "policy_step"
        signal, others = with_whole_rows(self.recorded[name] if ticked else self.recorded.timed(name), self.recorded)
        if others and name == "joint_position":
            self.notes.append(
                f"On {signal.topic}, {name_some(others)} came in other messages than the rest of the joints. "
                "Each is taken at the times of the rest, with its latest value."
            )
        return signal

    def signals(self) -> list[Signal]:
        """Every signal, the recorded ones first."""
        names = [name for source in self.sources.values() for name in source.role.quantities if name != _USERS]
        names += [*self.users_names, *REBUILT, *(name for derivation in _DERIVATIONS for name in derivation.names)]
        return list(filter(None, map(self.signal, dict.fromkeys(names))))

    @cached_property
    def users_names(self) -> list[str]:
        """The signals that the user named, in a training loop."""
        labels: list[str] = []
        for source in self.sources.values():
            if source.role.name == _USERS and len(source.columns) > 1:
                own = Signals(self.manifest.profile, [source], self.t0_ns).get(_USERS)
                labels += own.labels if own else ()
        return list(dict.fromkeys(label.partition("[")[0] for label in labels))[:MAX_USERS_SIGNALS]

    def seconds(self, time_ns: int) -> float:
        """A window time from the trigger."""
        return (int(time_ns) - self.t0_ns) / 1e9

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Skip one part of the work, with a note, if a file gives a known type name other fields than expected."""
        try:
            with np.errstate(all="ignore"):
                yield
        except (BundleError, OSError):
            raise
        except (G1Error, AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
            self.notes.append(f"{what} is left out, because the messages don't match their type: {error}")
