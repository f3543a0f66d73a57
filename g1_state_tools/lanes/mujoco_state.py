"""Saving and restoring MuJoCo, for lanes, the simulator's keyframes and replay."""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from g1_common.errors import G1Error, require

if TYPE_CHECKING:
    import mujoco
else:
    mujoco = require("mujoco", extra="sim")

# What a model's author sets and the physics reads. Colours, lights and cameras are left out, and so is
# whatever the compiler derives, which changes between MuJoCo versions.
_PARTS = {
    "body": "parentid mocapid pos quat ipos iquat mass inertia gravcomp",
    "jnt": "type bodyid pos axis limited range stiffness margin solref solimp actfrclimited actfrcrange",
    "dof": "armature damping frictionloss solref solimp",
    "geom": "type bodyid dataid contype conaffinity condim priority size pos quat friction margin gap solref solimp",
    "site": "bodyid pos quat",
    "mesh": "vert face",
    "hfield": "size data",
    "flex": "dim vertbodyid vert elem radius friction",
    "pair": "geom1 geom2 dim friction margin gap solref solimp",
    "exclude": "signature",
    "eq": "type obj1id obj2id data solref solimp",
    "tendon": "limited range stiffness damping frictionloss lengthspring",
    "wrap": "type objid prm",
    "actuator": "trntype trnid dyntype gaintype biastype dynprm gainprm biasprm gear "
    "ctrllimited ctrlrange forcelimited forcerange actlimited actrange",
    "sensor": "type objtype objid",
}
_OPTIONS = (
    "timestep gravity wind density viscosity impratio integrator cone solver iterations tolerance "
    "noslip_iterations disableflags enableflags"
)
# Fields that few models set, by their default. One counts only where it is set, because some MuJoCo versions lack it.
_SELDOM_SET = {
    0.0: "jnt_actgravcomp jnt_stiffnesspoly dof_dampingpoly geom_fluid geom_adhesion geom_surfacevel "
    "pair_solreffriction pair_adhesion tendon_armature tendon_margin tendon_actfrclimited tendon_actfrcrange "
    "tendon_dampingpoly tendon_stiffnesspoly actuator_actearly actuator_armature actuator_cranklength "
    "actuator_damping actuator_dampingpoly actuator_delay actuator_group actuator_history sensor_cutoff sensor_delay "
    "sensor_history sensor_interval flex_damping flex_edgedamping flex_edgestiffness flex_stiffness "
    "flex_margin flex_gap flex_priority plugin_attr",
    1.0: "geom_solmix flex_solmix flex_contype flex_conaffinity",
    3.0: "flex_condim",
    (0.02, 1.0): "tendon_solref_lim tendon_solref_fri flex_solref",
    (0.9, 0.95, 0.001, 0.5, 2.0): "tendon_solimp_lim tendon_solimp_fri flex_solimp",
}


def save_state(model: mujoco.MjModel, data: mujoco.MjData) -> NDArray[np.float64]:
    """All that the next `mj_step` depends on (`mjSTATE_INTEGRATION`), as a new array."""
    state = np.empty(mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION))
    mujoco.mj_getState(model, data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
    return state


def restore_state(model: mujoco.MjModel, data: mujoco.MjData, state: ArrayLike) -> None:
    """Put a state from `save_state` into `data`, and compute poses, contacts and sensors from it.

    Raises:
        G1Error: The state has the wrong size or is not finite. `data` is then untouched.
    """
    values = np.ascontiguousarray(state, dtype=np.float64)
    size = mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION)
    if values.shape != (size,):
        raise G1Error(f"The MuJoCo state has {values.size} values, and this model takes {size}.")
    if not np.isfinite(values).all():
        raise G1Error(f"Value {np.argmin(np.isfinite(values))} of the MuJoCo state is not finite.")
    mujoco.mj_resetData(model, data)
    mujoco.mj_setState(model, data, values, mujoco.mjtState.mjSTATE_INTEGRATION)
    mujoco.mj_forward(model, data)
    mujoco.mj_rnePostConstraint(model, data)  # Contact forces by body, which Gymnasium's robots observe.
    # mj_forward may write to the state: in some versions it replaces the solver's warm start.
    mujoco.mj_setState(model, data, values, mujoco.mjtState.mjSTATE_INTEGRATION)


def joint_places(model: mujoco.MjModel) -> list[dict[str, Any]]:
    """Each joint's name, with the start and the stop of its values in `qpos` and in `qvel`."""
    qpos, qvel = [*model.jnt_qposadr.tolist(), model.nq], [*model.jnt_dofadr.tolist(), model.nv]
    return [
        {"name": model.joint(at).name, "qpos": qpos[at : at + 2], "qvel": qvel[at : at + 2]} for at in range(model.njnt)
    ]


def model_fields(model: mujoco.MjModel) -> dict[str, str]:
    """A hash of each field that shapes the physics, so that a difference between two models can be named."""
    fields = {f"opt.{name}": getattr(model.opt, name) for name in _OPTIONS.split()}
    fields |= {name: getattr(model, name) for name in ("qpos0", "qpos_spring")}
    for part, names in _PARTS.items():
        fields |= {f"{part}_{name}": getattr(model, f"{part}_{name}") for name in names.split()}
    usual = mujoco.MjOption()
    for name in dir(usual):
        if not name.startswith("_") and np.any(getattr(model.opt, name) != getattr(usual, name)):
            fields[f"opt.{name}"] = getattr(model.opt, name)
    for default, names in _SELDOM_SET.items():
        for name in names.split():
            values = getattr(model, name, default)
            if np.any(values != default):
                fields[name] = values
    return {name: _hash(values) for name, values in fields.items() if np.size(values)}


def model_sha256(model: mujoco.MjModel) -> str:
    """The identity of a model's physics, the same in every process and on every machine."""
    lines = "".join(f"{name} {digest}\n" for name, digest in sorted(model_fields(model).items()))
    return hashlib.sha256(lines.encode()).hexdigest()


def _hash(values: ArrayLike) -> str:
    array = np.asarray(values, dtype=np.float64)
    if np.asarray(values).dtype.kind == "f":
        # The compiler normalises quaternions and fits inertias, and the last bits of that depend on the machine.
        array = np.where(np.abs(array) < 1e-12, 0.0, array).astype(np.float32)
    return hashlib.sha256(array.astype("<f8").tobytes()).hexdigest()[:16]
