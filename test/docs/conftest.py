"""`test_<page>` gets a reader of that page, and fails unless every block was read."""

import pytest

from support.pages import PAGES
from support.reader import Reader


@pytest.fixture
def reader(request, tmp_path, tmp_path_factory, monkeypatch):
    named = {f"test_{page.removesuffix('.md').replace('-', '_').lower()}": page for page in PAGES}
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("G1_TAP_SOCKET", raising=False)
    failures = request.session.testsfailed
    with Reader(getattr(request, "param", None) or named[request.node.name], tmp_path_factory) as reader:
        yield reader
    assert reader.unread == [] or request.session.testsfailed > failures
