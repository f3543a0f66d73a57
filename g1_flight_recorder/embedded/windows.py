"""The last steps of every environment: one ring for each signal, where that signal's arrays live."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.cdr.encode import encode
from g1_flight_recorder.embedded import arrays
from g1_flight_recorder.embedded.names import RecorderError

Keyframe = dict[str, Any]
_Path = tuple[object, ...]

# A tuple or a dict under these names is several arrays side by side, such as an LSTM's (h, c).
_MAY_HAVE_PARTS = ("observation", "recurrent_state", "raw_action")
_POLICY_GROUPS = ("policy", "actor")


class Windows:
    """Rings of shape (steps, environments, values), so that a step is one contiguous copy.

    Args:
        depth: How many steps each ring holds.
        num_envs: The length of the first axis of every value, or None if they have no such axis.
        kept: Only this many environments, the first, get a window.
        check: Called with the name and the width of a new signal.

    Attributes:
        w_last: The quaternions that come as x, y, z, w.
    """

    def __init__(
        self, depth: int, num_envs: int | None, kept: int, max_bytes: int, check: Callable[[str, int], None]
    ) -> None:
        self.depth, self.kept = depth, kept
        self.rings: dict[str, Any] = {}
        self.w_last: set[str] = set()
        self._num_envs, self._max_bytes, self._check = num_envs, max_bytes, check
        # By name: the type, dtype and shape that have passed the checks, and the ring in that shape.
        self._usual: dict[str, tuple[Any, Any, Any, Any]] = {}
        self._orders: dict[str, list[_Path]] = {}
        self._keyframes: list[dict[int, Keyframe]] = [{} for _ in range(depth)]

    def parts(self, name: str, value: Any) -> list[Any]:
        """The arrays in nested tuples and dicts. A dict's keys count in the order that the signal first had."""
        found = _by_path(policy_group(value) if name == "observation" else value, ())
        order = self._orders.setdefault(name, list(found))
        return [found[path] for path in (order if found.keys() == set(order) else found)]

    def matrices(self, name: str, value: Any) -> list[Any]:
        """The parts of a value, each with one row for each environment that is kept."""
        parts = []
        for part in self.parts(name, value) if name in _MAY_HAVE_PARTS else (value,):
            array = arrays.as_array(name, part)
            if name == "recurrent_state" and array.ndim == 3 and array.shape[1] == self._num_envs:
                array = array.swapaxes(0, 1)  # PyTorch and ONNX put the layers first.
            if self._num_envs and (not array.ndim or len(array) != self._num_envs):
                raise RecorderError(
                    f"{name} has the shape {tuple(array.shape)}. "
                    f"Expected one row for each of the {self._num_envs} environments."
                )
            if self._num_envs is None or array.ndim != 2:
                array = array.reshape(self._num_envs or 1, -1)
            if name in self.w_last:
                array = arrays.rolled(array, 1)
            parts.append(array if len(array) == self.kept else array[: self.kept])
        return parts

    def write(self, step: int, name: str, value: Any) -> bool:
        """Copy a signal's value for one step. Returns whether it may have a NaN or an infinity.

        That is checked here, while the value is in the CPU's cache.
        """
        usual = self._usual.get(name)
        if usual and isinstance(value, usual[0]) and value.dtype == usual[1] and value.shape == usual[2]:
            usual[3][step % self.depth] = value if usual[0] is np.ndarray else value.detach()
            return arrays.is_suspect(value)
        parts = self.matrices(name, value)
        ring = self._ring_for(name, parts)
        row, column = ring[step % self.depth], 0
        for part in parts:
            row[:, column : column + part.shape[1]] = part
            column += part.shape[1]
        whole = (type(value) is np.ndarray or arrays.is_tensor(value)) and self.kept == (self._num_envs or 1)
        if (
            whole
            and name not in self.w_last
            and value.dtype == ring.dtype
            and (value.ndim < 3 or name != "recurrent_state")
        ):
            self._usual[name] = (type(value), value.dtype, value.shape, ring.reshape(self.depth, *value.shape))
        return arrays.is_suspect(row)

    def replace(self, step: int, name: str, value: Any, envs: Any) -> bool:
        """The same for the environments that a mask picks. What it returns covers the others too."""
        (part,) = self.matrices(name, value)
        row = self._ring_for(name, [part])[step % self.depth]
        arrays.put_rows(row, envs, part)
        return arrays.is_suspect(row)

    def row(self, step: int, name: str) -> Any:
        """Where a signal's value for one step is."""
        return self.rings[name][step % self.depth]

    def write_keyframes(self, step: int, keyframes: dict[int, Keyframe]) -> None:
        """Keep a step's keyframes."""
        self._keyframes[step % self.depth] = keyframes

    def keyframes_in(self, value: Any) -> dict[int, Keyframe]:
        """Checked copies by environment, from a mapping or None, or a list of those with one for each."""
        if value is None:
            return {}
        each = value if self._num_envs else [value]
        if not isinstance(each, (Sequence, np.ndarray)) or len(each) != (self._num_envs or 1):
            raise RecorderError(f"keyframe needs a list with a dict or None for each of {self._num_envs} environments.")
        return {env: _checked(keyframe) for env, keyframe in enumerate(each[: self.kept]) if keyframe is not None}

    def free(self) -> None:
        """Give the memory back."""
        self.rings.clear()
        self._usual.clear()

    def read(self, env: int, steps: range) -> dict[str, NDArray[np.float64]]:
        """One environment's signals on the host, one row a step."""
        rows = [step % self.depth for step in steps]
        return {name: arrays.to_host(ring[:, env][rows]) for name, ring in self.rings.items()}

    def read_one(self, step: int, name: str, env: int) -> NDArray[np.float64]:
        """One environment's value in one step, on the host."""
        return arrays.to_host(self.row(step, name)[env])

    def read_keyframes(self, env: int, steps: range) -> dict[int, Keyframe]:
        """One environment's keyframes, by step."""
        return {step: held[env] for step in steps if env in (held := self._keyframes[step % self.depth])}

    def _ring_for(self, name: str, parts: list[Any]) -> Any:
        ring = self.rings.get(name)
        if ring is not None and len(parts) == 1 and parts[0].dtype == ring.dtype and parts[0].shape[1] == ring.shape[2]:
            return ring
        width = sum(part.shape[1] for part in parts)
        if not width:
            raise RecorderError(f"{name} is empty. Leave it out, or give at least one value.")
        if ring is None:
            self._check(name, width)
        elif width != ring.shape[2]:
            raise RecorderError(f"{name} has {width} values for each environment, and it had {ring.shape[2]} before.")
        like = parts[0] if ring is None else ring
        if any(arrays.is_tensor(part) != arrays.is_tensor(like) for part in parts):
            raise RecorderError(f"{name} comes both as a tensor and as a NumPy array. Keep to one of these types.")
        # A reward that starts as the integer 0 must not have its later values cut to integers.
        dtype = reduce(arrays.common_type, parts, like.dtype)
        if ring is None or dtype != ring.dtype:
            self._usual.pop(name, None)
            self.rings[name] = self._allocate(name, like, (self.depth, self.kept, width), dtype)
            if ring is not None:
                with np.errstate(invalid="ignore"):  # Rows that were never written can hold anything.
                    self.rings[name][...] = ring
        return self.rings[name]

    def _allocate(self, name: str, like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
        others = (ring for other, ring in self.rings.items() if other != name)
        needed = math.prod(shape) * dtype.itemsize + sum(math.prod(ring.shape) * ring.dtype.itemsize for ring in others)
        if needed > self._max_bytes:
            raise RecorderError(
                f"With {name}, the windows need {needed} bytes, and Sampling.max_memory_bytes is {self._max_bytes}. "
                "Raise that limit, shorten pre_window_s, or keep fewer environments with Sampling(envs=...)."
            )
        return arrays.allocate(like, shape, dtype)


def policy_group(observation: Any) -> Any:
    """The policy's part of an observation. Isaac Lab and mjlab give the critic's beside it."""
    if not hasattr(observation, "keys"):
        return observation
    keys = list(observation.keys())
    if own := [key for key in _POLICY_GROUPS if key in keys]:
        return observation[own[0]]
    if hidden := [key for key in keys if re.match("critic|privileged|teacher", str(key))]:
        raise RecorderError(
            f"The observation has the group {hidden[0]}, which a policy doesn't see. Record only the policy's part of "
            f"{', '.join(map(str, keys))}. In the wrapper, pick it with observation=lambda groups: groups[NAME]."
        )
    return observation


def _by_path(value: Any, path: _Path) -> dict[_Path, Any]:
    if isinstance(value, np.ndarray) or not isinstance(value, (tuple, Mapping)):
        return {path: value}
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {place: part for key, item in items for place, part in _by_path(item, (*path, key)).items()}


def _checked(keyframe: Any) -> Keyframe:
    if not isinstance(keyframe, Mapping) or "state" not in keyframe:
        raise RecorderError("A keyframe is a dict of the fields in Keyframe.msg, with at least `state`.")
    fields = {**keyframe, "state": arrays.to_host(arrays.as_array("A keyframe's state", keyframe["state"]))}
    fields.pop("header", None)
    try:
        encode("Keyframe", **fields)  # Now, since a failure at a freeze would cost the incident.
    except Exception as error:
        raise RecorderError(f"A keyframe doesn't fit Keyframe.msg: {error}") from None
    return fields
