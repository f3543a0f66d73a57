"""Settings of the guards and the authority. docs/guards.md describes them."""

from __future__ import annotations

import importlib
import pkgutil
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import (
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    create_model,
    field_validator,
    model_serializer,
    model_validator,
)

from g1_flight_recorder.profile.base import Number, Positive, Seconds, Section, Topic

# Each file of this package is a plug-in that declares a guard. They import the profile, so they load at first use.
GUARD_PACKAGE = "g1_flight_recorder.safety.guards"
# The channel of a training loop's own signals, which a profile need not list.
USER_TOPIC = "/user_signals"
FIRST_CUSTOM_BIT = 32

Action = Literal["record", "baseline", "damp"]
FieldPath = Annotated[str, Field(pattern=r"^\w+(\[\d+\])?(\.\w+(\[\d+\])?)*$", max_length=200)]


class GuardSettings(Section):
    """What every guard has."""

    action: Action | None = Field(default=None, description="Left out: record in shadow mode, else the guard's own.")
    debounce_s: Seconds = Field(default=0.0, description="How long a violation must last before the guard trips.")
    clear_s: Seconds = Field(default=0.5, description="How long its input must be healthy before it is ok again.")


class StateSettings(GuardSettings):
    """A guard on the robot's state."""

    lacks_input: bool = Field(default=False, description="This robot can't give its input, so grant without it.")


class LimitSettings(StateSettings):
    """A guard that holds one signal to a limit, in the signal's unit."""

    limit: Positive | None = Field(default=None, description="Left out: the guard's own.")
    hysteresis: Number = Field(default=0.0, ge=0, description="How far inside the limit a value must be to clear it.")


class Button(GuardSettings):
    """A chord on the remote, or a field that is true while a button is down, or both."""

    chord: str | None = Field(default=None, description="Such as L2+B.")
    topic: Topic | None = None
    field: FieldPath = "data"


class Custom(StateSettings):
    """A threshold on any numeric field of a recorded topic."""

    name: str = Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=60)
    topic: Topic
    field: FieldPath
    min: Number | None = None
    max: Number | None = None
    hysteresis: Number = Field(default=0.0, ge=0, description="How far inside the limit a value must be to clear it.")

    @model_validator(mode="after")
    def _has_a_range(self) -> Custom:
        if self.min is None and self.max is None:
            raise ValueError(f"{self.name} needs min, max or both")
        if self.min is not None and self.max is not None and self.min + 2 * self.hysteresis > self.max:
            raise ValueError(f"{self.name} needs a min below its max, with room for the hysteresis at both ends")
        return self


@cache
def guard_kinds() -> dict[str, Any]:
    """The class of each built-in guard by its name, in the order of their bits."""
    package = importlib.import_module(GUARD_PACKAGE)
    by_bit: dict[int, Any] = {}
    for found in pkgutil.iter_modules(package.__path__):
        for kind in vars(importlib.import_module(f"{GUARD_PACKAGE}.{found.name}")).values():
            if not (package.Guard in getattr(kind, "__mro__", ()) and "bit" in vars(kind)):
                continue
            if by_bit.setdefault(kind.bit, kind) is not kind or not 0 <= kind.bit < FIRST_CUSTOM_BIT:
                raise TypeError(f"The guard {kind.name} needs a bit below {FIRST_CUSTOM_BIT} that no other has.")
    return {kind.name: kind for _, kind in sorted(by_bit.items())}


def built_in_bits() -> dict[str, int]:
    """The bit of each built-in guard, whether or not a profile has it. They are part of the bundle format."""
    return {name: kind.bit for name, kind in guard_kinds().items()}


CustomGuards = Annotated[tuple[Custom, ...], Field(max_length=64 - FIRST_CUSTOM_BIT)]


@cache
def guards_schema() -> type[Section]:
    """The keys of the section `guards`, each with the type of its settings."""
    fields: dict[str, Any] = {name: (kind.settings_type | None, None) for name, kind in guard_kinds().items()}
    return create_model("Guards", __base__=Section, **fields, custom=(CustomGuards, ()))


class Guards(Section):
    """The guards that are switched on. Naming one is enough."""

    model_config = ConfigDict(extra="allow")

    custom: CustomGuards = ()

    def __getattr__(self, name: str) -> Any:
        """A built-in guard's settings, or None if it is off."""
        if name.startswith("_") or name not in guard_kinds():
            return super().__getattr__(name)  # type: ignore[misc]
        return (self.model_extra or {}).get(name)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler, /) -> Any:
        described = handler.resolve_ref_schema(handler(schema))
        guards = {
            name: handler(TypeAdapter(kind.settings_type | None).core_schema) | {"default": None}
            for name, kind in guard_kinds().items()
        }
        described.update(properties=guards | described["properties"], additionalProperties=False)
        return described

    @model_validator(mode="before")
    @classmethod
    def _each_by_its_own_settings(cls, given: object) -> object:
        if not given or not isinstance(given, dict):
            return given
        # `base_tilt:` with nothing after it must not silently leave the guard off.
        switched: dict[str, Any] = {
            name: {} if value is None or value is True else None if value is False else value
            for name, value in given.items()
            if name in guard_kinds()
        }
        return {name: settings for name, settings in guards_schema().model_validate(given | switched) if settings}

    @model_serializer(mode="wrap")
    def _in_the_order_of_bits(self, serialise: SerializerFunctionWrapHandler) -> Any:
        fields = serialise(self)
        return {name: fields[name] for name in (*guard_kinds(), "custom") if fields.get(name) is not None}

    @field_validator("custom")
    @classmethod
    def _names_are_free(cls, guards: tuple[Custom, ...]) -> tuple[Custom, ...]:
        taken = {*guard_kinds(), "manual", "healthy"}
        for guard in guards:
            if guard.name in taken:
                raise ValueError(f"the name {guard.name} is taken; give each guard a name of its own")
            taken.add(guard.name)
        return guards

    def bits(self) -> dict[str, int]:
        """The bit of each guard that is switched on, by name."""
        built_in = {name: bit for name, bit in built_in_bits().items() if getattr(self, name)}
        return built_in | {guard.name: bit for bit, guard in enumerate(self.custom, FIRST_CUSTOM_BIT)}

    def check(self, profile: Any) -> None:
        """Raises ProfileError if a guard names a button, joint or topic that `profile`, its own, doesn't have."""
        live = self.model_copy(update={"custom": tuple(each for each in self.custom if each.topic != USER_TOPIC)})
        importlib.import_module(GUARD_PACKAGE).build_guards(profile.model_copy(update={"guards": live}))


class AuthoritySettings(Section):
    """Who may move the robot."""

    mode: Literal["shadow", "canary", "active"] = "shadow"
    alpha: Number | None = Field(default=None, ge=0, le=1, description="The candidate's share, in canary mode.")
    owner: str | None = Field(default=None, description="Left out: the controller that announces itself first.")
    lease_s: Number = Field(default=0.2, ge=0.02, le=3600, description="How long a grant holds unless renewed.")
    period_s: Number = Field(
        default=0.001, ge=0.0001, le=0.02, description="The least time between two looks at inputs that can revoke."
    )

    @model_validator(mode="after")
    def _alpha_fits_the_mode(self) -> AuthoritySettings:
        if self.mode == "canary" and not 0 < (self.alpha or 0) < 1:
            raise ValueError("canary mode needs an alpha above 0 and below 1")
        if self.mode == "active" and self.alpha not in (None, 1):
            raise ValueError(f"active mode always has an alpha of 1; for alpha {self.alpha:g}, use mode: canary")
        return self

    @property
    def share(self) -> float:
        """The candidate's share while it is granted."""
        return {"shadow": 0.0, "canary": self.alpha or 0.0, "active": 1.0}[self.mode]
