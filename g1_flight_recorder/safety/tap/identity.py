"""What a tap says once: which policies run, from which files and code."""

from __future__ import annotations

import os
import secrets
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.robots.robot import Robot
from g1_flight_recorder.robots.shipped import refuse_misspelt, shipped_names
from g1_flight_recorder.safety.tap.link import TapError

GIT_TIMEOUT_S = 5.0

_FORMATS = {".onnx": "onnx", ".pt": "torchscript", ".jit": "torchscript"}


class Policy:
    """Everything needed to run one policy again. Its files are hashed here, so make it when you load them.

    Args:
        checkpoint: An ONNX or TorchScript file. The hash covers external ONNX data too.
        name: What policy steps call it. The default is the file's name without its suffix.
        joint_order: The joint of each action, such as `left_knee_joint`.
        action_scale: One number, or one for each action.
        default_pose: In rad, one for each action.
        normalizer: The file of an observation normaliser that is not inside the checkpoint.
        recurrent_names: The tensors of `recurrent_state`, in order: ONNX inputs, or TorchScript buffers.
        dtype: The type that it computes in.
        device: Where it runs.

    Raises:
        G1Error: A file can't be read, or the lengths disagree.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str],
        *,
        name: str = "",
        joint_order: Sequence[str] = (),
        action_scale: ArrayLike = (),
        default_pose: ArrayLike = (),
        normalizer: str | os.PathLike[str] | None = None,
        recurrent_names: Sequence[str] = (),
        dtype: str = "float32",
        device: str = "cpu",
    ) -> None:
        # Not resolved: ONNX looks for external data beside the name that it was given.
        path = Path(checkpoint).expanduser().absolute()
        normalizer_path = Path(normalizer).expanduser().absolute() if normalizer else None
        self.name = name or path.stem
        by_action: dict[str, list[Any]] = {
            "joint_order": names(joint_order, "joint_order"),
            "action_scale": np.asarray(action_scale, np.float64).ravel().tolist(),
            "default_pose": np.asarray(default_pose, np.float64).ravel().tolist(),
        }
        if len(by_action["action_scale"]) == 1:
            by_action["action_scale"] *= max(map(len, by_action.values()))
        if len({len(values) for values in by_action.values() if values}) > 1:
            lengths = ", ".join(f"{key} has {len(values)}" for key, values in by_action.items() if values)
            raise TapError(f"The policy {self.name} needs one value for each action, but {lengths}.")
        self.fields: dict[str, Any] = {
            "name": self.name,
            "checkpoint_path": str(path),
            "checkpoint_sha256": checkpoint_sha256(path),
            "normalizer_path": str(normalizer_path or ""),
            "normalizer_sha256": checkpoint_sha256(normalizer_path) if normalizer_path else "",
            "format": _FORMATS.get(path.suffix.lower(), ""),
            "dtype": str(getattr(dtype, "__name__", dtype)).removeprefix("torch."),
            "device": str(device),
            "recurrent_names": names(recurrent_names, "recurrent_names"),
            **by_action,
        }


def names(values: Sequence[str], what: str) -> list[str]:
    """A list of names. One string would otherwise be taken letter by letter."""
    if isinstance(values, str):
        raise TapError(f"{what} takes a list of names, such as [{values!r}].")
    return [str(value) for value in values]


def robot_joint_names(name: str, robot: Robot | None, given: Sequence[str]) -> list[str]:
    """The joints that were given, or else the robot's, or none if `name` is not a robot that is known.

    Raises:
        G1Error: The name is misspelt, or no joint that was given is the robot's.
    """
    joints = names(given, "robot_joints")
    if name and not robot:
        refuse_misspelt(name)
    if robot and joints and not robot.joint.keys() & joints:
        raise TapError(
            f"No name in robot_joints is a joint of {robot.name}, so none would have its limits. "
            f"Its joints are: {', '.join(robot.joint_names)}"
        )
    return joints or list(robot.joint_names if robot else ())


def unknown_robot(name: str) -> str:
    """Why a robot's name alone is not enough."""
    return (
        f"The joints of {name} are not known. Name them with robot_joints, or choose from: {', '.join(shipped_names())}"
    )


def new_run_id() -> str:
    """An id that sorts by time, and that no other run has."""
    return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(4)}"


def script_revision() -> str:
    """The Git commit of the running script, with "-dirty" if tracked files differ from it. Empty if unknown."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if not script:
        return ""
    command = ["git", "-C", str(Path(script).resolve().parent), "describe", "--always", "--dirty", "--abbrev=40"]
    try:
        done = subprocess.run(
            [*command, "--exclude=*"], stdin=subprocess.DEVNULL, capture_output=True, timeout=GIT_TIMEOUT_S, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode().strip()
