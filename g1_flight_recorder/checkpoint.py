"""The hash that names a policy checkpoint. It needs only the standard library, so a control loop can use it."""

from __future__ import annotations

import hashlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from g1_common.errors import G1Error
from g1_common.files import sha256_file

# The ways from a ModelProto to its tensors, by the field numbers of onnx.proto.
_WAYS = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
_EXTERNAL_DATA, _DATA_LOCATION, _EXTERNAL = 13, 14, 1
_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class CheckpointError(G1Error):
    """A checkpoint, or a weight file that it names, can't be read."""


def checkpoint_sha256(path: str | Path) -> str:
    """The SHA-256 of a checkpoint, in hex.

    For one file that is the file's own hash. For an ONNX model with external data it is the hash of the files'
    hashes, each in hex with a newline, in the order of `checkpoint_files`. Renaming the model doesn't change it.

    Raises:
        CheckpointError: A file is missing or unreadable.
    """
    try:
        hashes = [sha256_file(file) for file in checkpoint_files(path)]
    except OSError as error:
        raise CheckpointError(f"{path}: can't read {error.filename}: {error.strerror}") from None
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(f"{h}\n" for h in hashes).encode()).hexdigest()


def checkpoint_files(path: str | Path) -> list[Path]:
    """The checkpoint, then the external weight files of an ONNX model, sorted by the names that it gives them.

    Raises:
        CheckpointError: One is missing, or lies outside the model's directory, which ONNX forbids.
    """
    path = Path(path)
    if not path.is_file():
        raise CheckpointError(f"The checkpoint {path} is not a file")
    files = [path]
    for location in _external_locations(path):
        if os.path.isabs(location) or os.path.normpath(location).split(os.sep)[0] == "..":
            raise CheckpointError(f"{path} names the weight file {location!r}, outside its own directory")
        if not os.path.isfile(path.parent / location):
            raise CheckpointError(f"{path} keeps its weights in {location!r}, which is missing. Copy that file too")
        files.append(path.parent / location)
    return files


def _external_locations(path: Path) -> list[str]:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return sorted(set(_locations(data)))
    except OSError as error:
        raise CheckpointError(f"Can't read the checkpoint {path}: {error.strerror}") from None
    except (ValueError, IndexError):  # Not protobuf, so not ONNX: a TorchScript archive, say.
        return []


def _locations(data: mmap.mmap) -> Iterator[str]:
    pending = [("model", range(len(data)))]
    while pending:
        kind, span = pending.pop()
        if kind != "tensor":
            ways = _WAYS[kind]
            pending += [(ways[n], value) for n, value in _fields(data, span) if n in ways and isinstance(value, range)]
            continue
        fields = [field for field in _fields(data, span) if field[0] in (_EXTERNAL_DATA, _DATA_LOCATION)]
        if (_DATA_LOCATION, _EXTERNAL) in fields:
            for entry in (value for _, value in fields if isinstance(value, range)):
                texts = {n: data[v.start : v.stop] for n, v in _fields(data, entry) if isinstance(v, range)}
                if texts.get(1) == b"location":
                    yield os.fsdecode(texts.get(2, b""))


def _fields(data: mmap.mmap, span: range) -> Iterator[tuple[int, int | range]]:
    """The fields of one protobuf message: a number with its integer, or with where its bytes lie."""
    offset = span.start
    while offset < span.stop:
        key, offset = _varint(data, offset)
        number, wire_type = divmod(key, 8)
        if number == 0 or wire_type not in (_VARINT, _BYTES, *_FIXED_SIZES):
            raise ValueError("not a protobuf field")
        if wire_type in _FIXED_SIZES:
            offset += _FIXED_SIZES[wire_type]
            continue
        value, offset = _varint(data, offset)
        if wire_type == _VARINT:
            yield number, value
            continue
        if offset + value > span.stop:
            raise ValueError("a field runs past its message")
        yield number, range(offset, offset + value)
        offset += value


def _varint(data: mmap.mmap, offset: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (data[offset + place] & 0x7F) << 7 * place
        if data[offset + place] < 0x80:
            return value, offset + place + 1
    raise ValueError("an integer of more than 10 bytes")
