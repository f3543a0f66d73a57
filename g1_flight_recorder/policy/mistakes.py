"""The ways in which a controller can run a policy other than as it is described."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from g1_flight_recorder.policy.base import PolicyError
from g1_flight_recorder.policy.changes import term_labels
from g1_flight_recorder.policy.deployment import Deployment

KINDS = (
    "joint_order",
    "action_scale",
    "default_pose",
    "gains",
    "rate",
    "imu_source",
    "quaternion_order",
    "term_scale",
    "term_order",
    "history_order",
    "other_policy",
)


class Mistake(NamedTuple):
    """One of `KINDS`.

    Attributes:
        changes: What `Deployment.changed` takes to make the mistake.
        deployment: The deployment with the mistake in it. None for `other_policy`, where nothing fits.
    """

    kind: str
    detail: str
    changes: Mapping[str, Any]
    deployment: Deployment | None

    def to_json(self) -> dict[str, Any]:
        """All but the deployment."""
        return {"kind": self.kind, "detail": self.detail, "changes": dict(self.changes)}


def mirrored_joints(deployment: Deployment) -> dict[str, str]:
    """For each of the policy's joints that has one, the same joint on the other side."""
    sides = (("left", "right"), ("FL", "FR"), ("RL", "RR"))
    pairs = [(name, name.replace(left, right, 1)) for left, right in sides for name in deployment.joints]
    found = {left: right for left, right in pairs if left != right and right in deployment.joints}
    return found | {right: left for left, right in found.items()}


def example_mistake(deployment: Deployment, kind: str) -> Mistake:
    """A typical mistake of that kind. Raises PolicyError for `other_policy`, which is no change of a description."""
    labels = term_labels(deployment)
    speeds = "joint_vel_rel" if "joint_vel_rel" in labels else labels[0]
    examples: dict[str, tuple[str, dict[str, Any]]] = {
        "joint_order": ("left and right are swapped", {"joint_order": mirrored_joints(deployment)}),
        "action_scale": ("the action scale is doubled", {"action_scale_factor": 2.0}),
        "default_pose": ("the default pose is 0.1 rad off", {"pose_shift": 0.1}),
        "gains": ("kp is halved", {"kp_factor": 0.5}),
        "rate": ("the policy runs at half its rate", {"rate_hz": 0.5 / deployment.period_s}),
        "imu_source": ("the policy is fed the torso's IMU", {"imu": "torso"}),
        "quaternion_order": ("the quaternion is read as x, y, z, w", {"quaternion_order": "xyzw"}),
        "term_scale": (f"{speeds} is 4 times too large", {"term_scale_factor": {speeds: 4.0}}),
        "term_order": ("the first two terms are swapped", {"term_order": labels[1::-1]}),
        "history_order": ("the history has its newest frame first", {"history_order": "newest_first"}),
    }
    if kind not in examples:
        raise PolicyError(f"There is no example of the mistake {kind}. There are examples of: {', '.join(examples)}")
    detail, changes = examples[kind]
    return Mistake(kind, detail, changes, deployment.changed(changes))
