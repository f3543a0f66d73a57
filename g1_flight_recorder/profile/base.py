"""The base of every profile section, and the value types that people type."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)

MAX_WINDOW_S = 3600.0

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"


class Section(BaseModel):
    """A group of settings. An unknown key is an error, since it is most likely a misspelt one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _size(value: object) -> int:
    # ByteSize ignores what follows the unit, and would read "2,000,000" as 2.
    if re.fullmatch(r"\d+(\.\d+)?\s*([kmgt]i?b?|b)?", str(value).strip(), re.IGNORECASE):
        try:
            return int(TypeAdapter(ByteSize).validate_python("".join(str(value).split())))
        except ValidationError:
            pass
    if re.fullmatch(r"\d+(\.\d+)?[eE]\+?\d{1,2}", str(value)):
        return int(float(str(value)))
    raise ValueError("expected a size such as 2000000, 500 kB or 16 MiB")


def _topic(name: str) -> str:
    if "*" in name:
        raise ValueError("expected one topic's name. A pattern goes under patterns.include")
    if len(name) > 200 or not re.fullmatch(rf"/?{_NAME}(/{_NAME})*", name):
        raise ValueError("expected a ROS topic name such as /imu: letters, digits and _ between slashes")
    return "/" + name.lstrip("/")


def _message_type(name: str) -> str:
    match = re.fullmatch(rf"({_NAME})/(?:(msg|srv|action)/)?({_NAME})", name)
    if not match:
        raise ValueError("expected a message type such as sensor_msgs/msg/Imu")
    return f"{match[1]}/{match[2] or 'msg'}/{match[3]}"


Number = Annotated[float, BeforeValidator(_not_a_switch)]
Positive = Annotated[Number, Field(gt=0)]
PreWindow = Annotated[Number, Field(gt=0, le=MAX_WINDOW_S)]
Seconds = Annotated[Number, Field(ge=0, le=MAX_WINDOW_S)]
Size = Annotated[int, BeforeValidator(_size)]
Topic = Annotated[str, AfterValidator(_topic)]
MessageType = Annotated[str, AfterValidator(_message_type)]


def to_ns(seconds: float) -> int:
    """Seconds as whole nanoseconds."""
    return round(seconds * 1e9)
