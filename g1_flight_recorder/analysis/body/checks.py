"""What must be zero in each frame if the robot is like its model and touches only a level floor."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.analysis.body.balance import ForceBalance
from g1_flight_recorder.analysis.body.frames import FRAME_S, Mask, widened
from g1_flight_recorder.analysis.diagnosis.cause import Array
from g1_flight_recorder.robots.legs import GRAVITY_M_S2, UP
from g1_flight_recorder.robots.quaternions import rotate

# How far off a healthy robot is expected to be, in each kind of check besides the balance of forces.
TILT_ERROR_RAD = 0.008
HEIGHT_ERROR_M = 0.004
DRIFT_ERROR_M_S2 = 0.15
# A foot stands firmly under this share of what it bears when half the feet stand.
FIRM_SHARE = 0.4
_STILL_RAD_S = 0.6
_DRIFT_OVER_S = 0.15


class BodyChecks:
    """The checks of each frame, as one row of numbers. An *effect* is (frames, checks, any): how something moves them.

    | part | checks |
    |---|---|
    | `forces` | the balance of forces along each freedom |
    | `soles` | the tilt of each flat foot that stands, forwards and sideways |
    | `heights` | the height of each foot that stands, against the others |
    | `drift` | the acceleration by the IMU, against that by the legs |
    | `torso` | the trunk's tilt by the joints and the main IMU, against that by its own IMU |

    Attributes:
        values: (frames, checks), in their own units.
        parts: Where each part lies in a row.
        firm: (frames, feet): whether a foot bears weight.
        flat: (frames, feet, 2): whether its sole must then lie flat along its length, and across.
        weigh: (frames, checks, checks): gives the checks in units of their error, less all that can't be known.
    """

    def __init__(self, balance: ForceBalance) -> None:
        self.balance = balance
        wrenches = balance.foot_wrenches()
        loaded = wrenches[..., 2] > FIRM_SHARE * balance.weight_n / max(len(balance.feet) / 2, 1)
        self.firm: Mask = loaded & balance.valid[:, None]
        self._sole_axes = self._axes_of_soles()
        self.flat = self.firm[..., None] & self._rests_flat(wrenches)
        drift_m_s2, has_drift = self._drift()
        doubt_m_s2 = float(balance.frames.felt_doubt_m_s2.mean())
        torso_rad = self._torso_up()[:, :2]
        frames, feet = loaded.shape
        columns = {
            "forces": balance.unbalanced,
            "soles": self._sole_axes[..., 2].reshape(frames, -1),
            "heights": balance.legs.contact_m[..., 2],
            "drift": drift_m_s2,
            "torso": np.nan_to_num(torso_rad),
        }
        ends = np.cumsum([0, *(each.shape[1] for each in columns.values())])
        self.parts = {name: slice(ends[n], ends[n + 1]) for n, name in enumerate(columns)}
        self.values = np.hstack(list(columns.values()))

        standing = ~widened(wrenches[..., 2] < 0.4 * FIRM_SHARE * balance.weight_n / max(feet / 2, 1), 1) * 1.0
        mean = standing[:, :, None] * standing[:, None] / standing.sum(axis=1).clip(1)[:, None, None]
        blocks: dict[str, tuple[Array, Array | float]] = {
            "forces": (balance.beyond_contacts, balance.error),
            "soles": (_diagonal(self.flat.reshape(frames, -1)), TILT_ERROR_RAD),
            "heights": (_diagonal(standing) - mean, HEIGHT_ERROR_M),
            "drift": (_diagonal(np.column_stack([has_drift] * 3)), DRIFT_ERROR_M_S2 + doubt_m_s2),
            "torso": (_diagonal(np.isfinite(torso_rad)), TILT_ERROR_RAD),
        }
        self.weigh = np.zeros((frames, ends[-1], ends[-1]))
        self.counts = np.zeros((frames, len(blocks)))
        for number, (name, (block, error)) in enumerate(blocks.items()):
            kept = block * balance.valid[:, None, None]
            self.weigh[:, self.parts[name], self.parts[name]] = kept / np.atleast_2d(error)[:, None]
            self.counts[:, number] = np.trace(kept, axis1=1, axis2=2)

    def effect(self, **parts: Array) -> Array:
        """An effect on all checks, from that on some parts."""
        whole = np.zeros((*self.values.shape, next(iter(parts.values())).shape[-1]), "f4")
        for name, part in parts.items():
            whole[:, self.parts[name]] = part
        return whole

    def _axes_of_soles(self) -> Array:
        """(frames, feet, 2, 3): the directions along and across each sole, which are level with all joints at zero."""
        body, poses = self.balance.body, self.balance.legs.poses
        axes = []
        for foot in body.feet:
            at_zero = body.pose_of(foot.link, np.zeros((1, len(body.joint_names))))[1] * [1, -1, -1, -1]
            turn = poses.quaternion[:, body.link_names.index(foot.link)]
            axes.append(np.stack([rotate(turn, rotate(at_zero, axis)) for axis in np.eye(3)[:2]], axis=1))
        return np.stack(axes, axis=1)

    def _rests_flat(self, wrenches: Array) -> Mask:
        """A sole is flat while its centre of pressure is away from its edges, and it doesn't roll."""
        body, legs = self.balance.body, self.balance.legs
        flat = np.zeros((*self.firm.shape, 2), bool)
        for number, foot in enumerate(body.feet):
            bones = [bone for bone in body.bones if bone.link == foot.link]
            if foot.radius_m or not bones:
                continue
            axes, (force_n, moment_nm) = self._sole_axes[:, number], np.split(wrenches[:, number], 2, axis=1)
            normal = np.cross(axes[:, 0], axes[:, 1])
            middle_m = body.point_on(legs.poses, foot.link, foot.sole_m)
            moment_nm = moment_nm + np.cross(legs.contact_m[:, number] - middle_m, force_n)
            pressure_m = np.cross(normal, moment_nm) / (force_n * normal).sum(axis=1, keepdims=True).clip(1e-6)
            ends_m = np.array([end for bone in bones for end in (bone.start_m, bone.end_m)])
            half_m = np.ptp(ends_m, axis=0)[:2] / 2 + bones[0].radius_m / 2
            inside = abs(np.einsum("fij,fj->fi", axes, pressure_m)) < 0.8 * half_m
            spin = legs.spin_rad_s + np.einsum(
                "fij,fj->fi", legs.jacobian(foot.link, middle_m)[:, 3:], legs.speeds_rad_s
            )
            flat[:, number] = inside & (abs(np.einsum("fij,fj->fi", axes[:, ::-1], spin)) < _STILL_RAD_S)
            # A leg of five joints, as an H1's, can't lay its foot flat sideways.
            flat[:, number, 1] &= sum(bool(link.joint) for link in body.chain(foot.link)) >= 6
        return flat

    @cached_property
    def foot_velocity_m_s(self) -> Array:
        """(frames, feet, 3): each foot's velocity by the accelerometer and the joints, plus an offset that drifts."""
        acceleration_m_s2 = (self.balance.felt_m_s2 - GRAVITY_M_S2 * UP) * self.balance.frames.valid[:, None]
        imu_m_s = FRAME_S * (acceleration_m_s2.cumsum(axis=0) - acceleration_m_s2 / 2)
        return np.asarray(imu_m_s[:, None] + self.balance.legs.contact_velocity_m_s)

    def _drift(self) -> tuple[Array, Mask]:
        """The slope of a line through the velocity of the feet that stand, around each frame."""
        from scipy.ndimage import gaussian_filter1d

        standing = ~widened(~self.firm, 1)
        count, total_m_s = standing.sum(axis=1)[:, None], (self.foot_velocity_m_s * standing[..., None]).sum(axis=1)
        time_s = FRAME_S * np.arange(len(count))[:, None]
        weight, mean_s, square, mean_m_s, product = (
            gaussian_filter1d(each * 1.0, _DRIFT_OVER_S / FRAME_S, axis=0, mode="constant")
            for each in (count, count * time_s, count * time_s**2, total_m_s, total_m_s * time_s)
        )
        scatter = weight * square - mean_s**2
        known = (scatter[:, 0] > (0.25 * _DRIFT_OVER_S) ** 2) & ~widened(~self.balance.frames.valid, 5)
        return (weight * product - mean_s * mean_m_s) / scatter.clip(1e-6), known

    def _torso_up(self) -> Array:
        """Up, as the trunk's own IMU has it, turned into the world by the main IMU and the joints. NaN if unknown."""
        balance, turn = self.balance, self.balance.frames.torso_turn
        if turn is None or balance.dynamics.link_names[balance.trunk] == balance.body.imu_link:
            return np.full((len(balance.valid), 3), np.nan)
        in_trunk = rotate(turn * [1, -1, -1, -1], UP)
        return np.asarray(np.einsum("fij,fj->fi", balance.links.axes[:, balance.trunk], in_trunk))

    @cached_property
    def per_turn(self) -> Array:
        """The effect of turning the whole robot about the world's three axes, and then of turning each joint."""
        balance, legs = self.balance, self.balance.legs
        whole = np.broadcast_to(np.eye(3), (len(self.values), 3, 3))
        soles, heights = [], []
        for number, foot in enumerate(balance.body.feet):
            at_m = legs.contact_m[:, number]
            jacobian = legs.jacobian(foot.link, at_m)
            turns = np.concatenate([whole, jacobian[:, 3:]], axis=2)
            soles.append(np.cross(self._sole_axes[:, number], UP) @ turns)
            heights.append(np.hstack([np.cross(at_m, UP), jacobian[:, 2]]))
        trunk = legs.jacobian(balance.dynamics.link_names[balance.trunk], legs.imu_m)[:, 3:]
        return self.effect(
            forces=balance.per_turn(),
            soles=np.concatenate(soles, axis=1),
            heights=np.stack(heights, axis=1),
            torso=np.cross(UP, np.eye(3)[:2]) @ np.concatenate([whole, trunk], axis=2),
        )


def _diagonal(values: NDArray[Any]) -> Array:
    return np.asarray(values[..., None] * np.eye(values.shape[1]))
