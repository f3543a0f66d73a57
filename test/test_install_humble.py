"""The nodes on this rclpy, cut down to what Humble's gives."""

import os
import subprocess

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.replay import verify_with_parity
from support.demos import DEMO

# From the humble branch of rclpy: subscription.cpp gives two times and no more, and the events are in qos_event.py.
LIKE_HUMBLE = """
import sys

if any(".nodes." in argument for argument in sys.orig_argv):
    import rclpy.executors, rclpy.node
    from rclpy.impl.implementation_singleton import rclpy_implementation

    take = rclpy_implementation.Subscription.take_message

    def take_with_times_only(*arguments):
        taken = take(*arguments)
        return taken and (taken[0], {key: taken[1][key] for key in ("source_timestamp", "received_timestamp")})

    rclpy_implementation.Subscription.take_message = take_with_times_only
    if "rclpy.event_handler" in sys.modules:
        sys.modules["rclpy.qos_event"], sys.modules["rclpy.event_handler"] = sys.modules["rclpy.event_handler"], None
"""


def test_the_demo_is_whole_without_sequence_numbers_and_says_that_losses_are_unknown(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LIKE_HUMBLE)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    command = [*DEMO, "--fault", "nan-action", "--out", tmp_path / "out"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    (path,) = (tmp_path / "out").glob("[!.]*")
    manifest = open_bundle(path).manifest
    assert (manifest.status, manifest.trigger.first_reason) == ("complete", "non_finite")
    assert {gate.status for gate in verify_with_parity(path).gates.values()} == {"pass"}
    (imu,) = [channel for channel in manifest.channels if channel.topic == "/imu"]
    assert imu.count > 0 and imu.lost is None
