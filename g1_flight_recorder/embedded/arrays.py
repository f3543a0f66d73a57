"""The few operations that differ between NumPy arrays and PyTorch tensors.

PyTorch is never imported: whoever has a tensor has imported it.
Only `gather`, `by_column` and `to_host` read from a device.
"""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.embedded.env_masks import EnvSet, as_set
from g1_flight_recorder.embedded.names import KEYFRAME, RecorderError

# Scales a row so that its sum can't overflow.
_TINY = 2.0**-40


def is_tensor(value: object) -> bool:
    """Whether this is a PyTorch tensor."""
    return type(value) is not np.ndarray and isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def as_array(name: str, value: Any) -> Any:
    """Real numbers as an array or a tensor, with no copy if they are one."""
    try:
        if isinstance(value, (list, tuple)) and value and is_tensor(value[0]):
            value = sys.modules["torch"].stack(list(value))
        if is_tensor(value):
            if not value.is_complex():
                return value.detach() if value.requires_grad else value
        elif (array := np.asarray(value)).dtype.kind in "biuf":
            return array
    except (TypeError, ValueError, RuntimeError):
        pass
    found = "None" if value is None else f"a {type(value).__name__} that is not real numbers of one shape"
    raise RecorderError(f"{name} is {found}. Expected a number, a list of numbers, an array or a tensor.")


def by_name(signals: Any, num_envs: int) -> tuple[Mapping[str, Any], EnvSet]:
    """Signals by name, from that or from a list with a mapping for each environment.

    Returns:
        The signals, and the environments that had None in that list.
    """
    if isinstance(signals, (dict, Mapping)):
        return signals, 0
    listed = isinstance(signals, Sequence) and len(signals) == num_envs
    if not listed or not all(each is None or isinstance(each, Mapping) for each in signals):
        raise RecorderError(
            f"The signals are a {type(signals).__name__}. Expected a dict of arrays, or a list of {num_envs} dicts."
        )
    given = [each for each in signals if each is not None]
    lacking = as_set(np.array([each is None for each in signals]))
    if not given:
        return {}, lacking
    if odd := {name for each in given for name in each.keys() ^ given[0].keys()} - {KEYFRAME}:
        raise RecorderError(f"Only some environments give {min(odd)}. Each must give the same signals.")
    filled = [given[0] if each is None else each for each in signals]
    names = dict.fromkeys(name for each in given for name in each)
    return {name: [each.get(name) for each in filled] for name in names}, lacking


def common_type(dtype: Any, values: Any) -> Any:
    """The dtype that holds both `dtype` and `values`."""
    return (sys.modules["torch"] if is_tensor(values) else np).promote_types(dtype, values.dtype)


def allocate(like: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """Uninitialised memory where `like` is."""
    if not is_tensor(like):
        return np.empty(shape, dtype)
    # Rollouts often run in inference mode, and a tensor that is made there can't be written to outside it.
    with sys.modules["torch"].inference_mode(False):
        return sys.modules["torch"].empty(shape, dtype=dtype, device=like.device)


def beside(like: Any, values: Any) -> Any:
    """`values` in the form and on the device of `like`."""
    if is_tensor(like):
        return sys.modules["torch"].as_tensor(values, device=like.device)
    return values.cpu().numpy() if is_tensor(values) else values


def put_rows(target: Any, rows: Any, values: Any) -> None:
    """Copy the rows that a mask picks."""
    if is_tensor(target):  # Indexing by a mask would wait for the device, to count the rows.
        target.copy_(sys.modules["torch"].where(beside(target, rows)[:, None], values, target))
    else:
        places = np.flatnonzero(beside(target, rows))
        target[places] = values[places]


def rolled(matrix: Any, columns: int) -> Any:
    """With its columns moved to the right, and the last ones first. A list of places would be copied to the device."""
    return matrix.roll(columns, 1) if is_tensor(matrix) else np.roll(matrix, columns, 1)


def any_in_row(mask: Any) -> Any:
    """For each row of a matrix, whether any of it is set."""
    if mask.shape[1] == 1:
        return mask[:, 0]
    if is_tensor(mask):
        return mask.any(dim=1)
    found = np.zeros(len(mask), bool)
    found[np.flatnonzero(mask) // mask.shape[1]] = True  # Far quicker than any(axis=1) over short rows.
    return found


def is_suspect(values: Any) -> bool:
    """Whether there may be a NaN or an infinity. For an array, one quick pass usually rules it out."""
    if type(values) is not np.ndarray:
        return bool(values.is_floating_point())  # To look would be to wait for the device.
    if values.dtype.char == "f":
        return not math.isfinite(np.vdot(values, values))
    # BLAS would start threads for a long vector of float64.
    return values.dtype.kind == "f" and not math.isfinite(np.einsum("i->", values.ravel()))


def non_finite_rows(matrices: Sequence[Any]) -> list[Any]:
    """Masks that together pick the rows in which any of these matrices of floats has a NaN or an infinity."""
    masks = []
    sums: dict[tuple[object, object], Any] = {}
    for values in matrices:
        if type(values) is np.ndarray:
            masks.append(any_in_row(~np.isfinite(values)))
        elif values.element_size() < 4:
            masks.append(~values.isfinite().all(dim=1))
        else:  # One kernel, and no temporary.
            if (kind := (values.device, values.dtype)) not in sums:
                sums[kind] = values.new_zeros(len(values))
            sums[kind].addmv_(values, _weights(values.shape[1], *kind))
    return masks + [total * 0 != 0 for total in sums.values()]


@lru_cache(maxsize=256)
def _weights(width: int, device: object, dtype: object) -> Any:
    with sys.modules["torch"].inference_mode(False):
        return sys.modules["torch"].full((width,), _TINY, device=device, dtype=dtype)


def gather(groups: Sequence[Sequence[Any]]) -> list[EnvSet]:
    """For each group of masks, their union. It takes one copy from each device."""
    sets = [0] * len(groups)
    by_device: dict[object, list[tuple[int, Any]]] = {}
    for place, masks in enumerate(groups):
        for mask in masks:
            if type(mask) is np.ndarray:
                sets[place] |= as_set(mask)
            elif mask is not None:
                by_device.setdefault(mask.device, []).append((place, mask))
    for waiting in by_device.values():
        places, tensors = zip(*waiting, strict=True)
        for place, mask in zip(places, sys.modules["torch"].stack(tensors).cpu().numpy(), strict=True):
            sets[place] |= as_set(mask)
    return sets


def by_column(mask: Any, names: Sequence[str]) -> dict[str, EnvSet]:
    """The rows that each column of a matrix picks, by the column's name. Those that pick none are left out."""
    columns = np.packbits((mask.cpu().numpy() if is_tensor(mask) else mask).T.copy(), axis=1, bitorder="little")
    return {
        names[place]: int.from_bytes(columns[place].tobytes(), "little")
        for place in np.flatnonzero(columns.any(axis=1))
    }


def copied(value: Any) -> Any:
    """A copy of an array or a tensor, on its device, or of plain data."""
    return value.detach().clone() if is_tensor(value) else copy.deepcopy(value)


def to_host(values: Any) -> NDArray[np.float64]:
    """A copy as float64, which holds every narrower float exactly."""
    return np.array(values.cpu().double().numpy() if is_tensor(values) else values, np.float64)
