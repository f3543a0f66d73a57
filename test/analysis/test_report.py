"""What can be checked of the report without a browser."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from g1_flight_recorder.analysis.report.paths import shell_word
from g1_flight_recorder.analysis.report.samples import MAX_BYTES, MAX_POINTS, Trace, pack_lines, thinned
from g1_flight_recorder.convert.cut import cut_bag
from support.bags import TILT, fall, write_mcap
from support.bundles import scripted, with_a_secret
from support.commands import cli


@pytest.mark.slow
def test_only_a_sensitive_channel_that_had_messages_is_said_to_be_left_out(tmp_path):
    secret, out = with_a_secret(), tmp_path / "r.html"
    secret["settings"]["channels"].append({"topic": "/camera", "type": "sensor_msgs/Image", "sensitive": True})
    cli("report", bundle := scripted(tmp_path, **secret), "--out", out)
    assert "Left out as sensitive: /secret." in out.read_text()
    assert out.read_text().count("its messages are left out") == 1
    assert 'data-title="/secret"' not in out.read_text()
    cli("report", bundle, "--out", out, "--include-sensitive")
    assert 'data-title="/secret"' in out.read_text()


def test_a_file_that_is_not_a_report_is_not_replaced(tmp_path):
    (tmp_path / "mine.html").write_text("mine")
    assert "already exists" in cli("report", scripted(tmp_path), "--out", tmp_path / "mine.html", code=2).stderr
    assert (tmp_path / "mine.html").read_text() == "mine"


@pytest.mark.slow
def test_each_bundle_of_a_folder_gets_a_page_and_one_that_is_broken_stops_no_other(tmp_path):
    lab, out = tmp_path / "lab", tmp_path / "reports"
    lab.mkdir()
    bundle = scripted(lab)
    shutil.copytree(bundle, lab / "copies" / bundle.name)
    broken = shutil.copytree(bundle, lab / "broken" / bundle.name, copy_function=shutil.copyfile)
    (broken / "manifest.json").write_text("{")
    assert "Give a directory" in cli("report", lab, "--out", tmp_path / "one.html", code=2).stderr
    found = cli("report", lab, "--out", out, "--json", code=2).json
    assert sorted(Path(each["path"]) for each in found["reports"]) == sorted(out.iterdir())
    assert len(found["reports"]) == 2
    (problem,) = found["problems"]
    assert str(broken) in problem


@pytest.mark.slow
def test_the_commands_of_a_zip_name_the_zip_and_not_where_it_was_unpacked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bundle = scripted(tmp_path)
    archive = shutil.make_archive(tmp_path / "fall", "zip", tmp_path, bundle.name)
    page = Path(cli("report", archive, "--out", tmp_path / "pages", "--json").json["path"])
    assert "g1-incident view fall.zip --out" in re.sub("</?span>", "", page.read_text())


@pytest.mark.parametrize(
    ("here", "typed", "word"),
    [
        ("jo/lab", "runs/a", "runs/a"),
        ("jo/lab", "../a", "../a"),
        ("jo/lab", "{top}/jo/lab/runs/a b", "'runs/a b'"),
        ("jo/lab", "{top}/jo/lab/-a", "./-a"),
        ("jo/lab", "{top}/jo/a b", "~/'a b'"),
        ("jo/lab", "~/a", "~/a"),
        ("jo/lab", "/data/a", "/data/a"),
        (".", "{top}/jo/a", "~/a"),
        (".", "jo/a", "~/a"),
    ],
)
def test_a_commands_path_does_not_name_the_home_directory(tmp_path, monkeypatch, here, typed, word):
    (tmp_path / "jo/lab").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "jo"))
    monkeypatch.chdir(tmp_path / here)
    assert shell_word(typed.format(top=tmp_path)) == word


@pytest.mark.slow
def test_a_page_names_the_home_directory_nowhere(tmp_path, monkeypatch):
    (home := tmp_path / "jo_doe").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    cut_bag(write_mcap(home / "bag.mcap", fall()), home / "incidents", TILT)
    cli("report", home / "incidents", "--out", "r.html")
    text = re.sub("</?span>", "", (home / "r.html").read_text())
    assert "jo_doe" not in text
    assert "g1-incident view incidents/2" in text
    assert "~/bag" in text


@pytest.mark.slow
def test_a_lanes_trajectory_gets_a_page_of_its_name_with_its_robot_and_no_commands(tmp_path):
    import mujoco

    from g1_state_tools.lanes import Lane
    from g1_state_tools.lanes.mujoco_backend import MuJoCoBackend

    arm = '<body><joint name="elbow" axis="0 1 0"/><geom type="capsule" size=".03" fromto="0 0 0 .3 0 -.2"/></body>'
    model = f'<mujoco><worldbody><body pos="0 0 1"><freejoint/><geom size=".1"/>{arm}</body></worldbody></mujoco>'
    lane = Lane(MuJoCoBackend(mujoco.MjModel.from_xml_string(model)))
    for _ in range(50):
        lane.step()
    lane.save_trajectory(tmp_path / "run.h5")
    cli("report", tmp_path / "run.h5", "--out", tmp_path)
    assert 'id="skeleton"' in (tmp_path / "run.html").read_text()
    assert 'id="next"' not in (tmp_path / "run.html").read_text()


def test_thinning_keeps_a_peak_of_one_sample():
    values = np.zeros(100_000)
    values[[777, 55_555]] = 9, -4
    time_s, kept = thinned(np.arange(len(values)) / 1000, values)
    assert len(kept) <= MAX_POINTS
    assert (kept.max(), kept.min()) == (9, -4)
    assert time_s[kept.argmax()] == pytest.approx(0.777, abs=0.04)


@pytest.mark.slow
def test_a_long_recording_fits_the_page_by_thinning_the_folded_lines_most():
    time_s, noise = np.arange(20_000) / 1000, np.random.default_rng(0).normal(size=20_000)
    packed = pack_lines([Trace("", time_s, noise)] * 240, [True] * 30 + [False] * 210)
    sizes = [len(line["y"]) for line in packed["lines"]]
    assert sum(sizes) < MAX_BYTES
    assert sizes[0] > 5 * sizes[-1]
    assert all(line["thinned"] for line in packed["lines"])
