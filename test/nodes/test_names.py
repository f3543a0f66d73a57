"""Parameters, namespaces and remapping, on the real nodes."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import yaml
from rcl_interfaces.srv import DescribeParameters, ListParameters
from sensor_msgs.msg import Imu

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.msg import Authority, IncidentCommitted, RecorderStatus
from g1_flight_recorder.sim import assets
from support import guards
from support.ros import NodeProcess, probe

ROOT = Path(__file__).parents[2]
MODULES = {path.stem: f"{path.parts[-3]}.nodes.{path.stem}" for path in sorted(ROOT.glob("g1_*/nodes/[a-z]*.py"))}
EVERYONES = {"/clock", "/diagnostics", "/parameter_events", "/rosout"}
PROGRAM = [sys.executable, "-m", "g1_flight_recorder.cli"]
PROFILE = {
    "pre_window_s": 100,
    "post_window_s": 0.1,
    "channels": [{"topic": "/imu"}],
    "guards": {"base_tilt": {}},
    "authority": {"mode": "active"},
}


@pytest.fixture(scope="class")
def watcher(tmp_path_factory):
    """A probe beside every node that there is, each with its module's name, in /every."""
    folder = tmp_path_factory.mktemp("every_node")
    needs = {
        "lane": {"scene": "g1_flight_recorder.replay.lane:g1"},
        "relay": {"socket": f"@{folder}"[-100:]},
        "shadow": {"policy": str(assets.fetch(assets.POLICY))},
        "simulator": {"patience_s": 0},
    }
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(
                NodeProcess(module, folder, "-r", "__ns:=/every", "-r", f"__node:={name}", **needs.get(name, {}))
            )
            for name, module in MODULES.items()
        ]
        yield stack.enter_context(probe("/every"))
        for node in nodes:
            node.process.terminate()
        assert [node.log for node in nodes if node.process.wait(120)] == []


@pytest.mark.parametrize("name", MODULES)
class TestEveryNode:
    def test_it_lists_its_parameters_and_each_has_a_description(self, watcher, name):
        def ask(kind, service, **fields):
            return watcher.call(watcher.node.create_client(kind, f"{name}/{service}"), kind.Request(**fields))

        names = set(ask(ListParameters, "list_parameters").result.names) - {"start_type_description_service"}
        described = ask(DescribeParameters, "describe_parameters", names=sorted(names)).descriptors
        assert names > {"use_sim_time"}
        assert {item.name for item in described if item.description and item.read_only} == names

    def test_its_topics_and_services_are_under_its_namespace(self, watcher, name):
        def own_names():
            kinds = ("publisher", "subscriber", "service", "client")
            lookups = (getattr(watcher.node, f"get_{kind}_names_and_types_by_node") for kind in kinds)
            found = {found for lookup in lookups for found, _ in lookup(name, "/every")}
            return {item for item in found - EVERYONES if not item.startswith(f"/every/{name}/")}

        watcher.wait(lambda: (name, "/every") in watcher.node.get_node_names_and_namespaces(), name)
        assert [item for item in watcher.wait(own_names, name) if not item.startswith("/every/")] == []


class Robot:
    """An IMU whose gyroscope always reads `mark`, and what its recorder and authority say."""

    def __init__(self, both, namespace, topic, mark):
        self.mark, self.tilt = mark, 0.0
        self.imu = both.publisher(Imu, f"{namespace}/{topic}", matched=False)
        self.said = both.collect(Authority, f"{namespace}/authority")
        self.statuses = both.collect(RecorderStatus, f"{namespace}/recorder_status")
        self.commits = both.collect(IncidentCommitted, f"{namespace}/incident_committed")

    def publish(self):
        self.imu.publish(guards.imu(0, self.tilt, self.mark)[3])

    def is_ready(self):
        recorded = self.statuses and self.statuses[-1].channels[0].received
        return recorded and self.said and self.said[-1].state == Authority.GRANTED


@contextmanager
def running(*arguments, cwd):
    with subprocess.Popen([*PROGRAM, *arguments], cwd=cwd, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


def test_two_robots_in_one_domain_do_not_mix(tmp_path):
    """The second also has a topic and a service remapped. ROS applies one rule to a name, so `other` is never read."""
    (tmp_path / "both.yaml").write_text(yaml.safe_dump(PROFILE))
    remaps = ["--ros-args", "-r", "imu:=torso", "-r", "torso:=other", "-r", "freeze_incident:=keep"]
    first = ["--profile", "both.yaml", "--namespace", "/first", "--out", "first"]
    second = ["--profile", "both.yaml", "--namespace", "/second", "--out", "second", *remaps]
    with probe() as both, running("record", *first, cwd=tmp_path), running("record", *second, cwd=tmp_path):
        one, two = Robot(both, "/first", "imu", 0.25), Robot(both, "/second", "torso", 0.5)

        def wait(condition, what):
            return both.wait(condition, what, each=lambda: (one.publish(), two.publish()))

        def result(*arguments):
            with running(arguments[0], "--json", *arguments[1:], cwd=tmp_path) as process:
                wait(lambda: process.poll() is not None, arguments[0])
                return json.load(process.stdout)

        wait(lambda: one.is_ready() and two.is_ready(), "both robots")
        # The doctor gives discovery a few seconds, which a busy machine can miss.
        assert wait(lambda: result("doctor", "--duration", "0.5", *second)["channels"][0]["publishers"], "doctor") == 1

        two.tilt = 1.5
        wait(lambda: two.commits, "the second's fall")
        assert result("freeze", "--namespace", "/first", "--wait", "--timeout", "120")["ok"]
        assert Authority.REVOKED not in {said.state for said in one.said}
        one.tilt = 1.5
        wait(lambda: len(one.commits) == 2, "the first's fall")

    for name, robot, reasons in (("first", one, ["manual", "base_tilt"]), ("second", two, ["base_tilt"])):
        bundles = [open_bundle(commit.path) for commit in robot.commits]
        assert {bundle.path for bundle in bundles} == set((tmp_path / name).glob("[!.]*"))
        assert [reason.reason for bundle in bundles for reason in bundle.manifest.trigger.reasons] == reasons
        for bundle in bundles:
            assert np.unique([imu.angular_velocity.x for imu in bundle.signals.messages("imu")]).tolist() == [
                robot.mark
            ]
