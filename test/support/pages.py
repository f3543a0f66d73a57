"""The pages of the docs, and their fenced blocks."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}

_FENCED = r"^( *)(```+|~~~+)([^\n]*)\n(.*?)^\1\2$"


class Block(NamedTuple):
    heading: str
    language: str
    text: str
    line: int


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def prose_of(page):
    return re.sub(_FENCED, "", text_of(page), flags=re.MULTILINE | re.DOTALL)


def blocks_of(page):
    text, heading, blocks = text_of(page), "", []
    for found in re.finditer(rf"{_FENCED}|^#+ ([^\n]*)", text, re.MULTILINE | re.DOTALL):
        if found[5]:
            heading = found[5]
        else:
            blocks.append(Block(heading, found[3], found[4], text.count("\n", 0, found.start(4))))
    return blocks
