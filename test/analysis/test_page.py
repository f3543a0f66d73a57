"""The report, in real Chromium with no network."""

import functools
import re
import shlex

import numpy as np
import pytest
from playwright.sync_api import expect

from g1_flight_recorder.analysis.report import write_report
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.bundle.labels import Label, label_path, write_label
from g1_flight_recorder.cdr.encode import encode, header
from g1_flight_recorder.robots import shipped_robot
from support.bundles import MS, T0_NS, bundle_of, scripted, scripted_profile, slot, wire_bundle
from support.commands import g1_incident
from support.demos import demo_bundle
from support.real_go2 import go2_bundle, recording

SCRIPT = "</script><script>alert(1)</script><img src=x onerror=alert(2)><a href='x'>{{ 7*7 }}</a>"
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
KNEE = "left_knee_joint"
KNEE_POSITION = f"#joints [data-title={KNEE}] figure >> nth=0"
# The text in a part of the page that is not wholly inside the page's width.
CUT_OFF = """(width) => [...document.querySelectorAll("p, td, th, h1, h2, h3, code, figcaption *, .plot span")]
    .filter((each) => each.checkVisibility() && each.textContent.trim())
    .filter((each) => { const box = each.getBoundingClientRect(); return box.left < 0 || box.right > width + 0.5; })
    .map((each) => each.textContent)"""


@pytest.fixture(scope="module")
def demo_page(tmp_path_factory):
    out = tmp_path_factory.mktemp("pages")
    return functools.cache(lambda fault: write_report(demo_bundle(tmp_path_factory, fault), out / f"{fault}.html"))


@pytest.fixture
def knee(visit, demo_page):
    return visit(demo_page("weak-knee"))


@pytest.fixture
def opened(visit, tmp_path):
    return lambda bundle: visit(write_report(bundle, tmp_path / "report.html"))


def drawn(page, selector):
    plot = page.locator(f"{selector} >> .plot").first
    plot.evaluate("(plot) => plot.scrollIntoView({block: 'center'})")
    expect(plot.locator("path").first).to_be_attached()
    return plot


def shown_range(plot):
    """From when to when a plot reaches, by the labels of its time axis."""
    ticks = plot.locator(".band.tick").evaluate_all(
        "(all) => all.map((tick) => [parseFloat(tick.style.left) / 100, parseFloat(tick.innerText.replace('−', '-'))])"
    )
    return np.polyval(np.polyfit(*np.transpose(ticks), 1), [0, 1])


def point_at(plot, time_s):
    box, (first_s, last_s) = plot.bounding_box(), shown_range(plot)
    return box["x"] + box["width"] * (time_s - first_s) / (last_s - first_s), box["y"] + box["height"] / 2


def zoom(plot, from_s, to_s):
    start, end = point_at(plot, from_s), point_at(plot, to_s)
    plot.page.mouse.move(*start)
    plot.page.mouse.down()
    plot.page.mouse.move(*end, steps=2)
    plot.page.mouse.up()
    assert shown_range(plot) == pytest.approx([from_s, to_s], abs=0.03)


def hover(plot, time_s):
    plot.page.mouse.move(*point_at(plot, time_s))
    return plot.locator(".tip").inner_text().replace("−", "-")


def vertices(plot, line):
    """The times of a drawn line's corners."""
    shares = [float(x) / 1000 for x in re.findall(r"[MLH](-?[\d.]+)", plot.locator(f"path.c{line}").get_attribute("d"))]
    first_s, last_s = shown_range(plot)
    return first_s + np.array(shares) * (last_s - first_s)


def scrub(page, time_s):
    page.locator("#slider").fill(f"{time_s:g}")


def now_s(page):
    return float(page.locator("#now").inner_text().replace("−", "-").removesuffix(" s"))


def test_the_first_screen_has_the_cause_its_plot_its_joint_and_what_was_ruled_out(knee, demo_page):
    for selector, text in {
        ".outcome": re.compile("The robot fell.*weak motor, high confidence", re.DOTALL),
        "h1": f"{KNEE} gave none of the torque",
        "#answer figure": re.compile("given.*asked", re.DOTALL),
        "#checked": re.compile("Ruled out:.*a push"),
        "#rollback": "Damping took effect",
        "#skeleton text": KNEE,
        "#next code >> nth=0": "g1-incident try-policy",
    }.items():
        expect(knee.locator(selector)).to_contain_text(text)
        expect(knee.locator(selector)).to_be_in_viewport(ratio=0.99)
    expect(knee.locator("#answer path")).to_have_count(2)
    expect(knee.locator("#answer .band.fall")).to_have_text("the fall")
    expect(knee.locator("#times")).to_contain_text("the robot was down at")
    trigger, end = (knee.locator("#onsets .lane-head span").nth(n).bounding_box() for n in (1, 2))
    assert trigger["y"] + trigger["height"] <= end["y"]
    assert "knee" in knee.locator("#skeleton .blamed").first.get_attribute("data-link")
    scrub(knee, -2)
    expect(knee.locator("#skeleton .blamed, #skeleton .ring")).to_have_count(0)
    expect(knee.locator(".onsets .finding").first).to_contain_text("139 N m off its command")
    assert demo_page("weak-knee").stat().st_size < 3e6


def test_a_push_is_drawn_as_a_force_while_it_acts(visit, demo_page):
    page = visit(demo_page("push"))
    expect(page.locator("#answer figure")).to_contain_text("Outside force")
    expect(page.locator("#skeleton .force")).to_have_count(1)
    expect(page.locator("#skeleton text")).to_have_text(re.compile(r"push, [56]\d\d N"))
    scrub(page, 1)
    expect(page.locator("#skeleton .force")).to_have_count(0)


def test_a_copied_command_runs_as_it_stands(visit, tmp_path, monkeypatch):
    (folder := tmp_path / "Jo's $HOME; runs").mkdir()
    page = visit(write_report(scripted(folder), tmp_path / "r.html"), permissions=["clipboard-read", "clipboard-write"])
    page.locator(".copy").last.click()
    expect(page.locator(".copy").last).to_have_text("Copied")
    program, *arguments = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    monkeypatch.chdir(tmp_path)
    assert (program, g1_incident(*arguments).exit_code) == ("g1-incident", 0)
    assert list(tmp_path.glob("*.mcap"))


def test_hovering_gives_the_command_in_force_and_the_last_before_damping_is_drawn(knee, tmp_path_factory):
    signals = open_bundle(demo_bundle(tmp_path_factory, "weak-knee")).signals
    sent, kp = signals["commanded_position"], signals["commanded_kp"]
    plot, damped_s = drawn(knee, KNEE_POSITION), kp.time_s[~kp.values.any(axis=1)][0]
    zoom(plot, -0.2, 0.2)
    for time_s in (-0.055, -0.042, -0.038, damped_s - 0.003):
        in_force = sent.values[sent.time_s <= time_s][-1, slot(KNEE)]
        assert float(re.search(r"commanded: (\S+)", hover(plot, time_s))[1]) == pytest.approx(in_force, rel=1e-3)
    assert "commanded: no stiffness" in hover(plot, damped_s + 0.003)
    assert vertices(plot, 1).max() == pytest.approx(damped_s, abs=0.001)


def test_measured_is_drawn_over_commanded_and_no_legend_is_cut_off(knee):
    plot = drawn(knee, KNEE_POSITION)
    assert plot.locator("path").evaluate_all("(all) => all.map((path) => path.classList[0])") == ["c1", "c0"]
    assert knee.locator(f"{KNEE_POSITION} >> .key").all_inner_texts() == ["measured", "commanded"]
    assert knee.evaluate(CUT_OFF, 1366) == []


def test_a_nan_has_no_number_but_a_label_and_singles_out_no_joint(visit, demo_page, tmp_path_factory):
    page, raw = visit(demo_page("nan-action")), open_bundle(demo_bundle(tmp_path_factory, "nan-action")).signals
    nan_s = raw["raw_action"].time_s[np.isnan(raw["raw_action"].values).any(axis=1)][0]
    plot = drawn(page, "#actions")
    zoom(plot, -0.2, 0.2)
    assert hover(plot, nan_s + 0.002).endswith("NaN")
    assert re.search(r"\d$", hover(plot, nan_s - 0.002))
    expect(plot.locator(".band.broken").first).to_have_text("NaN")
    row = page.locator(".onsets tr", has_text="raw action").first
    expect(row).to_contain_text("all 29 values of raw action were not finite")
    for part in (row, page.locator("h1"), page.locator(".onsets tr", has_text="guard non_finite")):
        expect(part).not_to_contain_text("_joint")
    expect(page.locator("#skeleton .upset, #skeleton .blamed")).to_have_count(0)


def test_a_silence_is_on_the_first_screen_and_what_it_hides_is_stale(visit, demo_page, tmp_path_factory):
    page = visit(demo_page("sensor-dropout"))
    channels = open_bundle(demo_bundle(tmp_path_factory, "sensor-dropout")).manifest.channels
    (gap,) = next(channel for channel in channels if channel.topic == "/imu").gaps
    expect(page.locator("#verdict")).to_contain_text(f"/imu lacks {gap.missing}")
    expect(page.locator("#verdict")).to_be_in_viewport()
    expect(page.locator("header .good#verdict")).to_have_count(0)
    expect(page.locator("#coverage tr", has_text="/imu").locator("[data-label=missing]")).to_have_text(str(gap.missing))
    tilt = page.locator("#readouts div", has_text="tilt")
    scrub(page, 0.1)
    expect(tilt).to_contain_text("stale, 0.30 s old")
    plot = drawn(page, "#body")
    assert "no data for" in hover(plot, 0.1)
    expect(plot.locator(".band.silent")).to_have_text("no data")
    scrub(page, -1)
    expect(tilt).not_to_contain_text("stale")


def test_a_pose_inside_a_silence_is_called_a_guess(opened, tmp_path):
    page = opened(scripted(tmp_path, lambda t, now: now.update(silent=["/joint_states"] * (-1 < t < -0.5))))
    scrub(page, -0.7)
    expect(page.locator("#stale")).to_have_text("No data on /joint_states: this pose is a guess.")
    scrub(page, -0.4)
    expect(page.locator("#stale")).to_be_empty()


def test_a_guard_that_tripped_and_recovered_is_shown_as_tripped(visit, demo_page):
    page = visit(demo_page("push"))
    rows = [row.split("\t") for row in page.locator("#guards table >> nth=1").inner_text().splitlines()[1:]]
    onsets = page.locator(".onsets a", has_text="guard").locator("b").all_inner_texts()
    assert {row[0] for row in rows if "tripped at" in row[1]} == set(onsets)
    assert any(row[2:] == ["ok", "ok"] for row in rows if row[0] in onsets)


def test_states_have_names(knee):
    plot = drawn(knee, "#authority")
    assert plot.locator(".level.tick").all_inner_texts() == ["waiting", "granted", "revoked"]
    assert hover(plot, -1).endswith("granted")
    assert hover(plot, 1).endswith("revoked")


def test_every_onset_leads_to_its_plot_unfolded_and_marked_and_the_keys_still_work(knee):
    links, folded = knee.locator(".onsets a"), 0
    for link in links.all():
        target = knee.locator(link.get_attribute("href"))
        folded += not target.is_visible()
        link.evaluate("(link) => link.closest('tr').click()")
        expect(target).to_be_in_viewport(ratio=0.99)
        expect(target.locator(".chosen")).to_contain_text(knee.locator("#now").inner_text())
        knee.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = false))")
    assert folded > 0
    links.first.click()
    # A key that comes before the jump has been painted scrolls from the old place.
    expect(knee.locator(links.first.get_attribute("href"))).to_be_in_viewport()
    knee.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    knee.evaluate(
        "window.swallowed = []; addEventListener('keydown', (e) => e.defaultPrevented && swallowed.push(e.key))"
    )
    top = knee.evaluate("scrollY")
    knee.keyboard.press("PageDown")
    knee.wait_for_function("(top) => scrollY > top + 300", arg=top)
    focused = knee.evaluate_handle("document.activeElement")
    for key in ("Tab", "Control+f"):
        knee.keyboard.press(key)
    assert knee.evaluate("(before) => document.activeElement !== before", focused)
    assert knee.evaluate("swallowed") == []


def test_zoomed_plots_follow_the_time_and_zooming_out_keeps_it(knee):
    plot, end_s = drawn(knee, "#body"), float(knee.locator("#slider").get_attribute("max"))
    zoom(plot, -1, -0.6)
    assert shown_range(drawn(knee, KNEE_POSITION)) == pytest.approx([-1, -0.6], abs=0.03)
    plot = drawn(knee, "#body")
    scrub(knee, 1.9)
    first_s, last_s = shown_range(plot)
    assert first_s < 1.9 < last_s < first_s + 0.5
    expect(plot.locator(".cursor")).to_be_visible()

    knee.locator("#speed").select_option("1")
    knee.locator("#play").click()
    expect(knee.locator("#now")).to_have_text(f"{end_s:+.3f} s")
    expect(knee.locator("#play")).to_have_text("Play")
    knee.locator("#speed").select_option("0.1")
    knee.locator("#play").click()
    expect(knee.locator("#now")).to_contain_text("−")
    expect(plot.locator(".cursor")).to_be_visible()

    scrub(knee, -0.5)
    pose = knee.locator("#skeleton").inner_html()
    knee.clock.install()
    plot.dblclick(position={"x": 20, "y": 20})
    knee.clock.run_for(1000)
    assert shown_range(plot) == pytest.approx([-3, end_s], abs=0.001)
    assert (now_s(knee), knee.locator("#skeleton").inner_html()) == (-0.5, pose)
    knee.mouse.click(*point_at(plot, 1))
    knee.clock.run_for(1000)
    assert now_s(knee) == pytest.approx(1, abs=0.02)
    assert knee.locator("#skeleton").inner_html() != pose


def test_on_a_phone_all_is_in_reach_and_a_swipe_on_a_plot_scrolls(visit, demo_page):
    page = visit(demo_page("sensor-dropout"), **PHONE)
    expect(page.locator("h1")).to_be_in_viewport(ratio=0.99)
    (x, y), top = point_at(drawn(page, "#body"), -1), page.evaluate("scrollY")
    assert page.evaluate(CUT_OFF, 390) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    touch = page.context.new_cdp_session(page)
    for step in range(9):
        kind = "touchMove" if step else "touchStart"
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - 25 * step}]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("(top) => scrollY > top + 100", arg=top)
    for control in ("#slider", "#play", "#now"):
        expect(page.locator(control)).to_be_in_viewport(ratio=0.99)


def test_on_a4_all_is_unfolded_and_drawn_and_nothing_overlaps(visit, demo_page):
    width = round((210 - 2 * 12) / 25.4 * 96)
    page = visit(demo_page("weak-knee"), viewport={"width": width, "height": 1000}, color_scheme="dark")
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    boxes = page.locator("figure").evaluate_all("(all) => all.map((each) => each.getBoundingClientRect().toJSON())")
    left, right, top, bottom = (np.array([box[key] for box in boxes]) for key in ("left", "right", "top", "bottom"))
    overlaps = (left[:, None] < right) & (right[:, None] > left) & (top[:, None] < bottom) & (bottom[:, None] > top)
    assert np.array_equal(overlaps, np.eye(len(boxes)))
    assert page.locator("figure:has(path)").count() == len(boxes) > 4 * 29
    assert page.evaluate(CUT_OFF, width) == []
    robot = page.locator("#skeleton").bounding_box()
    assert robot["width"] == pytest.approx(robot["height"], abs=1)
    expect(page.locator("h1")).to_have_css("color", "rgb(27, 35, 48)")
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    expect(page.locator("details[open]")).to_have_count(0)


def test_switching_to_dark_mode_darkens_the_grids_that_are_already_drawn(knee):
    def brightness():
        colour = line.evaluate("(line) => getComputedStyle(line).borderTopColor")
        return np.mean([int(part) for part in re.findall(r"\d+", colour)[:3]])

    line = drawn(knee, "#answer").locator(".level.tick").first
    assert brightness() > 200
    knee.emulate_media(color_scheme="dark")
    assert brightness() < 80


def test_with_scripts_off_the_page_says_why_it_has_no_plots_and_keeps_its_answer(visit, demo_page):
    page = visit(demo_page("weak-knee"), java_script_enabled=False)
    expect(page.locator("noscript .note")).to_be_visible()
    assert "Scripts are off" in page.locator("noscript .note").inner_text()
    expect(page.locator("h1")).to_contain_text(KNEE)
    expect(page.locator(".plot").first).to_be_hidden()


def test_peoples_text_stays_text(opened, tmp_path):
    channels = [{"topic": "/joint_states", "type": "sensor_msgs/JointState"}]
    joints = {"name": [SCRIPT], "position": [0.5], "velocity": [1.0]}
    messages = [
        ("/joint_states", encode(channels[0]["type"], header=header(t), **joints), t) for t in (T0_NS - MS, T0_NS)
    ]
    reason = {"reason": SCRIPT, "note": f"{SCRIPT} =1+1"}
    bundle = bundle_of(tmp_path, scripted_profile(channels=channels), messages, reason=reason, remarks=[SCRIPT])
    write_label(label_path(bundle), Label(cause=SCRIPT, note=SCRIPT))
    page = opened(bundle)
    expect(page.locator("#note span").last).to_have_text(f"{SCRIPT} =1+1")
    expect(page.locator("#label span")).to_have_text(f"The cause is {SCRIPT}. {SCRIPT}")
    expect(page.locator("#reason .big")).to_have_text(SCRIPT)
    page.locator("#others summary").click()
    assert SCRIPT in hover(drawn(page, "#others"), -0.01)
    assert page.locator("img, a[href='x'], svg a").count() == 0


def test_a_salvaged_bundle_of_unknown_topics_gets_its_numbers_plotted(opened, tmp_path):
    profile = scripted_profile(channels=[{"topic": "/cmd_vel", "type": "geometry_msgs/Twist", "rate_hz": 50}], robot={})
    ticks = [tick for tick in range(-149, 1) if not -50 < tick < -25]
    messages = [
        ("/cmd_vel", encode("geometry_msgs/Twist", linear={"x": tick}), T0_NS + tick * 20 * MS) for tick in ticks
    ]
    page = opened(bundle_of(tmp_path, profile, messages, status="salvaged", cut_ns=T0_NS))
    expect(page.locator("#verdict")).to_contain_text("salvaged")
    expect(page.locator(".outcome")).to_contain_text("It is unknown whether the robot fell")
    expect(page.locator("#checked")).to_contain_text("Not checked:")
    plot = drawn(page, "#others")
    assert vertices(plot, 0) == pytest.approx(np.array(ticks) / 50, abs=0.001)
    assert "x: -100" in hover(plot, -1.99)
    expect(page.locator("#coverage")).to_contain_text("24 missing from −1.000 to −0.500 s")


def test_the_real_robot_has_a_skeleton_that_says_what_it_assumes(opened, tmp_path):
    page = opened(wire_bundle(tmp_path))
    expect(page.locator(".player")).to_contain_text("No position was recorded")
    expect(page.locator("#rollback")).to_contain_text("inferred")
    expect(page.locator("#next")).to_contain_text("--deploy")


def test_a_real_go2_is_drawn_with_four_legs_and_is_not_said_to_have_fallen(opened, tmp_path, test_data):
    page = opened(go2_bundle(tmp_path, recording(test_data / "go2" / "test_4"), 32))
    links = page.locator("#skeleton .bone").evaluate_all("(all) => all.map((bone) => bone.dataset.link)")
    assert {"FL_calf", "FR_calf", "RL_calf", "RR_calf"} <= set(links) <= set(shipped_robot("go2").kinematics.link_names)
    expect(page.locator(".outcome")).to_contain_text("The robot did not fall")
    expect(page.locator("#verdict")).to_contain_text("messages missing on ")
    expect(page.locator("#next")).to_contain_text("again with --deploy")


def test_a_damaged_bundle_gets_a_page_that_says_so(opened, tmp_path):
    bundle = scripted(tmp_path, reason={"note": "it fell"})
    (bundle / "incident.mcap").write_bytes((bundle / "incident.mcap").read_bytes()[:4000])
    page = opened(bundle)
    expect(page.locator("#verdict")).to_contain_text("Fails its checks")
    expect(page.locator("#note")).to_contain_text("it fell")
    expect(page.locator("#gates")).to_contain_text("incident.mcap")
    expect(page.locator("#next")).to_contain_text("g1-incident verify")
