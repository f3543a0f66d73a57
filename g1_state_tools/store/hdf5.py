"""Opens HDF5 files, and reads and writes their values, with errors that name the file."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from g1_common.errors import G1Error


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open a file for reading, with an error that names it."""
    if not path.is_file():
        raise G1Error(f"{path} is a directory, not a file." if path.is_dir() else f"{path} doesn't exist.")
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        raise G1Error(f"{path} can't be opened as HDF5: {error}") from error
    with file:
        try:
            yield file
        except (KeyError, OSError, RuntimeError, TypeError, ValueError) as error:  # What h5py raises for bad metadata.
            if getattr(error, "errno", None):
                raise  # The system refused something, perhaps to do with another file.
            raise G1Error(f"{path} is damaged: {error}") from error


def text_of(value: Any) -> str:
    """An HDF5 string, which h5py gives as text or as bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def json_of(value: Any, kind: type, where: str) -> Any:
    """Parse an HDF5 string that has to hold a JSON list or dict."""
    if value is None:
        raise G1Error(f"{where} is missing.")
    try:
        parsed = json.loads(text_of(value))
    except (ValueError, RecursionError) as error:
        raise G1Error(f"{where} is not valid JSON: {error}") from error
    if not isinstance(parsed, kind):
        raise G1Error(f"{where} is a JSON {type(parsed).__name__}, not a {kind.__name__}.")
    return parsed


def write_array(group: h5py.Group, name: str, value: NDArray[Any]) -> None:
    """Store numbers with their dtype and a checksum, and text as UTF-8."""
    if value.dtype.kind in "UO":
        group.create_dataset(name, data=value.astype(object), dtype=h5py.string_dtype())
    elif value.ndim and value.size:
        group.create_dataset(name, data=value, compression="lzf", fletcher32=True)
    else:
        group.create_dataset(name, data=value)


def read_array(dataset: h5py.Dataset, row: int | tuple[()] = ()) -> NDArray[Any]:
    """What `write_array` stored, or one row of it."""
    return np.array(dataset.asstr()[row] if h5py.check_string_dtype(dataset.dtype) else dataset[row])
