"""Loads a checkpoint by what is in it, whatever its name."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from g1_flight_recorder.policy.base import PolicyRunner
from g1_flight_recorder.policy.onnx_policy import OnnxPolicy
from g1_flight_recorder.policy.torch_policy import TorchPolicy


def is_archive(path: Path) -> bool:
    """Whether a file is a zip archive, as TorchScript is and ONNX is not."""
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def load_policy(path: str | Path, recurrent_names: Sequence[str] = ()) -> PolicyRunner:
    """An ONNX or TorchScript policy. TorchScript can run any code, so give only a file that you trust.

    Args:
        recurrent_names: The inputs or buffers that are its recurrent state, in order. The default is to find them.

    Raises:
        G1Error: It can't be read, or the extra that runs it is not installed.
    """
    path = Path(path).expanduser()
    return (
        TorchPolicy(path, recurrent_names) if path.is_file() and is_archive(path) else OnnxPolicy(path, recurrent_names)
    )
