"""The packet of a policy step, which is made inside the control loop.

A loop that sleeps between ticks finds the caches cold, so the cost is in how much code is touched. The json
module, formatting a float and converting an array each cost more than the send. None is used in a usual tick.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from g1_flight_recorder.safety.tap.link import VERSION

_EACH_TICK = b'{"tick":%d,"episode_step":%d,"stamp_ns":%d,"estimate_ns":%d,"send_ns":%d,"inputs":['
_SLOW = ("policy", "episode_id", "episode_end", "source", "alpha", "authority_epoch", "dropped")
_ARRAYS = ("observation", "recurrent_state", "controller_state", "raw_action", "composed_action", "applied_action")
_FLOAT32, _FLOAT64 = np.dtype("<f4"), np.dtype("<f8")


def pack_step(
    each_tick: tuple[int, ...], slow: tuple[Any, ...], inputs: Iterable[tuple[Any, ...]], values: tuple[Any, ...]
) -> bytes:
    """A packet from the values of `_EACH_TICK`, of `_SLOW`, of each `Input` and of `_ARRAYS`, which may be None."""
    references = []
    for topic, receive_ns, capture_ns, clock_id, sequence in inputs:
        references.append(_reference(topic, clock_id) % (receive_ns, capture_ns, sequence))
    sizes, arrays = [], []
    for value in values:
        if value is None:
            sizes.append((8, 0))
            continue
        ready = type(value) is np.ndarray and (value.dtype is _FLOAT32 or value.dtype is _FLOAT64)
        array = value if ready else as_floats(value)
        sizes.append((array.itemsize, array.size))
        arrays.append(array.tobytes())
    return b"".join((_EACH_TICK % each_tick, b",".join(references), _rest_of_line(slow, *sizes), *arrays))


def as_floats(value: Any) -> NDArray[np.float64]:
    """An array, list or tensor as float64. A tuple or list of arrays is flattened and joined."""
    if hasattr(value, "detach"):  # A PyTorch tensor.
        value = value.detach().cpu().double().numpy()
    elif isinstance(value, (tuple, list)) and value and getattr(value[0], "shape", ()):
        value = np.concatenate([as_floats(part).ravel() for part in value])
    return np.asarray(value, _FLOAT64)


@lru_cache(maxsize=256)
def _reference(topic: str, clock_id: str) -> bytes:
    names = json.dumps({"topic": topic, "clock_id": clock_id})[:-1].replace("%", "%%")
    return names.encode() + b',"receive_ns":%d,"capture_ns":%d,"sequence":%d}'


@lru_cache(maxsize=16)
def _rest_of_line(slow: tuple[Any, ...], *sizes: tuple[int, int]) -> bytes:
    arrays = [(name, f"float{8 * size}", count) for name, (size, count) in zip(_ARRAYS, sizes, strict=True) if count]
    fields = {"version": VERSION, "type": "PolicyStep", **dict(zip(_SLOW, slow, strict=True)), "arrays": arrays}
    return f"],{json.dumps(fields)[1:]}\n".encode()
