"""`record`, `freeze` and `doctor` on each transport, while their processes are killed and stalled."""

import json
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from sensor_msgs.msg import Imu

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.msg import Authority, IncidentCommitted, RecorderStatus
from g1_flight_recorder.policy.deployments.kept import deployment_of_bundle
from g1_flight_recorder.sim import assets
from support.ros import interface_args, probe

pytestmark = pytest.mark.slow

PROFILE = """
pre_window_s: 0.5
post_window_s: 0.2
slack_s: 0.2
history_s: 100
robot: {name: g1_29dof}
channels: [{topic: /imu, type: sensor_msgs/msg/Imu, rate_hz: 10, best_effort: true}]
guards: {base_tilt: {limit: 1.0}, gyro: {limit: 6}}
"""


class Lab:
    def __init__(self, node, record, folder, interface):
        self.node, self.record, self.folder, self.interface = node, record, folder, interface
        self.imu = Imu()
        self.imu.orientation.w = 1.0
        self.publisher = node.publisher(Imu, "imu")
        self.statuses = node.collect(RecorderStatus, "recorder_status")
        self.commits = node.collect(IncidentCommitted, "incident_committed")
        self.heartbeats = node.collect(Authority, "authority")

    def wait(self, condition, what=""):
        return self.node.wait(condition, what, lambda: (self.publisher.publish(self.imu), time.sleep(0.005)))

    def wait_for_guards(self, state, count=2):
        seen = len(self.heartbeats)
        self.wait(lambda: any(list(m.guard_states).count(state) == count for m in self.heartbeats[seen:]), "guards")

    def process(self, name):
        def find():
            with suppress(psutil.Error):
                children = psutil.Process(self.record.pid).children()
                return next((c for c in children if f"g1_flight_recorder.nodes.{name}" in c.cmdline()), None)

        return self.wait(find, name)

    def run(self, *words, across=False):
        """With `across`, the command is on the other transport than the recorder."""
        options = interface_args((None if self.interface else "lo") if across else self.interface)
        command = ["g1-incident", *words, *options, "--namespace", self.node.node.get_namespace(), "--json"]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE) as process:
            self.wait(lambda: process.poll() is not None, words[0])
            return process.returncode, json.load(process.stdout)

    def says_no_guard_watches(self):
        return any("no guard is watching" in problem for problem in self.statuses[-1].problems)


@pytest.fixture(scope="module")
def lab(interface, tmp_path_factory):
    folder = tmp_path_factory.mktemp("record")
    (folder / "lab.yaml").write_text(PROFILE)
    command = ["g1-incident", "record", "--profile", "lab.yaml", "--deploy", assets.fetch(assets.POLICY)]
    command += [*interface_args(interface), "--namespace", namespace := f"/command_{interface}"]
    with subprocess.Popen(command, cwd=folder) as record, probe(namespace) as node:
        try:
            lab = Lab(node, record, folder, interface)
            lab.wait(lambda: lab.statuses and lab.statuses[-1].channels[0].seconds_held > 2.5, "the history")
            lab.wait_for_guards(1)
            yield lab
        finally:
            record.terminate()
    assert record.returncode == 0


def test_freeze_takes_its_t0_from_its_own_start_and_the_bundle_finds_its_deployment(lab):
    before_ns = time.monotonic_ns()
    status, reply = lab.run("freeze", "--ago", "2", "--wait", "--timeout", "100")
    bundle = open_bundle(reply["path"])
    window, (reason,) = bundle.manifest.window, bundle.manifest.trigger.reasons
    assert (status, reason.inferred) == (0, False)
    assert before_ns - 2 * 10**9 <= window.t0_ns < before_ns
    assert deployment_of_bundle(bundle).sha256 == bundle.manifest.profile.deploy_sha256


def test_freeze_from_the_other_transport_exits_with_1_when_a_gate_failed(lab):
    status, reply = lab.run("freeze", "--ago", "3600", "--wait", "--timeout", "100", across=True)
    assert (status, reply["ok"], "pre_window_completeness" in reply["failed_gates"]) == (1, False, True)


def test_an_authority_that_hangs_is_reported_and_one_that_dies_comes_back(lab):
    def doctor():  # On a busy machine, discovery can outlast the doctor's patience.
        status, report = lab.run("doctor", "--profile", "lab.yaml", "--duration", "0.5")
        checks = {check["name"]: check for check in report["computer"]}
        return checks["recorder"]["running"] and (status, checks)

    (authority := lab.process("authority")).send_signal(signal.SIGSTOP)
    try:
        lab.wait(lab.says_no_guard_watches, "the problem")
        status, checks = lab.wait(doctor, "a doctor that has found the recorder")
    finally:
        authority.kill()
    assert (status, checks["authority"]["status"]) == (1, "problem")
    lab.wait(lambda: not lab.says_no_guard_watches(), "the new authority")
    lab.wait_for_guards(1)


@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=["stall", "restart"])
def test_a_fall_while_the_recorder_is_away_is_one_incident_from_its_first_trip(lab, number):
    known, seen = len(lab.commits), len(lab.statuses)
    lab.wait(lambda: any(status.channels[0].seconds_held > 0.5 for status in lab.statuses[seen:]))
    (recorder := lab.process("recorder")).send_signal(number)
    lab.imu.angular_velocity.x = 9.0
    lab.wait_for_guards(2, count=1)
    lab.imu.orientation.x = lab.imu.orientation.w = 0.5**0.5
    lab.wait_for_guards(2)
    if number == signal.SIGSTOP:
        beats = len(lab.heartbeats)
        lab.wait(lambda: len(lab.heartbeats) > beats + 25, "the rings' time to pass")
        recorder.send_signal(signal.SIGCONT)
    bundle = open_bundle(lab.wait(lambda: lab.commits[known:], "the commit")[0].path)
    reasons = [reason.reason for reason in bundle.manifest.trigger.reasons]
    assert [reason for reason in reasons if reason != "recorder_crash"] == ["gyro", "base_tilt"]
    assert (reasons[0], bundle.signals["tilt"].time_s[0] < -0.3) == ("gyro", True)
    lab.imu.angular_velocity.x, lab.imu.orientation.x, lab.imu.orientation.w = 0.0, 0.0, 1.0
    lab.wait_for_guards(1)
