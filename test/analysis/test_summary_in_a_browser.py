"""The summary's page, in real Chromium with no network."""

import numpy as np
import pytest
from playwright.sync_api import expect

from g1_flight_recorder.analysis.summary.collect import Collection, Problem
from g1_flight_recorder.analysis.summary.findings import SeenPolicy
from g1_flight_recorder.analysis.summary.page import write_page
from g1_flight_recorder.analysis.summary.result import summarise
from support.findings import entry, walks, wearing_knee

SCRIPT = "</title></style>\"'><script>alert(1)</script><img src=x onerror=alert(2)>{{ 7*7 }}" + "w" * 90


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("week")
    typed = {"cause": SCRIPT, "note": SCRIPT, "robot": SCRIPT}
    incidents = [entry(9.9, label=typed, policy=SeenPolicy("a", SCRIPT), fell=True, reason=SCRIPT) for _ in range(13)]
    incidents[-1].report = folder / "a #1?.html"
    incidents[-1].report.write_text("<title>The report</title>")
    entries = [*walks(np.random.default_rng(1), change=wearing_knee), *incidents]
    found = Collection(entries=entries, problems=[Problem(folder / "bad", SCRIPT)])
    write_page(summarise(found), folder / "week.html")
    return folder / "week.html"


def test_the_first_screen_names_that_knee_and_no_other_and_users_text_stays_text(week, visit):
    page = visit(week)
    expect(page.locator("#joints-answer p")).to_contain_text(["left_knee_joint of ada got worse"])
    expect(page.locator("#joints-answer")).to_be_in_viewport()
    assert [page.locator(each).count() for each in ("figure", "figure i", ".value.worse", "script, img")] == [
        1,
        10,
        1,
        0,
    ]
    expect(page.locator("#causes summary")).to_contain_text(SCRIPT)
    page.click("#causes summary")
    assert page.locator(".incidents a").evaluate("link => link.href") == (week.parent / "a #1?.html").as_uri()


@pytest.mark.parametrize(("width", "media"), [(390, "screen"), (703, "print")])
def test_nothing_sticks_out_on_a_phone_or_on_a4_and_print_unfolds_all(width, media, week, visit):
    page = visit(week, viewport={"width": width, "height": 800})
    page.emulate_media(media=media)
    for folded in page.locator("summary").all() if media == "screen" else ():
        folded.click()
    assert page.locator("td").evaluate_all("cells => cells.every((cell) => cell.checkVisibility())")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
