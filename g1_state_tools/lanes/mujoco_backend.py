"""The MuJoCo back end: any model, in float64, with its controller's memory."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from g1_state_tools.lanes import mujoco_transfer as transfer
from g1_state_tools.lanes.backend import Backend, FittedState, LaneError, RestoreReport, StepResult
from g1_state_tools.lanes.controller import Controller
from g1_state_tools.lanes.mujoco_state import joint_places, model_fields, model_sha256, restore_state, save_state
from g1_state_tools.store.compare import differences
from g1_state_tools.store.start_state import Entries, Scene, StartState

import mujoco  # isort: skip  # After mujoco_state, which says what to install if MuJoCo is missing.

CONTROLLER = "controller."
_SLEEP = int(getattr(mujoco.mjtEnableBit, "mjENBL_SLEEP", 0))
_ON_A_JOINT = int(mujoco.mjtTrn.mjTRN_JOINT)
_BLOWN_UP = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{what}")) for what in ("QPOS", "QVEL", "QACC")]


class DivergedError(LaneError):
    """The physics blew up. The lane is at the step before."""


class MuJoCoBackend(Backend):
    """A MuJoCo model and its controller.

    The state is `mjSTATE_INTEGRATION` in float64, with the controller's. A start state loads in another MuJoCo version
    (tried from 3.17 into 3.3 and 4.2), where the run may differ.

    Args:
        model: A compiled model, or the path of an MJCF, URDF or MJB file.
        controller: The plug-in that steps it. With None, an action is `data.ctrl` for one physics step.
        data: The simulation to take over. With None, a new one at the model's initial pose.
    """

    tolerance = 0.0

    def __init__(
        self, model: mujoco.MjModel | str | Path, controller: Controller | None = None, data: mujoco.MjData = None
    ) -> None:
        self.model = load_model(Path(model)) if isinstance(model, (str, Path)) else model
        if data is None:
            data = mujoco.MjData(self.model)
            mujoco.mj_forward(self.model, data)
        self.data = data
        self.controller = controller or _DirectControl(self.model.opt.timestep)
        self.rate_hz = 1 / self.controller.period_s
        self.exact = not self.model.opt.enableflags & _SLEEP
        self.scene = scene_of(self.model)
        self._parts = _parts(self.model)
        self._first_memory = _entries({}, np.empty(0), self.controller.get_state())

    def read(self) -> Entries:
        return _entries(self._parts, save_state(self.model, self.data), self.controller.get_state())

    def fit(self, start: StartState) -> FittedState:
        """An incident's state loads in any model of its robot, and under any controller."""
        if start.scene.simulator != "mujoco" or not transfer.incident_of(start):
            return FittedState(start)
        now = scene_of(self.model)  # People change a model's friction or masses in place.
        self.scene.identity.update(now.identity)
        self.scene.recipe.update(now.recipe)
        differed, saved = transfer.differing_fields(start.scene, now), controller_state(start.entries)
        entries, notes = start.entries, list[str]()
        if differed:
            targets = saved["drive"][0] if saved.keys() >= transfer.SIMULATORS_KEYS else None
            data, notes = transfer.posed(start, now, self.model, targets)
            memory = {name: value for name, value in entries.items() if name.startswith(CONTROLLER)}
            entries = _entries(self._parts, save_state(self.model, data), {}) | memory
        handed, about_controller = self.hand_over(replace(start, entries=entries))
        differed += ["controller"] if about_controller else []
        return FittedState(replace(handed, scene=self.scene), tuple(differed), (*notes, *about_controller))

    def hand_over(self, start: StartState) -> tuple[StartState, list[str]]:
        """An incident's state with a memory that suits this lane's controller, and sentences on any change."""
        fresh, saved = controller_state(self._first_memory), controller_state(start.entries)
        if not saved.keys() >= transfer.SIMULATORS_KEYS or saved.keys() == fresh.keys():
            return start, []
        memory, notes = transfer.with_recorded_memory(start, fresh)
        physics = {name: start.entries[name] for name in self._parts}
        physics["xfrc_applied"] = np.zeros_like(physics["xfrc_applied"])  # Nothing here would end a push.
        if (cause := (transfer.incident_of(start) or {}).get("fault", "none")) != "none":
            notes.append(
                f"The incident's cause ({cause}) does not act here. To apply it, give your controller with the scene "
                f"{start.scene.recipe.get('made_by', 'that the state names')}."
            )
        return replace(start, entries=physics | _entries({}, np.empty(0), memory)), notes

    def restore(self, start: StartState, grasps: Mapping[str, str]) -> RestoreReport:
        self.refuse_grasps(grasps)
        wanted, own = sorted(controller_state(start.entries)), sorted(self.controller.get_state())
        mismatch = (
            f"The start state's controller holds {', '.join(wanted) or 'nothing'}, and this lane's holds "
            f"{', '.join(own) or 'nothing'}. Give the lane the controller that the state was saved with."
        )
        if bool(wanted) != bool(own):
            raise LaneError(mismatch)
        try:
            self.rewind(start.entries)
        except KeyError as error:
            raise LaneError(mismatch) from error
        notes = [] if self.exact else ["MuJoCo's state doesn't say which bodies sleep, so a restore wakes them."]
        return RestoreReport.of(differences(start.entries, self.read()), self.tolerance, notes)

    def step(self, action: NDArray[np.float64] | None) -> StepResult:
        physics, memory = save_state(self.model, self.data), self.controller.get_state()
        warned = self.data.warning.number[_BLOWN_UP].sum()
        try:
            used = self.controller.step(self.model, self.data, action)
            # MuJoCo answers a blow-up by going back to the initial pose, where a robot looks as if it stood.
            if self.data.warning.number[_BLOWN_UP].sum() != warned:
                raise DivergedError(f"The physics became unstable in the step from {physics[0]:.3f} s.")
        except BaseException:
            restore_state(self.model, self.data, physics)
            self.controller.set_state(memory)
            raise
        return StepResult(np.array(used))

    def save(self) -> Entries:
        return self.read()

    def rewind(self, saved: Entries) -> None:
        physics = np.zeros(max(part.stop for part in self._parts.values()))
        for name, part in self._parts.items():
            if name not in saved or saved[name].shape != physics[part].shape:
                found = saved[name].size if name in saved else 0
                raise LaneError(f"The state's {name} has {found} values, and this model takes {physics[part].size}.")
            physics[part] = saved[name]
        restore_state(self.model, self.data, physics)
        self.controller.set_state(controller_state(saved))

    def probe_action(self, rng: np.random.Generator) -> NDArray[np.float64] | None:
        return rng.uniform(-0.1, 0.1, self.model.nu) if isinstance(self.controller, _DirectControl) else None

    def scene_file(self) -> bytes:
        buffer = np.empty(mujoco.mj_sizeModel(self.model), np.uint8)
        mujoco.mj_saveModel(self.model, None, buffer)
        return buffer.tobytes()


def load_model(path: Path, compiled: bytes | None = None, version: str = "") -> mujoco.MjModel:
    """The model in a file, or the one that a trajectory at `path` carries, `compiled` by MuJoCo `version`."""
    if compiled is not None and version != mujoco.__version__:
        raise LaneError(
            f"The model in {path} was compiled by MuJoCo {version}, and this is {mujoco.__version__}. "
            "Install that version, or give the model's own file as the scene."
        )
    try:
        if compiled is not None:
            return mujoco.MjModel.from_binary_path("scene.mjb", {"scene.mjb": compiled})
        read = mujoco.MjModel.from_binary_path if path.suffix.lower() == ".mjb" else mujoco.MjModel.from_xml_path
        return read(str(path))
    except ValueError as error:
        raise LaneError(f"MuJoCo {mujoco.__version__} can't load the model in {path}: {error}") from error


def scene_of(model: mujoco.MjModel) -> Scene:
    """How a start state names a model."""
    identity = {"bodies": model.nbody, "joints": model.njnt, "actuators": model.nu, "model": model_fields(model)}
    transmissions = zip(model.actuator_trntype, model.actuator_trnid[:, 0], strict=True)
    return Scene(
        simulator="mujoco",
        name=model.names.split(b"\0", 1)[0].decode(errors="replace"),
        version=mujoco.__version__,
        identity=identity,
        recipe={
            "model_sha256": model_sha256(model),
            "joints": joint_places(model),
            "actuated": [model.joint(joint).name if kind == _ON_A_JOINT else "" for kind, joint in transmissions],
            "facts": transfer.model_facts(model),
        },
    )


def controller_state(entries: Entries) -> dict[str, Any]:
    """The controller's part of a state, as `set_state` takes it."""
    return {
        name.removeprefix(CONTROLLER): json.loads(value.item()) if value.dtype.kind == "U" else value.copy()
        for name, value in entries.items()
        if name.startswith(CONTROLLER)
    }


def with_controller_state(start: StartState, **values: Any) -> StartState:
    """The same start state, with other values for some keys of its controller's state."""
    return replace(start, entries=start.entries | _entries({}, np.empty(0), values))


def _parts(model: mujoco.MjModel) -> dict[str, slice]:
    """Where each part lies in `save_state`'s vector. By name, a state outlives a MuJoCo that adds a part."""
    parts, start = {}, 0
    for name, bit in sorted(
        ((name, int(bit)) for name, bit in mujoco.mjtState.__members__.items()), key=lambda x: x[1]
    ):
        if name.startswith("mjSTATE_") and bit.bit_count() == 1 and bit & int(mujoco.mjtState.mjSTATE_INTEGRATION):
            size = mujoco.mj_stateSize(model, bit)
            if size:
                parts[name.removeprefix("mjSTATE_").lower()] = slice(start, start + size)
            start += size
    return parts


def _entries(parts: Mapping[str, slice], physics: NDArray[np.float64], memory: Mapping[str, Any]) -> Entries:
    entries: Entries = {name: physics[part].copy() for name, part in parts.items()}
    for key, value in memory.items():
        numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        entries[CONTROLLER + key] = np.array(value if numeric else json.dumps(value, default=_plain))
    return entries


def _plain(value: ArrayLike) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    raise LaneError(f"The controller's state holds a {type(value).__name__}. It may hold arrays and JSON values.")


class _DirectControl:
    """No controller: the action goes to the actuators, which otherwise keep their input."""

    def __init__(self, period_s: float) -> None:
        self.period_s = period_s

    def step(
        self, model: mujoco.MjModel, data: mujoco.MjData, action: NDArray[np.float64] | None
    ) -> NDArray[np.float64]:
        if action is not None:
            if action.shape != data.ctrl.shape:
                raise LaneError(f"The action has the shape {action.shape}, and the model takes {data.ctrl.shape}.")
            data.ctrl[:] = action
        mujoco.mj_step(model, data)
        return np.array(data.ctrl)

    def get_state(self) -> dict[str, Any]:
        return {}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """It has no memory."""
