"""Reads a profile as a person typed it, and says what is wrong with it."""

from __future__ import annotations

import difflib
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import BaseModel, ValidationError

from g1_common.errors import G1Error
from g1_flight_recorder.profile.channel import ALWAYS_RECORDED
from g1_flight_recorder.profile.model import Profile
from g1_flight_recorder.profile.patterns import EVERY_TOPIC, Patterns
from g1_flight_recorder.profile.safety import Guards, guards_schema
from g1_flight_recorder.profile.signal_fields import JOINTS, MAPPABLE
from g1_flight_recorder.resources import share_dir
from g1_flight_recorder.robots.shipped import RobotError, refuse_misspelt, shipped_names

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

MAX_PROFILE_BYTES = 256 * 1024
MAX_ERRORS_SHOWN = 10


class ProfileError(G1Error):
    """A profile is missing or wrong."""


class _Loader(yaml.SafeLoader):
    """Plain YAML lets a repeated key silently replace the first, and reads 010 as 8 and 1:30 as 90."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"the key {key.value} is repeated", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_decimal(self, node: yaml.ScalarNode) -> object:
        if ":" in node.value:
            return node.value
        return int(node.value) if node.value.isdigit() else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_decimal)


def shipped_profiles() -> dict[str, Path]:
    """The profiles that come with the package, by name."""
    return {path.stem: path for path in sorted(share_dir("config").glob("*.yaml"))}


def load_profile(name_or_file: str | Path | None = None) -> Profile:
    """Read a profile file, or a shipped profile by its name. Nothing gives the default.

    Raises:
        ProfileError: It doesn't exist or isn't valid. The message names the file and the key.
    """
    if not name_or_file:
        return Profile()
    path = Path(name_or_file).expanduser()
    if not path.is_file():
        shipped = shipped_profiles()
        if str(name_or_file) not in shipped:
            raise ProfileError(f"The profile {name_or_file} is not a file, nor one of: {', '.join(shipped)}")
        path = shipped[str(name_or_file)]
    try:
        if path.stat().st_size > MAX_PROFILE_BYTES:
            raise ProfileError(f"{path}: a profile may have at most {MAX_PROFILE_BYTES} bytes")
        with path.open("rb") as file:
            document = yaml.load(file, _Loader)
    except (OSError, yaml.YAMLError, ValueError, RecursionError) as error:
        raise ProfileError(f"{path}: not readable as YAML: {error}") from None
    if document is None:
        raise ProfileError(f"{path}: the file is empty. List some channels, or give no profile for the default ones")
    return parse_profile(document, str(path), folder=path.parent)


def parse_profile(document: object, source: str, *, folder: Path = Path()) -> Profile:
    """Check plain data as a profile. `source` names it in errors. A model file is taken from `folder`."""
    try:
        profile = Profile.model_validate(document)
        if profile.robot.model and not profile.robot.description:
            profile = _with_model_read(profile, folder / Path(profile.robot.model).expanduser())
        if profile.deploy:
            profile = profile.model_copy(update={"deploy": str(folder / Path(profile.deploy).expanduser())})
        _check_robot(profile)
        profile.guards.check(profile)
    except ValidationError as error:
        problems = error.errors()
        # A list whose only item is wrong is also reported as too short.
        causes = [problem for problem in problems if problem["type"] != "too_short"] or problems
        raise ProfileError("\n".join(f"{source}: {_explain(cause)}" for cause in causes[:MAX_ERRORS_SHOWN])) from None
    except ProfileError as error:
        raise ProfileError(f"{error} (in {source})") from None
    except RobotError as error:
        raise ProfileError(f"{source}: robot: {error}") from None
    return profile


def with_topic_options(profile: Profile, every: bool, exclude: Sequence[str], max_memory: str) -> Profile:
    """A profile with the recorder's --all, --exclude and --max-memory. An exclusion also drops a listed channel."""
    try:
        given = Patterns.model_validate(
            {
                "include": [EVERY_TOPIC] * every,
                "exclude": exclude,
                "max_bytes": max_memory or profile.patterns.max_bytes,
            }
        )
    except ValidationError as error:
        problem = error.errors()[0]
        option = "--exclude" if problem["loc"][0] == "exclude" else "--max-memory"
        raise ProfileError(f"{option}: {_explain(problem).partition(': ')[2]}") from None
    both = {name: getattr(profile.patterns, name) + getattr(given, name) for name in ("include", "exclude")}
    if max_memory and not both["include"]:
        raise ProfileError("--max-memory limits the topics that --all or a profile's patterns add. Give --all too")
    kept = tuple(channel for channel in profile.channels if not given.excludes(channel.topic))
    if every and not profile.model_fields_set:  # The default channels are a guess, which --all has no need of.
        kept = ()
    if not (kept or both["include"]):
        raise ProfileError("--exclude leaves no topic to record")
    return profile.model_copy(update={"patterns": given.model_copy(update=both), "channels": kept or ALWAYS_RECORDED})


def _with_model_read(profile: Profile, path: Path) -> Profile:
    from g1_flight_recorder.robots.model_file import describe_model_file

    document = profile.model_dump(exclude_unset=True)
    document["robot"]["description"] = describe_model_file(path, profile.robot.feet)
    return Profile.model_validate(document)


def _check_robot(profile: Profile) -> None:
    """Refuses a robot whose joints' names or limits are needed and unknown. A stored bundle with one still opens."""
    name, robot = profile.robot.name, profile.robot.resolve()
    ways = "For another robot, set robot.model to its URDF or MJCF file, or list its joints in robot.joints"
    if name and not robot:
        refuse_misspelt(name)
    for channel in profile.channels:
        package = (channel.type or "").partition("/")[0]
        unitree = channel.role in ("low_state", "low_command", "arm_command") or (
            channel.type or channel.topic
        ).lower().endswith(("/lowstate", "/lowcmd"))
        by_slot = any(MAPPABLE[signal][1] == JOINTS for signal in channel.signals)
        if not robot and (by_slot or (name and unitree)):
            known = f"{name} is not one of" if name else "robot.name is not set to one of"
            raise RobotError(
                f"{channel.topic} doesn't name its joints, and {known}: {', '.join(shipped_names())}. {ways}"
            )
        if robot and robot.wire and unitree and package.startswith("unitree_") and package != robot.wire:
            raise RobotError(f"a {name} sends {robot.wire} messages, and {channel.topic} has the type {channel.type}")
    envelope = profile.guards.command_envelope
    if name and not robot and envelope and not envelope.joints:
        known = f"{name} is not one of: {', '.join(shipped_names())}"
        raise RobotError(f"the guard command_envelope needs the joints' limits, and {known}. {ways}")


def _explain(error: ErrorDetails) -> str:
    location = error["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".") or "top level"
    if error["type"] == "extra_forbidden":
        known = _keys_at(location[:-1])
        close = difflib.get_close_matches(str(location[-1]), known, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        return f"{key}: unknown key.{hint} The keys here are: {', '.join(known)}"
    if error["type"] == "missing":
        return f"{key}: this key is required"
    if error["type"] == "model_type":
        expected = f"expected keys with values, from: {', '.join(_keys_at(location))}"
    elif error["type"] == "tuple_type":
        expected = "expected a list, each item on a line that starts with '- '"
    else:
        expected = error["msg"].removeprefix("Value error, ")
    found = "" if isinstance(error["input"], (dict, list)) else f" (found {str(error['input'])[:80]!r})"
    return f"{key}: {expected}{found}"


def _keys_at(location: tuple[int | str, ...]) -> list[str]:
    model: type[BaseModel] = Profile
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
            model = guards_schema() if model is Guards else model
    return list(model.model_fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if arguments := typing.get_args(annotation):
        return next(filter(None, map(_model_in, arguments)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
