"""`--interface` with no ROS, beside a robot on Cyclone DDS 0.10.2 or on the newest, and with either as our library."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml

from g1_flight_recorder.bundle import list_bundles, verify
from g1_flight_recorder.cdr.encode import shipped_schema, type_name
from g1_flight_recorder.message_codes import OK
from g1_flight_recorder.nodes.transport import connect
from g1_flight_recorder.nodes.transport.base import LATCHED
from g1_flight_recorder.resources import share_dir
from support import cyclone
from support.g1_run import g1_run
from support.rig import channel
from support.waiting import wait_until

ON_LO = ("--interface", "lo")


@pytest.fixture(scope="module")
def run_file(tmp_path_factory):
    cyclone.require()
    np.savez(path := tmp_path_factory.mktemp("g1") / "run.npz", **g1_run())
    return path


def without_ros(folder, old_library=False):
    (first := folder / "first").mkdir()
    (first / "rclpy.py").write_text("raise ImportError('no ROS')")
    for package in Path(cyclone.require()).parents[1].glob("lib/*/site-packages/cyclonedds") if old_library else ():
        (first / package.name).symlink_to(package)
    return os.environ | {"PYTHONPATH": f"{first}:{os.environ.get('PYTHONPATH', '')}", "AMENT_PREFIX_PATH": ""}


@contextmanager
def recording(folder, environment):
    profile = yaml.safe_load((share_dir("config") / "g1_29dof.yaml").read_text())
    profile |= {"pre_window_s": 1, "post_window_s": 0.3, "guards": {"base_tilt": {"limit": 1.0}}}
    (folder / "lab.yaml").write_text(yaml.safe_dump(profile))
    command = ["g1-incident", "record", "--profile", "lab.yaml", "--all", "--exclude", "*/depth", *ON_LO]
    with (folder / "log").open("w") as log:
        record = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield record
    finally:
        record.terminate()
        record.wait()
        print((folder / "log").read_text())


def wait_for_the_guard():
    with connect("watcher", "lo", "/") as transport:
        said = transport.subscribe("/authority", type_name("Authority"), LATCHED)
        decode = shipped_schema("Authority").decode
        wait_until(lambda: any(list(decode(payload).guard_states) == [OK] for payload, *_ in said.take(1)), "the guard")


@pytest.mark.parametrize(
    ("old_robot", "old_library"), [(True, False), (True, True), (False, False)], ids=["G1", "onboard", "newest"]
)
def test_a_fall_is_recorded_and_the_robot_is_not_disturbed(run_file, tmp_path, old_robot, old_library):
    python = cyclone.require() if old_robot else sys.executable
    with (
        cyclone.start("robot", run_file, python=python) as robot,
        recording(tmp_path, without_ros(tmp_path, old_library)) as record,
    ):
        robot.ask(others=True)
        log = (tmp_path / "log").read_text
        wait_until(lambda: "/hand/state" in log(), "the recorder")
        wait_for_the_guard()
        ours = psutil.Process(record.pid).children()
        libraries = {part.path for process in ours for part in process.memory_maps() if "libddsc" in part.path}
        assert ["so.0." in path for path in libraries] == [old_library]

        for process in ours:
            process.send_signal(signal.SIGSTOP)
        wanted = robot.ask()["sent"] + 1000
        wait_until(lambda: robot.ask()["sent"] > wanted, "the robot to go on")
        for process in ours:
            process.send_signal(signal.SIGCONT)

        robot.ask(fall=True)
        wait_until(lambda: "Committed" in log(), "the bundle")
        seen = robot.ask(graph=True)
        assert (seen["held_back"], robot.end()) == (0, 0)
    assert record.returncode == 0
    assert "rt/authority" in seen["written_by_others"]
    assert not {"rt/lowstate", "rt/lowcmd", "rt/user_lowcmd", "rt/arm_sdk"} & set(seen["written_by_others"])

    bundle = list_bundles(tmp_path / "incidents")[0][0]
    assert (bundle.manifest.trigger.first_reason, bundle.manifest.origin.rmw) == ("base_tilt", "cyclonedds")
    assert verify(bundle).gates["identity_integrity"].status == "pass"
    simulated = {row.tobytes() for row in g1_run()["joints"][:, 0].astype(np.float32)}
    assert {row.tobytes() for row in bundle.signals["joint_position"].values} <= simulated
    senders = channel(bundle, "/lowcmd").senders
    assert [(each.name[:6], each.where.split()[1]) for each in senders] == [("python", str(robot.process.pid))] * 2
    assert all(each.count for each in senders)
    assert sum(each.count for each in senders) == channel(bundle, "/lowcmd").count
    # A type that nothing here defines is still recorded, as it came.
    assert "lab_msgs/msg/Hand is not known" in channel(bundle, "/hand/state").problems[0]
    assert set(bundle.evidence.tracks["/hand/state"].payloads) == {b"\0\1\0\0\7\0\0\0"}
    assert "/head/depth" not in bundle.evidence.tracks


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        (["record", "--interface", "eth99"], {}, "no network interface 'eth99'. Its interfaces are: lo"),
        (["freeze", *ON_LO], {"ROS_DOMAIN_ID": "robot"}, "ROS_DOMAIN_ID is 'robot'"),
        (["record", *ON_LO, "--ros-args", "-r", "imu:=torso"], {}, "--ros-args needs ROS"),
        (["rearm", "--timeout", "0.1"], {"G1_INTERFACE": "lo"}, "`g1-incident record --interface lo` starts one"),
        (["rearm"], {}, "To use plain DDS, which needs no ROS, add --interface"),
    ],
)
def test_what_cannot_be_done_is_refused_with_its_cause(tmp_path, words, variables, message):
    environment = without_ros(tmp_path) | variables
    done = subprocess.run(["g1-incident", *words], cwd=tmp_path, env=environment, capture_output=True, check=False)
    assert (done.returncode, message in done.stderr.decode()) == (2, True), done.stderr


def test_what_a_middleware_prints_even_at_the_exit_stays_out_of_the_json():
    program = """
import atexit, ctypes, os
from g1_flight_recorder.cli import main
atexit.register(os.write, 1, b"a late error")
ctypes.CDLL(None).printf(b"a buffered error")
main(["doctor", "--json", "--interface", "lo", "--duration", "0.5", "--profile", "go2"])
"""
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run([sys.executable, "-c", program], env=buffered, capture_output=True, text=True, check=False)
    assert json.loads(done.stdout)["computer"][0]["interface"] == "lo"
    assert "a late error" in done.stderr and "a buffered error" in done.stderr
