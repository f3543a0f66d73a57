"""No block of the docs is left unrun, and their prose names things that exist."""

import re
from pathlib import Path

import pytest

from g1_flight_recorder.profile import Channel, Profile
from g1_flight_recorder.profile.storage import Rings, StoreSettings
from support.not_run import NOT_RUN
from support.pages import PAGES, Block, blocks_of, prose_of, text_of
from support.reader import PROGRAMS, Reader

TESTS = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*_page.py"))
# .ci/install.sh runs the commands of install.md, each route in an environment of its own.
READ_HERE = [page for page in PAGES if page != "install.md"]
WITHOUT_A_TEST = [page for page in READ_HERE if f"def test_{page[:-3].replace('-', '_').lower()}(reader" not in TESTS]
FLAGS = {
    (program.name, name): {flag for option in program.get_command(None, name).params for flag in option.opts}
    for program in PROGRAMS.values()
    for name in program.list_commands(None)
}


@pytest.mark.parametrize("reader", WITHOUT_A_TEST, indirect=True)
def test_a_page_with_no_test_of_its_own_has_only_blocks_that_need_no_set_up(reader):
    reader.read()
    assert not reader.unread


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("sh", "rm evidence"),
        ("sh", "g1-incident ls --wrong"),
        ("sh", "ros2 launch g1_flight_recorder demo.launch.py wrong:=1"),
        ("console", "$ g1-incident ls .\nThere are two incidents.\n"),
        ("toml", "wrong = 1"),
        ("", "g1-incident ls"),
    ],
)
def test_a_block_that_is_wrong_or_that_nothing_runs_fails(language, text, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reader = Reader("README.md", tmp_path_factory)
    reader.unread = [Block("", language, text, 1)]
    with pytest.raises(AssertionError):
        reader.read()


def test_every_excuse_for_not_running_a_command_is_still_needed():
    lines = [line for page in READ_HERE for block in blocks_of(page) for line in block.text.splitlines()]
    assert [start for start, *_ in NOT_RUN if not any(re.match(start, line) for line in lines)] == []


@pytest.mark.parametrize("page", READ_HERE)
def test_the_commands_and_flags_in_the_prose_exist(page):
    for code in re.findall(r"`([^`]+)`", prose_of(page)):
        words, flags = code.split(), set(re.findall(r"(?<!\S)--[a-z-]+", code)) - {"--help", "--ros-args"}
        words = ["g1-incident", *words] if ("g1-incident", words[0]) in FLAGS else words
        if words[0] in PROGRAMS and words[1:2] and words[1].islower():
            assert flags <= FLAGS[words[0], words[1]], code
        elif code.startswith("--") and page != "performance.md":  # There they are the benchmarks'.
            assert flags <= {"--arch", "--service", "--shm-size", "--snapshot-mode"}.union(*FLAGS.values()), code


def test_the_page_of_commands_has_them_all():
    assert [name for _, name in FLAGS if f"`{name}`" not in text_of("commands.md")] == []


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_to_a_file_and_a_heading(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / (name or page)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_recorders_page_has_every_key():
    keys = (key for model in (Profile, Channel, Rings, StoreSettings) for key in model.model_fields)
    assert [key for key in keys if f"`{key}" not in text_of("recorder.md")] == []
