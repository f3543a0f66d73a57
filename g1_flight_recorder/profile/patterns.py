"""Topics that are recorded by pattern, as they appear."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from g1_flight_recorder.profile.base import PreWindow, Seconds, Section, Size
from g1_flight_recorder.profile.channel import MIB, Rate

EVERY_TOPIC = "/*"


def _pattern(text: str) -> str:
    if not re.fullmatch(r"[\w/*?]{1,200}", text, re.ASCII):
        raise ValueError("expected a name with * for any characters, such as /camera/*, not a regular expression")
    return text if text.startswith("*") else "/" + text.lstrip("/")


TopicPattern = Annotated[str, AfterValidator(_pattern)]


class Pattern(Section):
    """The settings of each topic that matches. They mean what a channel's do."""

    topic: TopicPattern
    max_bytes: Size | None = Field(default=None, ge=256, description="The most that one topic's ring may grow to.")
    pre_window_s: PreWindow | None = None
    post_window_s: Seconds | None = None
    max_rate_hz: Rate | None = None
    best_effort: bool | None = Field(default=None, description="Left out, it is true unless the topic is latched.")
    sensitive: bool | None = Field(default=None, description="Left out, it is true for images, video and audio.")

    @model_validator(mode="before")
    @classmethod
    def _may_be_text(cls, entry: object) -> object:
        return {"topic": entry} if isinstance(entry, str) else entry


class Patterns(Section):
    """What to record beside the listed channels."""

    include: tuple[Pattern, ...] = Field(default=(), description="The first that matches gives a topic its settings.")
    exclude: tuple[TopicPattern, ...] = ()
    max_bytes: Size = Field(default=512 * MIB, ge=MIB, description="For all of these topics' rings and histories.")

    def excludes(self, topic: str) -> bool:
        """Whether a topic matches one of `exclude`."""
        return any(fnmatchcase(topic, pattern) for pattern in self.exclude)

    def match(self, topic: str) -> Pattern | None:
        """The pattern that takes a topic, if any does."""
        found = next((pattern for pattern in self.include if fnmatchcase(topic, pattern.topic)), None)
        return None if self.excludes(topic) else found
