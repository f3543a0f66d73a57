"""`g1-incident demo`, with every node in a process of its own."""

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

from g1_common.files import sha256_file
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.cdr.encode import stamp_ns
from g1_flight_recorder.message_codes import GRANTED, REVOKED, SOURCE_BASELINE, SOURCE_CANDIDATE, SOURCE_DAMPING
from g1_flight_recorder.profile import load_profile
from g1_flight_recorder.recorder.workspace import store_key
from g1_flight_recorder.replay import verify_with_parity
from g1_flight_recorder.replay.physics import replay
from g1_flight_recorder.sim.faults import FAULTS
from g1_flight_recorder.sim.topics import TYPES
from support.demos import DEMO, computed_bundle, demo_bundle, demo_run
from support.ros import NodeProcess
from support.waiting import wait_until

PHYSICS = {"base_tilt", "base_height", "lateral_velocity"}
FIRST_REASONS = {
    "push": PHYSICS,
    "weak-knee": PHYSICS,
    "sensor-delay": PHYSICS,
    "sensor-dropout": {"stale_sensor"},
    "policy-stall": {"deadline_miss"},
    "nan-action": {"non_finite"},
    "arm-runaway": {"command_envelope"},
    "second-controller": {"ownership_conflict"},
    "link-loss": {"lease_expired"},
    "stop-button": {"human_stop"},
}


@pytest.mark.parametrize("fault", FIRST_REASONS)
def test_each_fault_gives_one_whole_bundle_with_the_right_first_reason(tmp_path_factory, fault):
    path = demo_bundle(tmp_path_factory, fault)
    bundle = open_bundle(path)
    assert bundle.manifest.trigger.first_reason in FIRST_REASONS[fault]
    assert bundle.manifest.status == "complete"
    assert {gate.status for gate in verify_with_parity(path).gates.values()} == {"pass"}
    assert 4e9 <= FAULTS[fault].start_ns <= bundle.signals.t0_ns <= FAULTS[fault].start_ns + 2e9
    steps_s = bundle.signals["tick"].time_s
    assert steps_s[0] <= -2.98
    assert steps_s[-1] > 1.98


def test_a_walk_with_no_fault_gives_no_bundle(tmp_path_factory):
    demo = demo_run(tmp_path_factory, "none")
    assert demo.bundles == []
    assert "walked for 10 s" in demo.stdout


def test_another_robot_runs_its_own_deployment_which_its_bundle_then_finds(tmp_path, test_data):
    deploy = test_data / "policies/cpp_deploy_go2"
    done = subprocess.run([*DEMO, "--deploy", deploy, "--out", tmp_path, "--json"], capture_output=True, check=True)
    (incident,) = json.loads(done.stdout)["incidents"]
    assert (incident["ok"], incident["diagnosis"]["causes"][0]["cause"]) == (True, "push")
    result = replay(incident["path"], from_s=-0.3, until_s=0.1)
    assert (result.deployment, [loop.ok for loop in result.loops]) == (deploy.name, [True, True])


def test_the_demo_prints_the_reason_gates_path_and_diagnosis_and_leaves_its_policy(tmp_path_factory):
    demo = demo_run(tmp_path_factory)
    (path,) = demo.bundles
    bundle = open_bundle(path)
    (report,) = demo.out.glob(".reports/*.html")
    for text in (bundle.manifest.trigger.first_reason, *verify_with_parity(path).gates, str(path), str(report)):
        assert text in demo.stdout
    assert "the fault push begins" in demo.stderr
    assert "push" in demo.stdout.rpartition(str(report))[2].strip().partition("\n")[0].lower()
    assert demo.policy.parent.name == sha256_file(demo.policy) == bundle.signals.identity.candidate.checkpoint_sha256


def test_the_window_has_every_frame_and_each_tick_names_its_records_and_ack(tmp_path_factory):
    signals = open_bundle(demo_bundle(tmp_path_factory)).signals
    counts = [int((signals[name].time_s <= 0).sum()) for name in ("tick", "tilt", "joint_torque", "foot_force")]
    assert counts == [150, 1500, 1500, 150]
    acks = {ack.tick: ack for ack in signals.messages("ack")}
    for step in signals.messages("policy_step"):
        assert [(record.topic, record.capture_ns) for record in step.inputs] == [
            (topic, stamp_ns(step)) for topic in ("/imu", "/joint_states")
        ]
        assert acks[step.tick].physics_step == 10 * step.tick
        np.testing.assert_array_equal(acks[step.tick].position, step.applied_action)
    assert set(np.diff([keyframe.tick for keyframe in signals.messages("keyframe")])) == {5}


@pytest.mark.parametrize("fault", ["push", "second-controller"])
def test_the_nodes_give_exactly_what_one_process_computes(tmp_path_factory, fault):
    """That process knows nothing of real time, so the machine's load can't have changed the incident."""

    def story(path):
        signals = open_bundle(path).signals
        states = [(stamp_ns(each), each.state.tolist()) for each in signals.messages("keyframe")]
        return states, [(stamp_ns(event), event.guard) for event in signals.messages("guard_event") if event.request_id]

    (recorded,) = demo_run(tmp_path_factory, fault).bundles
    assert story(recorded) == story(computed_bundle(tmp_path_factory, fault))


@pytest.mark.parametrize(
    ("fault", "fallback", "source", "result"),
    [
        ("arm-runaway", "baseline", SOURCE_BASELINE, "settled_upright"),
        ("link-loss", "baseline", SOURCE_BASELINE, "settled_upright"),
        ("push", "damp", SOURCE_DAMPING, "settled_fallen"),
    ],
)
def test_acceptance_7_one_incident_covers_the_violation_the_revocation_and_what_followed(
    tmp_path_factory, fault, fallback, source, result
):
    bundle = open_bundle(demo_bundle(tmp_path_factory, fault))
    signals, reason = bundle.signals, bundle.manifest.trigger.first_reason
    trip = next(event for event in signals.messages("guard_event") if event.request_id)
    assert (trip.guard, stamp_ns(trip)) == (reason, signals.t0_ns)

    said = signals.messages("authority")
    revocation = next(message for message in said if message.state == REVOKED)
    assert said[0].state == GRANTED
    assert (revocation.reason, revocation.fallback) == (reason, fallback)
    assert 0 <= revocation.changed_ns - signals.t0_ns <= 20_000_000

    sources = signals["action_source"]
    assert set(sources.values[sources.time_s < 0]) == {SOURCE_CANDIDATE}
    assert set(sources.values[sources.time_s >= 0]) == {source}
    assert bundle.manifest.rollback.result == result
    assert (signals["base_height"].values[-1] > 0.7) == (fallback == "baseline")


def test_the_simulator_never_receives_the_nan(tmp_path_factory):
    signals = open_bundle(demo_bundle(tmp_path_factory, "nan-action")).signals
    assert np.isnan(signals["raw_action"].values).any()
    assert np.isfinite(signals["commanded_position"].values).all()


def test_the_sensor_delay_stays_below_the_stale_limit(tmp_path_factory):
    bundle = open_bundle(demo_bundle(tmp_path_factory, "sensor-delay"))
    assert 0.1 < bundle.signals["sensor_age"].values.max() < load_profile("demo").guards.stale_sensor.limit_s


@contextmanager
def walking_demo(out):
    """A demo whose robot walks, and all of its processes. The environment is that of a shell set up for a robot."""
    environment = {**os.environ, "ROS_DOMAIN_ID": "0", "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"}
    options = {"env": environment, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([*DEMO, "--fault", "none", "--out", out], **options) as demo:
        try:
            assert any("the G1 walks" in line for line in demo.stderr)
            yield demo, psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.kill()


def assert_nothing_is_left(processes, out):
    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, processes)), "the nodes to end")
    assert not list(Path("/dev/shm").glob(f"*{store_key(out)}*"))
    assert [path.name for path in out.iterdir() if not path.name.startswith(".")] == []


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_demo_that_is_stopped_leaves_nothing_behind(tmp_path, number, status):
    out = tmp_path / "out: 'a' #1"
    with walking_demo(out) as (demo, processes):
        assert len(processes) >= 4
        for process in processes:
            assert process.environ()["ROS_DOMAIN_ID"] != "0"
            assert process.environ()["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
        os.killpg(demo.pid, number)
        assert demo.wait() == status
        assert "Traceback" not in demo.stderr.read()
    assert_nothing_is_left(processes, out)


def test_a_node_that_dies_ends_the_demo_with_its_name(tmp_path):
    with walking_demo(tmp_path) as (demo, processes):
        next(process for process in processes if "g1_flight_recorder.nodes.controller" in process.cmdline()).kill()
        assert demo.wait() == 2
        assert "The demo's controller ended" in demo.stderr.read()
    assert_nothing_is_left(processes, tmp_path)


def test_a_node_that_stays_silent_ends_the_run_with_an_error(tmp_path):
    with NodeProcess("g1_flight_recorder.nodes.simulator", tmp_path, patience_s=0.3) as simulator:
        assert simulator.process.wait() == 2
        assert "The authority or the controller has been silent for 0.3 s" in simulator.log


def test_the_demo_publishes_no_topic_of_a_real_g1():
    real = {channel.topic for channel in load_profile("g1_29dof").channels if "unitree" in (channel.type or "")}
    assert "/lowcmd" in real
    assert not real & TYPES.keys()


def test_the_launch_file_runs_the_whole_system(tmp_path, monkeypatch):
    pytest.importorskip("launch.actions")
    pytest.importorskip("launch_ros")
    # A checkout has no installed executables, so they are put where launch looks.
    root, prefix = Path(__file__).parents[2], tmp_path / "install"
    for folder in ("lib/g1_flight_recorder", "share/ament_index/resource_index/packages"):
        (prefix / folder).mkdir(parents=True)
    (prefix / "share/ament_index/resource_index/packages/g1_flight_recorder").touch()
    for name in ("simulator", "controller", "authority", "recorder"):
        starter = prefix / "lib/g1_flight_recorder" / name
        starter.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m g1_flight_recorder.nodes.{name} "$@"\n')
        starter.chmod(0o755)
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(prefix), prepend=os.pathsep)
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path / "log"))
    code = (
        "import launch, sys; from launch.launch_description_sources import AnyLaunchDescriptionSource as Source;"
        "arguments = [argument.split(':=') for argument in sys.argv[2:]]; service = launch.LaunchService();"
        "include = launch.actions.IncludeLaunchDescription(Source(sys.argv[1]), launch_arguments=arguments);"
        "service.include_launch_description(launch.LaunchDescription([include])); sys.exit(service.run())"
    )
    file, out = root / "launch/demo.launch.py", tmp_path / "out"
    arguments = ["fault:=stop-button", f"output_dir:={out}", f"domain:={os.environ['ROS_DOMAIN_ID']}"]
    subprocess.run([sys.executable, "-c", code, file, *arguments], cwd=tmp_path, check=True)
    (bundle,) = out.glob("[!.]*")
    assert open_bundle(bundle).manifest.trigger.first_reason == "human_stop"
