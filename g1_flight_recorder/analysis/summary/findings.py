"""What one bundle shows, in a few kilobytes. Everything that is said of many bundles is made from these."""

from __future__ import annotations

from typing import Literal, NamedTuple

from g1_flight_recorder.bundle.incident import Stored


class SeenPolicy(NamedTuple):
    """`key` is the hash of a deployment, or of a checkpoint, since two policies may have one name."""

    key: str
    name: str


class GivenPolicy(NamedTuple):
    """A deployment that the user named."""

    policy: SeenPolicy
    path: str
    kp: tuple[float, ...]


class Findings(Stored):
    """Nothing here depends on where the bundle lies, or on its label."""

    incident_id: str
    time: str
    """The trigger, in ISO 8601 and UTC."""
    origin: Literal["recorder", "embedded", "cut", "replay"]
    simulated: bool = False
    model: str = ""
    robot: str
    """All that the recording says of which robot it was."""
    reason: str
    routine: bool
    """It was kept as a sample of a run, not because something happened."""
    fell: bool | None
    moment_s: float
    """The Unix time of the fall, or else of the trigger."""
    marks: list[int]
    """Checksums of states just before that moment. Two bundles that share one show the same event."""
    recording: str | None = None
    """Equal for the bundles that were cut from one recording."""
    window_s: tuple[float, float] = (0, 0)
    """The Unix times between which it has messages."""
    began_s: float | None = None
    """The Unix time at which the cause began. None if it was there throughout."""
    cause: str | None = None
    joint: str | None = None
    confidence: str | None = None
    sentence: str = ""
    not_checked: list[str] = []
    policy: SeenPolicy | None = None
    recognised: bool = False
    """Parity confirmed the policy. Otherwise the recording only names it."""
    other_policy: bool = False
    """Parity showed that none of the known policies ran."""
    kept: tuple[str, SeenPolicy] | None = None
    """The hash of the deployment that was kept with the bundle, and which policy that is."""
    of_the_robot: dict[str, float] = {}
    by_joint: dict[str, dict[str, float]] = {}
    """By measure, and then by joint. What could not be measured is left out."""
    pushes_m_s: list[float] | None = None
    """None if pushes could not be looked for."""
    randomization: str | None = None
    """The ranges that a training run used, as JSON."""
