"""The main jobs of an installed copy, for .ci/install.sh. Run it with that copy's Python, in an empty directory.

python installed_jobs.py offline|pages|without-ros|pip-nodes|colcon-nodes|demo...
"""

import importlib.util
import json
import os
import pkgutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import g1_flight_recorder.cli
import g1_state_tools.cli
from g1_flight_recorder.cdr.definitions import installed_definition
from g1_flight_recorder.embedded import Recorder
from g1_flight_recorder.loopback import claim_domain, confine

CHECKOUT = Path(__file__).resolve().parents[2]
PATIENCE_S = 300


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
    assert done.returncode == status, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


def result(*command):
    return json.loads(run(*command, "--json").stdout)


def offline():
    """The embedded recorder, the commands that read its bundle, the fold, and every --help."""
    with Recorder("embedded", period_s=0.02) as recorder:
        for step in range(300):
            recorder.step({"observation": np.full(4, step / 100), "raw_action": np.zeros(2)}, step == 299)
    (incident,) = result("g1-incident", "ls", "embedded")
    assert result("g1-incident", "verify", incident["path"])["ok"]
    assert "onsets" in result("g1-incident", "timeline", incident["path"])
    assert result("g1-incident", "diagnose", incident["path"])["not_checked"]  # It has no robot's signals.

    sys.path.append(str(CHECKOUT / "test"))
    import h5py

    from support.omnigibson_demos import generate
    from support.omnigibson_scenes import kitchen

    truth = generate("raw.hdf5", kitchen(), seed=1, rows=30)
    run("g1-state", "fold", "raw.hdf5", "--frames", "20", "--layout", "recorded", "--out", "start.hdf5")
    with h5py.File("start.hdf5") as file:
        np.testing.assert_array_equal(file["data/skill_state_0"], truth.recorded[20])

    for program, package in (("g1-incident", g1_flight_recorder.cli), ("g1-state", g1_state_tools.cli)):
        for module in pkgutil.iter_modules(package.__path__):
            if not module.name.startswith("_"):
                assert "Usage" in run(program, module.name.replace("_", "-"), "--help").stdout


def pages():
    """The templates, styles and scripts are installed. It reads the bundle of `offline`."""
    run("g1-incident", "report", *Path("embedded").glob("2*"), "--out", "report.html")
    run("g1-incident", "summary", "embedded", "--out", "summary.html")
    assert all("<style" in Path(page).read_text() for page in ("report.html", "summary.html"))


def without_ros():
    """What can't run here says what it needs."""
    assert not importlib.util.find_spec("rclpy")
    for command in ("record", "freeze", "doctor"):
        assert "needs ROS 2" in run("g1-incident", command, status=2).stderr
    assert "Traceback" not in run("g1-incident", "demo", status=2).stderr


def record(*command):
    """Start a recorder, send it /imu, and freeze."""
    import rclpy
    from sensor_msgs.msg import Imu

    from g1_flight_recorder.msg import RecorderStatus

    rclpy.init()
    node = rclpy.create_node("imu")
    publisher, statuses = node.create_publisher(Imu, "imu", 10), []
    node.create_subscription(RecorderStatus, "recorder_status", statuses.append, 10)
    with subprocess.Popen(command) as recorder:
        try:
            deadline_s = time.monotonic() + PATIENCE_S
            while not (statuses and any(channel.received for channel in statuses[-1].channels)):
                assert recorder.poll() is None and time.monotonic() < deadline_s, "The recorder received nothing."
                publisher.publish(Imu())
                rclpy.spin_once(node, timeout_sec=0.02)
            with subprocess.Popen(["g1-incident", "freeze", "--wait", "--timeout", "120"]) as freeze:
                while freeze.poll() is None and time.monotonic() < deadline_s:
                    publisher.publish(Imu())
                    time.sleep(0.02)
                freeze.kill()
            assert freeze.returncode == 0
        finally:
            recorder.terminate()
            rclpy.shutdown()
    (incident,) = result("g1-incident", "ls", "incidents")
    channels = json.loads(Path(incident["path"], "manifest.json").read_text())["channels"]
    assert next(channel["count"] for channel in channels if channel["topic"] == "/imu") > 0


def unitree_types():
    """ROS can subscribe to a G1's and a Go2's state, with no unitree_ros2."""
    import rclpy

    from g1_flight_recorder.nodes.transport.ros import message_class

    rclpy.init()
    node = rclpy.create_node("listener")
    for package in ("unitree_hg", "unitree_go"):
        node.create_subscription(message_class(f"{package}/msg/LowState"), package, lambda _: None, 1, raw=True)
        assert "MotorState" in installed_definition(f"{package}/msg/LowState").text
    rclpy.shutdown()


def pip_nodes():
    unitree_types()
    record("g1-incident", "record")


def colcon_nodes():
    """Everything is where `ros2 run` and `ros2 launch` look, and the recorder runs from there."""
    from ament_index_python import get_package_prefix, get_package_share_path

    share = get_package_share_path("g1_flight_recorder")
    for source in [*CHECKOUT.glob("launch/*.py"), *CHECKOUT.glob("config/**/*.*")]:
        assert (share / source.relative_to(CHECKOUT)).is_file(), source
    programs = Path(get_package_prefix("g1_flight_recorder"), "lib", "g1_flight_recorder")
    for source in CHECKOUT.glob("g1_*/nodes/[a-z]*.py"):
        assert os.access(programs / source.stem, os.X_OK), source
    unitree_types()
    record(programs / "recorder")


def demo():
    """Four nodes, the report and the replay."""
    (incident,) = result("g1-incident", "demo", "--out", "demo")["incidents"]
    assert incident["ok"] and Path(incident["report"]).is_file()
    diagnosis = json.loads(run("g1-incident", "diagnose", incident["path"], "--json", status=1).stdout)
    assert diagnosis["fell"] and diagnosis["causes"]
    assert result("g1-incident", "parity", incident["path"])["ok"]
    assert result("g1-incident", "replay", incident["path"])["ok"]


if __name__ == "__main__":
    assert CHECKOUT not in Path(g1_flight_recorder.cli.__file__).parents, "This is the checkout, not an install."
    with claim_domain() as domain:
        confine(os.environ, domain)
        for job in sys.argv[1:]:
            globals()[job.replace("-", "_")]()
            print(f"{job}: passed", flush=True)
