"""The G1's profile and the tap, beside programs that speak Cyclone DDS 0.10.2 and know nothing of ROS."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
import yaml
from std_srvs.srv import Trigger

from g1_common.fastdds import OLD_VARIABLE, VARIABLE
from g1_flight_recorder.bundle import verify
from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.message_codes import SOURCE_BASELINE, SOURCE_CANDIDATE
from g1_flight_recorder.msg import Authority, GuardEvent
from g1_flight_recorder.policy.onnx_policy import OnnxPolicy
from g1_flight_recorder.resources import share_dir
from g1_flight_recorder.robots.remote import chord_mask
from g1_flight_recorder.signals.inferred_ack import infer_acks
from g1_flight_recorder.sim import assets
from support import cyclone, unitree_types
from support.g1_run import g1_run
from support.ros import NodeProcess, RecorderProcess, probe
from support.waiting import wait_until


@pytest.fixture(scope="module")
def run_file(tmp_path_factory):
    cyclone.require()
    np.savez(path := tmp_path_factory.mktemp("g1") / "run.npz", **g1_run())
    return path


@pytest.fixture(scope="module")
def environment(run_file):
    """For our nodes: Unitree's types, and an address that a Cyclone on lo accepts."""
    profiles = str(share_dir("config") / "dds" / "loopback.xml")
    return unitree_types.with_types(os.environ) | dict.fromkeys((VARIABLE, OLD_VARIABLE), profiles)


def patient_profile(**changes):
    """The shipped profile, with time limits that a busy machine can't trip."""
    profile = yaml.safe_load((share_dir("config") / "g1_29dof.yaml").read_text())
    profile |= {"pre_window_s": 1, "post_window_s": 1, "slack_s": 20, "authority": {"lease_s": 60}}
    profile["channels"][0]["max_bytes"] = "30 MB"
    profile["guards"] |= {"stale_sensor": {"limit_s": 100, "frozen_s": None}, "deadline_miss": {"limit_s": 100}}
    # These two see the fall too. Which guard is first would then depend on the messages that were lost.
    profile["guards"] |= {"joint_speed": False, "gyro": False, "battery": {"lacks_input": True}}
    return profile | changes


class Lab(ExitStack):
    """The robot, the recorder, and whichever other nodes are started."""

    def __init__(self, run_file, environment, directory):
        super().__init__()
        self.run_file, self.environment, self.directory = run_file, environment, directory

    def start_robot(self):
        self.robot = self.enter_context(cyclone.start("robot", self.run_file))

    def start_recorder(self, profile):
        self.probe = self.enter_context(probe())
        self.recorder = self.enter_context(RecorderProcess(self.probe, self.directory, profile, env=self.environment))
        self.wait_for_states(1)

    def start_controller(self):
        self.authority = self.probe.collect(Authority, "authority")
        self.events = self.probe.collect(GuardEvent, "guard_event", 1000)
        for node, parameters in {"authority": {"profile": str(self.directory / "profile.yaml")}, "relay": {}}.items():
            module = f"g1_flight_recorder.nodes.{node}"
            self.enter_context(NodeProcess(module, self.directory, env=self.environment, **parameters))
        self.controller = self.enter_context(cyclone.start("controller", self.run_file, assets.fetch(assets.POLICY)))
        self.recorder.wait(lambda: self.controller.ask()["has_state"], "the robot's state in the controller")
        self.wait_for_guards(GuardEvent.OK, "base_tilt", "deadline_miss", "lease_expired", "human_stop")

    def guard(self, name):
        latest = self.authority[-1] if self.authority else None
        return latest and latest.guard_states[latest.guard_names.index(name)]

    def wait_for_guards(self, state, *names):
        self.recorder.wait(lambda: all(self.guard(name) == state for name in names), f"{names} in state {state}")

    def wait_for_states(self, count):
        wanted = self.recorder.channel("/lowstate").received + count
        self.recorder.wait(lambda: self.recorder.channel("/lowstate").received >= wanted, "states")

    def next_bundle(self, **settings):
        known = len(self.recorder.commits)
        self.robot.ask(**settings)
        return self.recorder.bundle(
            self.recorder.wait(lambda: self.recorder.commits[known:], "a commit")[0].incident_id
        )


@pytest.fixture
def lab(run_file, environment, tmp_path):
    with Lab(run_file, environment, tmp_path) as lab:
        lab.start_robot()
        yield lab


@pytest.fixture(scope="module")
def day(run_file, environment, tmp_path_factory):
    """One run with the default actions: someone saves a moment, presses stop, and then the robot falls."""
    with Lab(run_file, environment, tmp_path_factory.mktemp("day")) as lab:
        lab.start_robot()
        lab.start_recorder(patient_profile())
        lab.start_controller()
        for topic in ("/lowstate", "/policy_step"):
            lab.recorder.wait(lambda topic=topic: lab.recorder.channel(topic).seconds_held > 1.5, topic)
        lab.quiet_before = not (lab.recorder.commits or lab.recorder.status.open_incidents)
        lab.saved = lab.next_bundle(buttons=chord_mask("F1"))
        lab.stopped = lab.next_bundle(buttons=chord_mask("L2+B"))
        lab.fall = lab.next_bundle(buttons=0, fall=True)
        node = lab.probe.node
        ours = [name for name in node.get_node_names() if name in ("flight_recorder", "authority", "relay")]
        lab.published = {name: dict(node.get_publisher_names_and_types_by_node(name, "/")) for name in ours}
        assert lab.controller.end() == 0
        lab.wait_for_guards(GuardEvent.UNAVAILABLE, "lease_expired")
    return lab


def test_walking_makes_no_incident(day):
    assert day.quiet_before


def test_the_chords_and_the_fall_each_give_a_bundle_that_verifies(day):
    bundles = (day.saved, day.stopped, day.fall)
    assert [b.manifest.trigger.first_reason for b in bundles] == ["save_button", "human_stop", "base_tilt"]
    for bundle in bundles:
        assert (verdict := verify(bundle.path)).ok, verdict.gates


def test_the_signals_are_the_simulators_own_values(day):
    simulated = {row.tobytes() for row in g1_run()["joints"][:, 0].astype(np.float32)}
    assert {row.tobytes() for row in day.fall.signals["joint_position"].values} <= simulated
    tilt = day.fall.signals["tilt"]
    assert tilt.values[0] < 1.0 < tilt.values[tilt.time_s > 0].max()


def test_what_the_robot_cannot_tell_is_not_shown_as_ok(day):
    guards = day.fall.manifest.guards
    assert [guards[name].at_trigger for name in ("base_height", "lateral_velocity")] == ["unavailable"] * 2


def test_the_tick_has_an_offset_and_the_acks_are_marked_inferred(day):
    (clock,) = [clock for clock in day.saved.manifest.clocks if clock.topic == "/lowstate"]
    assert clock.status == "estimated"
    assert clock.uncertainty_ns >= 10**6
    acks = infer_acks(day.saved.signals)
    assert acks.inferred
    assert np.nanmean(acks.values[:, 0]) > 0.5


def test_the_tap_gives_lineage_that_the_policy_reproduces(day):
    policy = assets.fetch(assets.POLICY)
    assert day.fall.manifest.identity.candidate.checkpoint_sha256 == checkpoint_sha256(policy)
    steps = day.fall.signals.messages("policy_step")
    assert {(step.inputs[0].topic, step.inputs[0].clock_id) for step in steps} == {("/lowstate", "g1_tick")}
    again = OnnxPolicy(policy)
    np.testing.assert_allclose([again(s.observation) for s in steps], [s.raw_action for s in steps], atol=1e-6)


def test_nothing_is_published_to_the_robot_and_nothing_is_revoked(day):
    assert len(day.published) == 3
    packages = {kind.partition("/")[0] for topics in day.published.values() for (kind,) in topics.values()}
    assert packages <= {"g1_flight_recorder", "rcl_interfaces", "diagnostic_msgs"}
    assert Authority.REVOKED not in {message.state for message in day.authority}
    assert {event.action for event in day.events} == {"record"}


def test_the_arbiter_falls_back_and_the_authority_hears_of_it_through_the_relay(lab):
    lab.start_recorder(patient_profile(authority={"mode": "active", "owner": "sdk_walk", "lease_s": 60}))
    lab.start_controller()
    wait, ask = lab.recorder.wait, lab.controller.ask
    wait(lambda: ask()["source"] == SOURCE_CANDIDATE, "the grant")
    ask(nan=True)
    assert ask()["source"] == SOURCE_BASELINE
    revocation = wait(lambda: [message for message in lab.authority if message.state == Authority.REVOKED])[0]
    assert revocation.reason == "non_finite"
    wait(lambda: ask(nan=False)["epoch"] >= revocation.epoch, "the revocation in the controller")
    assert ask()["source"] == SOURCE_BASELINE
    assert wait(lambda: lab.recorder.commits, "a commit")[0].first_reason == "non_finite"
    rearm = lab.probe.node.create_client(Trigger, "rearm")
    wait(lambda: lab.probe.call(rearm, Trigger.Request()).success, "the re-arm")
    wait(lambda: ask()["source"] == SOURCE_CANDIDATE, "the second grant")


@pytest.mark.parametrize(
    ("profile", "held_back"),
    [("g1_29dof", False), ({"channels": [{"topic": "/lowstate"}]}, True)],
    ids=["the shipped profile", "read reliably"],
)
def test_a_stopped_recorder_holds_a_reliable_publisher_back_only_if_it_reads_reliably(lab, profile, held_back):
    lab.start_recorder(profile)
    lab.recorder.process.send_signal(signal.SIGSTOP)
    wanted = lab.robot.ask()["sent"] + 2000
    lab.probe.wait(lambda: (counts := lab.robot.ask())["sent"] > wanted or counts["held_back"])
    assert bool(lab.robot.ask()["held_back"]) is held_back


def test_a_wrap_and_a_restart_of_the_tick_leave_the_clock_coherent(lab):
    lab.robot.ask(tick=2**32 - 100, ticking=False)
    lab.start_recorder(patient_profile(pre_window_s=100, post_window_s=0))
    lab.robot.ask(ticking=True)
    lab.wait_for_states(2500)
    lab.robot.ask(tick=0)
    lab.wait_for_states(1200)
    bundle = lab.recorder.bundle(lab.recorder.freeze().incident_id)
    assert verify(bundle.path).gates["clock_coherence"].status == "pass"
    assert len([clock for clock in bundle.manifest.clocks if clock.topic == "/lowstate"]) == 2


def test_the_doctor_measures_the_robot_and_notices_the_wrong_profile(lab):
    command = ["g1-incident", "doctor", "--profile", "g1_23dof", "--duration", "1", "--json"]

    def doctor():  # On a busy machine, discovery can outlast the doctor's patience.
        done = subprocess.run(command, env=lab.environment, cwd=lab.directory, capture_output=True, check=False)
        return json.loads(done.stdout)["channels"][0]["measured_hz"] and done

    done = wait_until(doctor, "a doctor that has found the robot")
    state = (report := json.loads(done.stdout))["channels"][0]
    assert (done.returncode, report["ok"]) == (1, False)
    assert (state["offered_qos"], state["subscribed_qos"]) == (["reliable"], "best effort")
    assert state["clock"]["uncertainty_ns"] >= 10**6
    assert "Use the profile g1_29dof." in [finding["advice"] for finding in state["findings"]]
    assert {guard["name"]: guard["state"] for guard in report["guards"]}["base_height"] == "unavailable"
    assert not list(lab.directory.iterdir())
