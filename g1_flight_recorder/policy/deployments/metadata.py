"""Reads the description that mjlab and BeyondMimic store in an ONNX file's metadata."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

# The exporters print three decimals.
ROUNDING = 0.0005

_TERMS = {
    "joint_pos": "joint_pos_rel",
    "joint_vel": "joint_vel_rel",
    "actions": "last_action",
    "motion_ref_ori_b": "motion_anchor_ori_b",
    "motion_ref_pos_b": "motion_anchor_pos_b",
}


def has_description(metadata: Mapping[str, str]) -> bool:
    """Whether a model describes itself in this way."""
    return "observation_names" in metadata and "joint_names" in metadata


def read_metadata(metadata: Mapping[str, str], path: Path) -> dict[str, Any]:
    """The same description in our format."""
    tracks = "motion" in _texts(metadata.get("command_names", ""))
    meanings = _TERMS | {"command": "motion_command" if tracks else "velocity_commands"}
    names = [meanings.get(name, name) for name in _texts(metadata["observation_names"])]

    def by_term(key: str, default: float | None) -> list[Any]:
        values = _numbers(metadata[key]) if key in metadata else [default] * len(names)
        if len(values) != len(names):
            raise ValueError(f"{key} has {len(values)} values, for {len(names)} terms")
        return values

    lengths = "observation_history_lengths" if "observation_history_lengths" in metadata else None
    columns = (
        by_term("observation_terms_scale", 1.0),
        by_term("observation_terms_clip", None),
        by_term(lengths or "observation_terms_history_length", 1),
        by_term("observation_terms_flatten_history_dim", 1),
    )
    scale = _numbers(metadata["action_scale"])
    description = {
        "joints": _texts(metadata["joint_names"]),
        "default_pose": _numbers(metadata["default_joint_pos"]),
        "action_scale": scale[0] if len(scale) == 1 else scale,
        "kp": _numbers(metadata["joint_stiffness"]),
        "kd": _numbers(metadata["joint_damping"]),
        "command_source": "other",
        "rounding": ROUNDING,
        "terms": [
            {"name": name, "scale": factor, "clip": clip, "history": max(length, 1), "by_time": not flattened}
            for name, factor, clip, length, flattened in zip(names, *columns, strict=True)
        ],
        "notes": ["The model's metadata gives no rate, so 50 Hz is assumed."],
    }
    if tracks:
        description["motion"] = {"file": path, "anchor": metadata.get("anchor_body_name", "torso_link")}
    return description


def _texts(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _numbers(text: str) -> list[Any]:
    """Commas part the entries, and semicolons the values of one entry."""
    switches = {"true": "1", "false": "0"}
    entries = [[float(switches.get(part.lower(), part)) for part in each.split(";")] for each in _texts(text)]
    return [entry[0] if len(entry) == 1 else entry for entry in entries]
