"""Real nodes for tests: a recorder in its own process, and a node in this one to talk to it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import rclpy
import yaml
from diagnostic_msgs.msg import KeyValue
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.cli._ros import parameter_args
from g1_flight_recorder.msg import IncidentCommitted, RecorderStatus
from g1_flight_recorder.recorder.workspace import store_key
from g1_flight_recorder.srv import FreezeIncident
from support.waiting import wait_until

LATCHED = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class Probe:
    """A node of the test's own. It spins while it waits."""

    def __init__(self, node, executor):
        self.node, self.executor = node, executor

    def wait(self, condition, what="", each=None):
        """Spin until `condition` gives something true, calling `each` between tries."""

        def pause():
            if each:
                each()
            self.executor.spin_once(timeout_sec=0.01)

        return wait_until(condition, what, pause=pause)

    def collect(self, kind, topic, qos=LATCHED):
        messages = []
        self.node.create_subscription(kind, topic, messages.append, qos)
        return messages

    def publisher(self, kind, topic, qos=5000, *, matched=True):
        publisher = self.node.create_publisher(kind, topic, qos)
        if matched:
            self.wait(publisher.get_subscription_count, f"a subscriber on {topic}")
        return publisher

    def call(self, client, request):
        """Ask until there is an answer, since DDS can lose a new client's first. The request must bear repeating."""
        futures, sent_s = [], [0.0]

        def ask():
            if time.monotonic() - sent_s[0] > 3 and client.service_is_ready():
                futures.append(client.call_async(request))
                sent_s[0] = time.monotonic()

        return self.wait(lambda: next((f.result() for f in futures if f.done()), None), client.srv_name, each=ask)


class TopicCalls:
    """Calls a service by its topics, which is the only way to a node on plain DDS."""

    def __init__(self, probe, name):
        self.probe, self.name, self.replies = probe, name, probe.collect(KeyValue, f"{name}/_reply")
        self.requests = probe.node.create_publisher(KeyValue, f"{name}/_request", 10)

    def __call__(self, **fields):
        request, sent_s = KeyValue(key=uuid.uuid4().hex, value=json.dumps(fields)), [0.0]

        def ask():
            if time.monotonic() - sent_s[0] > 3 and self.requests.get_subscription_count():
                self.requests.publish(request)
                sent_s[0] = time.monotonic()

        answers = self.probe.wait(lambda: [reply for reply in self.replies if reply.key == request.key], self.name, ask)
        return SimpleNamespace(**json.loads(answers[0].value))


def interface_args(interface):
    return ["--interface", interface] if interface else []


@contextmanager
def probe(namespace="/"):
    context = rclpy.Context()
    rclpy.init(args=[], context=context)
    node = rclpy.create_node(f"probe_{uuid.uuid4().hex[:8]}", namespace=namespace, context=context)
    executor = SingleThreadedExecutor(context=context)
    executor.add_node(node)
    try:
        yield Probe(node, executor)
    finally:
        executor.shutdown()
        node.destroy_node()
        rclpy.shutdown(context=context)


class NodeProcess:
    """`python -m MODULE --ros-args ...`, with its output in a file. As a context manager it is killed at the end."""

    def __init__(self, module, log_dir, *args, env=None, interface=None, **parameters):
        self.log_path = log_dir / f"{module.rpartition('.')[2]}-{uuid.uuid4().hex[:6]}.log"
        with self.log_path.open("wb") as log:
            command = [sys.executable, "-m", module, *interface_args(interface), *parameter_args(**parameters), *args]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=log_dir, env=env)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(timeout=120)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        self.stop(signal.SIGKILL)
        if kind:
            print(self.log)


class RecorderProcess(NodeProcess):
    """A recorder that is ready, writing to `tmp_path/out`. `profile` is a dict, a name or None."""

    def __init__(self, probe, tmp_path, profile=None, *args, out=None, **parameters):
        if isinstance(profile, dict):
            (tmp_path / "profile.yaml").write_text(yaml.safe_dump(profile))
            profile = str(tmp_path / "profile.yaml")
        self.probe, self.out = probe, out or tmp_path / "out"
        super().__init__(
            "g1_flight_recorder.nodes.recorder",
            tmp_path,
            *args,
            profile=profile,
            output_dir=str(self.out),
            **parameters,
        )
        self.statuses = probe.collect(RecorderStatus, "recorder_status")
        self.commits = probe.collect(IncidentCommitted, "incident_committed")
        self.client = probe.node.create_client(FreezeIncident, "freeze_incident")
        self.on_topics = parameters.get("interface") and TopicCalls(probe, "freeze_incident")
        try:
            self.wait(lambda: "To freeze" in self.log and self.statuses, "the recorder's start")
        except BaseException:
            self.__exit__(True)
            raise

    @property
    def status(self):
        return self.statuses[-1]

    def channel(self, topic):
        return next(channel for channel in self.status.channels if channel.topic == topic)

    def writer(self):
        """The writer process."""
        alive = lambda: [c for c in psutil.Process(self.process.pid).children() if c.status() != "zombie"]  # noqa: E731
        return self.wait(alive, "the writer")[0]

    def wait(self, condition, what="", each=None):
        def or_dead():
            result = condition()
            assert result or self.process.poll() is None, self.log
            return result

        return self.probe.wait(or_dead, what, each)

    def freeze(self, **fields):
        fields = {"request_id": uuid.uuid4().hex} | fields
        if self.on_topics:
            return self.on_topics(**fields)
        return self.probe.call(self.client, FreezeIncident.Request(**fields))

    def bundle(self, incident_id, each=None):
        """The bundle, once its commit is announced."""
        self.wait(lambda: any(commit.incident_id == incident_id for commit in self.commits), incident_id, each)
        return open_bundle(self.out / incident_id)

    def __exit__(self, kind, *_):
        super().__exit__(kind)
        shutil.rmtree(os.path.join("/dev/shm", f"g1_flight_recorder-{store_key(self.out)}"), ignore_errors=True)
