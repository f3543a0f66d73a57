"""record, freeze, ls and pin, as a user types them."""

import json
import signal
import subprocess
import sys

import psutil
import pytest
from click.testing import CliRunner

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.cli import main
from support.rig import IMU, STEPS, Rig, S
from support.waiting import wait_until

pytestmark = pytest.mark.slow

PROGRAM = [sys.executable, "-m", "g1_flight_recorder.cli"]


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def record(tmp_path):
    processes = []

    def record(*arguments):
        with (tmp_path / "log").open("w") as log:
            processes.append(subprocess.Popen([*PROGRAM, "record", *arguments], cwd=tmp_path, stdout=log, stderr=log))
        wait_until(lambda: "To freeze" in (tmp_path / "log").read_text() or processes[-1].poll() is not None)
        return processes[-1]

    yield record
    for process in processes:
        process.terminate()
        process.wait(120)


def test_record_with_no_arguments_says_how_to_freeze_and_freeze_waits_for_the_bundle(record, tmp_path):
    recorder = record()
    greeting = (tmp_path / "log").read_text()
    assert "/imu, /joint_states, /policy_step, /actuator_ack" in greeting and str(tmp_path / "incidents") in greeting
    assert "ros2 service call /freeze_incident g1_flight_recorder/srv/FreezeIncident" in greeting
    assert list((tmp_path / "incidents").iterdir()) == []
    arguments = ["freeze", "--note", "yes: 넘어짐", "--wait", "--json", "--timeout", "100"]
    done = subprocess.run([*PROGRAM, *arguments], capture_output=True, check=False)
    reply = json.loads(done.stdout)
    assert (done.returncode, reply["ok"]) == (1, False)  # Nothing was published, so the bundle is empty.
    (reason,) = open_bundle(reply["path"]).manifest.trigger.reasons
    assert (reason.reason, reason.note, reply["status"]) == ("manual", "yes: 넘어짐", "complete")
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait(120) == 0


def test_record_starts_the_authority_for_guards_and_a_killed_recorder_leaves_it_running(record, tmp_path):
    (tmp_path / "p.yaml").write_text("channels: [{topic: imu, type: sensor_msgs/Imu}]\nguards: {base_tilt: {}}\n")
    launcher = record("--profile", "p.yaml", "--out", "12: 30 #1", "--ros-args", "-r", "__ns:=/launched")
    nodes = {child.cmdline()[2].rpartition(".")[2]: child for child in psutil.Process(launcher.pid).children()}
    assert (sorted(nodes), (tmp_path / "12: 30 #1").is_dir()) == (["authority", "recorder"], True)
    (tmp_path / "12: 30 #1").rmdir()
    (tmp_path / "12: 30 #1").touch()  # So that the recorder can't come back at first.
    nodes["recorder"].kill()
    wait_until(lambda: "The recorder ended with status 2" in (tmp_path / "log").read_text())
    (tmp_path / "12: 30 #1").unlink()
    wait_until(lambda: (tmp_path / "log").read_text().count("To freeze") == 2)
    assert nodes["authority"].is_running()
    launcher.send_signal(signal.SIGINT)
    assert (launcher.wait(120), nodes["authority"].is_running()) == (0, False)


def test_freeze_without_a_recorder_says_how_to_start_one():
    arguments = ["freeze", "--namespace", "/nobody", "--timeout", "0.1"]
    result = subprocess.run([*PROGRAM, *arguments], capture_output=True, text=True, check=False)
    assert (result.returncode, "g1-incident record" in result.stderr) == (2, True)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("rig"), channels=[IMU, STEPS], sim=False, pre_window_s=0.2, post_window_s=0.1)
    for reason, note in (("fall", "\x1b[2J\nfake line"), ("stop", "")):
        rig.incident(reason=reason, note=note)
        rig.wall_offset_ns += 86_400 * S
    (rig.out / "notes.txt").write_text("not a bundle")
    return rig.out


def test_ls_lists_oldest_first_and_keeps_a_note_on_its_line(out):
    rows = json.loads(command("ls", out, "--json").stdout)
    assert [(row["first_reason"], row["status"]) for row in rows] == [("fall", "complete"), ("stop", "complete")]
    assert [row["path"] for row in rows] == [str(out / row["incident_id"]) for row in rows]
    table = command("ls", out).stdout
    assert (len(table.splitlines()), "\x1b" in table, r"\x1b[2J\nfake line" in table) == (3, False, True)


@pytest.mark.parametrize(
    ("arguments", "reasons"),
    [
        (["--reason", "stop"], ["stop"]),
        (["--checkpoint", "walk"], ["fall", "stop"]),
        (["--checkpoint", "beef"], []),
        (["--since", "2026-12-24"], ["stop"]),
        (["--until", "2026-12-23"], ["fall"]),
        (["--until", "2026-12-23T04:00"], []),
    ],
)
def test_ls_filters(out, arguments, reasons):
    assert [row["first_reason"] for row in json.loads(command("ls", out, "--json", *arguments).stdout)] == reasons


def test_pin_marks_a_bundle_without_changing_it(out):
    bundle = min(out.glob("2*"))
    for flags, pinned in (([], True), (["--remove"], False)):
        assert command("pin", bundle, *flags).exit_code == 0
        assert [row["pinned"] for row in json.loads(command("ls", out, "--json").stdout)] == [pinned, False]
        assert len(list(bundle.iterdir())) == 4
