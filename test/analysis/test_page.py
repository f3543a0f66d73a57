"""The report, in real Chromium with no network."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from g1_flight_recorder.analysis.report.samples import MAX_POINTS, thinned
from g1_flight_recorder.cdr.encode import encode, header
from support.bundles import MS, T0_NS, bundle_of, scripted, scripted_profile, wire_bundle, with_a_secret
from support.commands import cli
from support.demos import demo_bundle

SCRIPT = "</script><script>alert(1)</script><img src=x onerror=alert(2)><a href='x'>{{ 7*7 }}</a>"
RANGES = "[...document.querySelectorAll('#body .js-plotly-plot')].map((plot) => plot.layout.xaxis.range)"
PATIENCE_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed: run .ci/viewers.sh")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a bundle's report. Any error, dialog or request fails the test."""
    page, trouble = browser.new_page(viewport={"width": 1366, "height": 768}, offline=True), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: trouble.append(error.message))
    page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.endswith("report.html") or trouble.append(request.url))

    def open_report(bundle, *options):
        cli("report", bundle, "--out", tmp_path / "report.html", *options)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert trouble == []


def picture(page):
    return page.evaluate("document.getElementById('skeleton').toDataURL()")


def drawn(page, selector):
    plot = page.locator(f"{selector} .plot").first
    plot.scroll_into_view_if_needed()
    expect(plot.locator(".scatterlayer .trace").first).to_be_attached()
    return plot


def test_the_page_of_a_fall_answers_on_its_first_screen_and_its_parts_move_together(opened, tmp_path_factory):
    page = opened(demo_bundle(tmp_path_factory, "weak-knee"))
    for selector, text in {
        "#verdict": "5 gates pass",
        "#reason": "base_tilt",
        "#rollback": "settled fallen",
        "#first-onset": "left_knee_joint",
        ".onsets tbody tr >> nth=9": "",
    }.items():
        expect(page.locator(selector)).to_contain_text(text)
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    at_trigger = picture(page)
    page.locator(".onsets tbody tr").first.click()
    expect(page.locator("#now")).to_contain_text("−0.9")
    assert picture(page) != at_trigger
    page.locator("#slider").fill("0")
    assert picture(page) == at_trigger

    box = drawn(page, "#body").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.4, box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.7, box["y"] + 60, steps=4)
    page.mouse.up()
    page.wait_for_function(f"() => {RANGES}[1][0] > -2")
    zoomed = page.evaluate(RANGES)[0]
    knee = drawn(page, "#joints")
    page.wait_for_function(
        "([plot, range]) => `${plot.layout.xaxis.range}` === `${range}`", arg=[knee.element_handle(), zoomed]
    )
    assert page.locator("#joints .group").first.get_attribute("data-title") == "left_knee_joint"
    assert knee.evaluate("(plot) => plot.data.map((trace) => trace.name)") == ["measured", "commanded"]
    assert knee.evaluate("(plot) => plot.layout.shapes.some((shape) => shape.x0 === 0 && shape.x1 === 0)")
    knee.dblclick()
    page.wait_for_function("(plot) => plot.layout.xaxis.range[0] === -3", arg=knee.element_handle())

    page.locator("#joints summary").click()
    for part in ("#joints details", "#actions", "#timing", "#authority"):
        drawn(page, part)
    assert page.locator("#joints .group").count() == 29
    expect(page.locator("#identity")).to_contain_text("fastsac_g1_29dof.onnx")


def test_peoples_text_stays_text(opened, tmp_path):
    channels = [{"topic": "/joint_states", "type": "sensor_msgs/JointState"}]
    joints = {"name": [SCRIPT], "position": [0.5], "velocity": [1.0]}
    messages = [
        ("/joint_states", encode(channels[0]["type"], header=header(t), **joints), t) for t in (T0_NS - MS, T0_NS)
    ]
    reason = {"reason": SCRIPT, "note": f"{SCRIPT} =1+1"}
    page = opened(bundle_of(tmp_path, scripted_profile(channels=channels), messages, reason=reason, remarks=[SCRIPT]))
    expect(page.locator("#note span").last).to_have_text(f"{SCRIPT} =1+1")
    expect(page.locator("#reason .big")).to_have_text(SCRIPT)
    page.locator("#others summary").click()
    plot = drawn(page, "#others")
    plot.evaluate("(plot) => Plotly.Fx.hover(plot, {xval: 0})")
    expect(page.locator(".hoverlayer text", has_text="</script>")).to_be_attached()
    assert page.locator("img, a[href='x'], svg a").count() == 0


def test_a_salvaged_bundle_of_unknown_topics_gets_its_numbers_plotted(opened, tmp_path):
    profile = scripted_profile(channels=[{"topic": "/cmd_vel", "type": "geometry_msgs/Twist", "rate_hz": 50}], robot={})
    ticks = [tick for tick in range(-149, 1) if not -50 < tick < -25]
    messages = [
        ("/cmd_vel", encode("geometry_msgs/Twist", linear={"x": tick}), T0_NS + tick * 20 * MS) for tick in ticks
    ]
    page = opened(bundle_of(tmp_path, profile, messages, status="salvaged", cut_ns=T0_NS))
    expect(page.locator("#verdict")).to_contain_text("salvaged")
    assert drawn(page, "#others").evaluate("(plot) => [...plot.data[0].y].filter(Number.isFinite)") == ticks
    expect(page.locator("#coverage")).to_contain_text("24 missing from −1.000 to −0.500 s")


def test_the_real_robot_has_a_skeleton_that_says_what_it_assumes(opened, tmp_path):
    page = opened(wire_bundle(tmp_path))
    expect(page.locator(".player")).to_contain_text("No position was recorded")
    expect(page.locator("#rollback")).to_contain_text("inferred")
    drawn(page, "#joints")


def test_a_damaged_bundle_gets_a_page_that_says_so(opened, tmp_path):
    bundle = scripted(tmp_path, reason={"note": "it fell"})
    (bundle / "incident.mcap").write_bytes((bundle / "incident.mcap").read_bytes()[:4000])
    page = opened(bundle)
    expect(page.locator("#verdict")).to_contain_text("FAILED")
    expect(page.locator("#note")).to_contain_text("it fell")
    expect(page.locator("#gates")).to_contain_text("incident.mcap")


def test_a_sensitive_channel_is_left_out_unless_asked_for(tmp_path):
    bundle, out = scripted(tmp_path, **with_a_secret()), tmp_path / "r.html"
    cli("report", bundle, "--out", out)
    assert "Left out as sensitive: /secret" in out.read_text()
    assert 'data-title="/secret"' not in out.read_text()
    cli("report", bundle, "--out", out, "--include-sensitive")
    assert 'data-title="/secret"' in out.read_text()


def test_a_file_that_is_not_a_report_is_not_replaced(tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    assert "already exists" in cli("report", scripted(tmp_path), "--out", tmp_path / "mine.html", code=2).stderr
    assert (tmp_path / "mine.html").read_text() == "mine"


def test_thinning_keeps_a_peak_of_one_sample():
    values = np.zeros(100_000)
    values[[777, 55_555]] = 9, -4
    time_s, kept = thinned(np.arange(len(values)) / 1000, values)
    assert len(kept) <= MAX_POINTS
    assert (kept.max(), kept.min()) == (9, -4)
    assert time_s[kept.argmax()] == pytest.approx(0.777, abs=0.04)
