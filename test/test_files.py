"""Writes that appear whole or not at all."""

import pytest

from g1_common.files import OutputExistsError, atomic_file


def test_a_write_that_fails_leaves_nothing_not_even_its_directories(tmp_path):
    with pytest.raises(RuntimeError), atomic_file(tmp_path / "new/deep/out.txt") as staged:
        staged.write_text("half")
        raise RuntimeError
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_appears_meanwhile_is_not_replaced(tmp_path):
    with pytest.raises(OutputExistsError), atomic_file(tmp_path / "out.txt") as staged:
        staged.write_text("ours")
        (tmp_path / "out.txt").write_text("theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]
