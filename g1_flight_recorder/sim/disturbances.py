"""All that can be done to a simulated robot, as plain values. It loads without MuJoCo.

A disturbance has a start and a size. A diagnosed cause becomes a few of them, with times in seconds from the
bundle's t0, and a run shifts them to its own clock.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from math import inf
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import Field, JsonValue, ValidationError

from g1_common.errors import G1Error
from g1_flight_recorder.profile.base import Number, Section, to_ns

Time = Annotated[Number, Field(ge=-1e9, le=1e9)]
Span = Annotated[Number, Field(gt=0, le=1e9)]
Amount = Annotated[Number, Field(ge=0, le=1e6)]
Signed = Annotated[Number, Field(ge=-1e6, le=1e6)]
Delay = Annotated[Number, Field(ge=0, le=2)]
Triple = tuple[Signed, Signed, Signed]
Same = TypeVar("Same", bound="Disturbance")

KINDS: dict[str, type[Disturbance]] = {}


class Disturbance(Section):
    """The schedule that every kind has.

    Attributes:
        start_s: When it begins. None is there throughout.
        duration_s: How long it lasts. None is for good.
        every_s: If set, it comes back with this period.
    """

    kind: ClassVar[str]
    unit: ClassVar[str] = ""
    # The size at which it does nothing. Infinity is for a limit, which is harsher the smaller it is.
    harmless: ClassVar[float] = 0.0
    # The field that says how severe it is, or None where it is all or nothing.
    measure: ClassVar[str | None] = "size"

    start_s: Time | None = None
    duration_s: Span | None = None
    every_s: Span | None = None

    def __init_subclass__(cls) -> None:
        KINDS[cls.kind] = cls

    def acts(self, now_ns: int) -> bool:
        """Whether a time is inside the schedule."""
        since_ns = now_ns - to_ns(self.start_s or 0.0)
        if self.start_s is not None and since_ns < 0:
            return False
        if self.every_s:
            since_ns %= max(to_ns(self.every_s), 1)
        return self.duration_s is None or since_ns < to_ns(self.duration_s)

    def changes_after_ns(self, now_ns: int) -> float:
        """The next time at which `acts` may give another answer, or infinity."""
        start_ns = to_ns(self.start_s or 0.0)
        if self.start_s is not None and now_ns < start_ns:
            return start_ns
        if self.duration_s is None:
            return inf
        period_ns = max(to_ns(self.every_s), 1) if self.every_s else inf
        began_ns = now_ns - (now_ns - start_ns) % period_ns if self.every_s else start_ns
        return began_ns + (to_ns(self.duration_s) if self.acts(now_ns) else period_ns)

    def shifted(self: Same, by_s: float) -> Same:
        """The same, on a clock that reads `by_s` more."""
        return self if self.start_s is None else self.model_copy(update={"start_s": round(self.start_s + by_s, 9)})

    @property
    def severity(self) -> float | None:
        """The value of its `measure`."""
        return getattr(self, self.measure) if self.measure else None

    def scaled(self: Same, factor: float) -> Same:
        """The same, `factor` times as far from harmless. A share stops at zero."""
        if self.measure is None or (value := self.severity) is None:
            return self
        if self.harmless == inf:
            value /= max(factor, 1e-3)
        else:
            value = self.harmless + factor * (value - self.harmless)
        return self.model_copy(update={self.measure: max(value, 0.0) if self.harmless else value})

    def as_json(self) -> dict[str, Any]:
        """Plain values that `disturbance_from` takes."""
        return {"kind": self.kind, **self.model_dump(mode="json", exclude_none=True)}

    def __str__(self) -> str:
        part = getattr(self, "joint", None) or getattr(self, "link", None) or getattr(self, "mistake", None)
        words = [self.kind + (f" ({part})" if part else "")]
        if self.measure == "size" and self.severity is not None:
            amount = f"{100 * self.severity:.3g} %" if self.unit.startswith("of ") else f"{self.severity:.3g}"
            words.append(f"{amount} {self.unit}".strip())
        words.append("throughout" if self.start_s is None else f"from {self.start_s:+.2f} s")
        words += [f"for {self.duration_s:.3g} s"] if self.duration_s else []
        return " ".join(words + ([f"every {self.every_s:.3g} s"] if self.every_s else []))


# The world. A `link` of None is the one that carries most of the mass, such as the torso.


class OutsideForce(Disturbance):
    """A force on a link's centre of mass, along `direction` in the world frame of the IMU, whose z is up.

    An impulse is its size times its duration. With `frame="heading"`, x is where the robot faces at the start.
    """

    kind, unit = "push", "N"
    size: Amount
    direction: Triple = (0.0, 1.0, 0.0)
    frame: Literal["world", "heading"] = "world"
    link: str | None = None
    torque_nm: Triple = (0.0, 0.0, 0.0)


class Rope(Disturbance):
    """A rope that pulls with `size` at its start, and by `stiffness_n_m` more as the link moves against it."""

    kind, unit = "tether", "N"
    size: Amount
    direction: Triple = (0.0, 0.0, 1.0)
    link: str | None = None
    stiffness_n_m: Amount = 0.0


class CaughtFoot(Disturbance):
    """A foot runs into an edge, once it swings at or after the start. The edge stays for the duration from then on.

    It holds back whatever is lower than `height_m` with at most `size`, along `direction` in the IMU's world frame.
    With no direction it lies across the foot's way.
    """

    kind, unit = "trip", "N"
    link: str
    size: Amount = 1000.0
    height_m: Amount = 0.1
    direction: Triple | None = None

    def acts(self, now_ns: int) -> bool:
        return self.start_s is None or now_ns >= to_ns(self.start_s)

    def changes_after_ns(self, now_ns: int) -> float:
        return inf if self.acts(now_ns) else to_ns(self.start_s or 0.0)


class FloorFriction(Disturbance):
    """The floor's coefficient of friction, under one link or with None under all."""

    kind, harmless = "slip", inf
    size: Amount
    link: str | None = None


class AddedMass(Disturbance):
    """A mass at a point in a link's frame. None is the link's centre of mass."""

    kind, unit = "payload", "kg"
    size: Signed
    link: str | None = None
    point_m: Triple | None = None


# The hardware. A `joint` of None is every joint.


class TorqueShare(Disturbance):
    """A motor gives this share of the torque that it should."""

    kind, unit, harmless = "weak_motor", "of its torque", 1.0
    size: Amount
    joint: str | None = None


class TorqueCap(Disturbance):
    """A motor gives at most this torque."""

    kind, unit, harmless = "torque_cap", "N m", inf
    size: Amount
    joint: str | None = None


class GainShare(Disturbance):
    """A motor acts with this share of the commanded kp, and with `kd_share` of kd. None is the same share."""

    kind, unit, harmless = "motor_gains", "of its gains", 1.0
    size: Amount
    kd_share: Amount | None = None
    joint: str | None = None


class MotorRating(Disturbance):
    """The joint has another motor than the model, as at another hardware revision, with this torque limit."""

    kind, unit, measure = "motor_rating", "N m", None
    size: Amount
    armature_kg_m2: Amount
    joint: str


class JointDrag(Disturbance):
    """More dry friction in a joint, and more viscous friction."""

    kind, unit = "joint_friction", "N m"
    size: Amount
    damping_nm_s: Amount = 0.0
    joint: str | None = None


class JointLock(Disturbance):
    """A joint stays at the angle that it had at the start."""

    kind, measure = "joint_lock", None
    joint: str


class EncoderBias(Disturbance):
    """An encoder reads this much more than the true angle, for the motor's own loop too."""

    kind, unit = "encoder_offset", "rad"
    size: Signed
    joint: str


class ImuTilt(Disturbance):
    """The IMU is turned by this angle about an axis of its link: it reads the true orientation times that turn."""

    kind, unit = "imu_offset", "rad"
    size: Signed
    axis: Triple = (0.0, 1.0, 0.0)


class FrozenSensor(Disturbance):
    """A sensor sends nothing new, so the controller keeps its last reading. `joint` narrows `joints` to one."""

    kind, measure = "sensor_dropout", "duration_s"
    sensor: Literal["imu", "joints", "all"] = "imu"
    joint: str | None = None


# The controller.


class SensorDelay(Disturbance):
    """The readings that the controller takes are this old. Of several delays, the longest holds."""

    kind, unit = "sensor_latency", "s"
    size: Delay


class ActuatorDelay(Disturbance):
    """A command takes this long to reach the motors. Of several delays, the longest holds."""

    kind, unit = "actuator_latency", "s"
    size: Delay


class LoopStall(Disturbance):
    """The policy doesn't run, and its last command stays in force."""

    kind, measure = "controller_stall", "duration_s"


class RivalCommands(Disturbance):
    """A second controller's command is in force for the last `size` of every `period_s`.

    Its targets and gains are by joint. With no targets it holds the policy's default pose with the policy's gains.
    Otherwise it acts only on the joints of `position`, with the policy's gains where it gives none.
    """

    kind, unit = "second_controller", "of the time"
    size: Amount = 0.5
    period_s: Span = 0.02
    position: dict[str, Signed] = {}
    kp: dict[str, Amount] = {}
    kd: dict[str, Amount] = {}


class NonFiniteTargets(Disturbance):
    """A target is not a number. The motor then gives no torque, or with `hold` follows its last sound command."""

    kind, measure = "non_finite", "duration_s"
    joint: str | None = None
    hold: bool = False


class WrongTarget(Disturbance):
    """A joint's target is off by `size`, or with `absolute` is `size`. The policy doesn't learn of it."""

    kind, unit = "command_out_of_range", "rad"
    size: Signed
    joint: str
    absolute: bool = False


class ChangedDeployment(Disturbance):
    """The controller runs its policy otherwise than the description says. `changes` are settings of a Deployment."""

    kind, measure = "deployment_mismatch", None
    mistake: str = ""
    changes: dict[str, JsonValue] = {}


class StartPose(Disturbance):
    """The policy takes over at the start, from the recorded pose with `size` 1, or at rest in its own pose with 0."""

    kind, unit = "bad_start", "of the recorded distance from the default pose"
    size: Amount = 1.0


# These act on the demo's controller and authority.


class NonFiniteInput(Disturbance):
    """The policy's velocity command is not a number."""

    kind, measure = "non_finite_input", None


class ActionDrift(Disturbance):
    """The policy's memory of its last action for one joint drifts at this rate."""

    kind, unit = "action_drift", "per s"
    size: Signed
    joint: str


class LinkLoss(Disturbance):
    """The authority's messages don't reach the controller."""

    kind, measure = "link_loss", "duration_s"


class StopButton(Disturbance):
    """Someone holds the stop button."""

    kind, measure = "stop_button", None


def disturbance_from(values: Mapping[str, Any]) -> Disturbance:
    """The inverse of `as_json`.

    Raises:
        G1Error: The kind is unknown, or a value doesn't suit it.
    """
    fields = dict(values)
    if not isinstance(name := fields.pop("kind", None), str) or name not in KINDS:
        raise G1Error(f"{str(name)[:40]!r} is not a cause that can be simulated. Choose from: {', '.join(KINDS)}")
    try:
        return KINDS[name](**fields)
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise G1Error(f"{name}: {problems}. It takes: {', '.join(KINDS[name].model_fields)}") from None


def acting(disturbances: Iterable[Disturbance], kind: type[Same], now_ns: int) -> list[Same]:
    """Those of one kind that act at a time."""
    return [each for each in disturbances if isinstance(each, kind) and each.acts(now_ns)]
