"""Reads the YAML of a description without running anything that it names."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Any

import yaml

from g1_flight_recorder.policy.base import PolicyError

MAX_DESCRIPTION_BYTES = 1 << 20
MAX_VALUES = 200_000


class _TaggedLoader(yaml.SafeLoader):
    """Reads a Python tag as plain data, and refuses a repeated key, which would silently drop a term."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        for key, count in Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)).items():
            if count > 1:
                raise yaml.MarkedYAMLError(problem=f"the key {key[:80]} is repeated", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)

    def construct_tagged(self, tag: str, node: yaml.Node) -> object:
        """Isaac Lab writes tuples, and `slice(None)` for "all joints". Any other object reads as null too."""
        return self.construct_sequence(node, True) if tag == "tuple" and isinstance(node, yaml.SequenceNode) else None


_TaggedLoader.add_multi_constructor("tag:yaml.org,2002:python/", _TaggedLoader.construct_tagged)


def read_yaml(path: Path) -> dict[Any, Any]:
    """A file's mapping, or an empty one if it holds something else. Raises PolicyError if it is not YAML."""
    try:
        if path.stat().st_size > MAX_DESCRIPTION_BYTES:
            raise ValueError(f"a description may have at most {MAX_DESCRIPTION_BYTES} bytes")
        document = yaml.load(path.read_bytes(), _TaggedLoader)
        _check_count(document)
    except (OSError, yaml.YAMLError, ValueError, RecursionError) as error:
        raise PolicyError(f"{path} is not readable as YAML: {error}") from None
    return document if isinstance(document, dict) else {}


def _check_count(document: object) -> None:
    """Aliases let a small file stand for a huge or endless one."""
    pending = [document]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        value = pending.pop()
        pending += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    raise ValueError(f"it holds more than {MAX_VALUES} values")
