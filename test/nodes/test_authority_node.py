"""The authority in its own process, on each transport."""

import json
import signal
import subprocess
import sys
import time
import uuid

import pytest
import yaml
from rclpy.qos import qos_profile_sensor_data
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Imu
from std_msgs.msg import Bool
from std_srvs.srv import Trigger

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.cdr.encode import stamp_ns
from g1_flight_recorder.msg import Authority, GuardEvent
from g1_flight_recorder.srv import FreezeIncident
from support import guards
from support.ros import LATCHED, NodeProcess, RecorderProcess, TopicCalls, interface_args, probe

UPRIGHT, FALLEN = guards.imu(0)[3], guards.imu(0, tilt=1.5)[3]
TILT = {
    "pre_window_s": 100,
    "post_window_s": 0.1,
    "channels": [{"topic": "/imu"}],
    "guards": {"base_tilt": {"clear_s": 0}},
    "authority": {"mode": "active"},
}
CONTROLLER = """
import sys, time
from g1_flight_recorder.safety.arbiter import Arbiter
from g1_flight_recorder.safety.tap import Policy, Tap

with Tap("walker", Policy(sys.argv[1]), arbiter=Arbiter([-1], [1]), socket=sys.argv[2]) as tap:
    while True:
        tap.decide([0.0], [0.5])
        tap.step([0.0], [0.5])
        time.sleep(0.02)
"""


@pytest.fixture
def robot(interface):
    """A probe in a namespace of its own."""
    with probe(f"/robot_{uuid.uuid4().hex[:8]}") as own:
        own.interface = interface
        own.namespace = ("-r", f"__ns:={own.node.get_namespace()}")
        # In this order, an authority whose message has come has also found the subscription to its events.
        own.events = own.collect(GuardEvent, "guard_event", 100)
        own.said = own.collect(Authority, "authority")
        yield own


def authority(robot, tmp_path, profile, **parameters):
    (tmp_path / "guards.yaml").write_text(yaml.safe_dump(profile))
    module = "g1_flight_recorder.nodes.authority"
    parameters |= {"profile": str(tmp_path / "guards.yaml"), "interface": robot.interface}
    return NodeProcess(module, tmp_path, *robot.namespace, **parameters)


def other_interface(robot):
    return None if robot.interface else "lo"


def reach(robot, state, each=None, guard_states=None):
    """The Authority message, once it has this state."""

    def latest():
        said = robot.said[-1] if robot.said else None
        return said if said and said.state == state and guard_states in (None, list(said.guard_states)) else None

    return robot.wait(latest, f"the authority's state {state}", each)


def test_it_revokes_with_no_recorder_and_the_request_keeps_its_time_until_one_comes(robot, tmp_path):
    imu = robot.publisher(Imu, "imu", qos_profile_sensor_data, matched=False)
    client = robot.node.create_client(Trigger, "rearm")
    rearm = TopicCalls(robot, "rearm") if robot.interface else lambda: robot.call(client, Trigger.Request())
    with authority(robot, tmp_path, TILT) as node:
        assert "has not seen tilt" in reach(robot, Authority.WAITING).reason
        reach(robot, Authority.GRANTED, lambda: imu.publish(UPRIGHT))
        robot.wait(lambda: robot.node.count_publishers(f"{robot.node.get_namespace()}/guard_event"))
        revocation = reach(robot, Authority.REVOKED, lambda: imu.publish(FALLEN))
        assert (revocation.reason, revocation.fallback, revocation.alpha) == ("base_tilt", "damp", 0)
        trip = robot.wait(lambda: next((event for event in robot.events if event.request_id), None))

        imu.publish(FALLEN)
        refusal = rearm()
        assert not refusal.success
        assert "base_tilt" in refusal.message
        reach(robot, Authority.REVOKED, lambda: imu.publish(UPRIGHT), [GuardEvent.OK])
        assert rearm().success
        assert reach(robot, Authority.GRANTED, lambda: imu.publish(UPRIGHT)).epoch > revocation.epoch

        with RecorderProcess(robot, tmp_path, TILT, *robot.namespace, interface=other_interface(robot)) as recorder:
            bundle = recorder.bundle(recorder.wait(lambda: recorder.commits)[0].incident_id)
        assert bundle.manifest.trigger.first_reason == "base_tilt"
        assert bundle.signals.t0_ns == stamp_ns(trip)
        assert node.stop() == 0
        assert "Traceback" not in node.log


def rearm_command(robot):
    arguments = ["rearm", "--json", "--timeout", "60", "--namespace", robot.node.get_namespace()]
    arguments += interface_args(other_interface(robot))
    done = subprocess.run(["g1-incident", *arguments], capture_output=True, text=True, check=False)
    return done.returncode, json.loads(done.stdout)


def test_a_restart_sees_the_fall_that_it_missed_and_keeps_a_revocation_until_it_is_rearmed(robot, tmp_path):
    imu = robot.publisher(Imu, "imu", qos_profile_sensor_data, matched=False)
    with authority(robot, tmp_path, TILT) as node:
        granted = reach(robot, Authority.GRANTED, lambda: imu.publish(UPRIGHT))
        robot.wait(lambda: stamp_ns(robot.said[-1]) > stamp_ns(granted), each=lambda: imu.publish(UPRIGHT))
        node.process.kill()
    with authority(robot, tmp_path, TILT) as node:
        revocation = reach(robot, Authority.REVOKED, lambda: imu.publish(FALLEN))
        hint = " ".join(["To re-arm: g1-incident rearm", *interface_args(robot.interface), "--namespace /robot_"])
        robot.wait(lambda: hint in node.log)
        node.process.kill()
    with authority(robot, tmp_path, TILT):
        reach(robot, Authority.REVOKED, lambda: imu.publish(UPRIGHT), [GuardEvent.OK])
        later = {(said.state, said.fallback, said.reason) for said in robot.said if said.epoch > revocation.epoch}
        assert later == {(Authority.REVOKED, "damp", "base_tilt")}
        code, answer = rearm_command(robot)
        assert (code, answer["accepted"]) == (0, True)
        reach(robot, Authority.GRANTED, lambda: imu.publish(UPRIGHT))


@pytest.mark.parametrize("interface", [None], indirect=True)
def test_kept_requests_come_oldest_first_and_outlast_a_recorder_that_is_stopping(robot, tmp_path):
    imu, asked = robot.publisher(Imu, "imu", qos_profile_sensor_data, matched=False), []

    def answer(request, reply):
        asked.append(request.t0_ns)
        reply.accepted, reply.message = len(asked) > 1, "Refused. The recorder is stopping."
        return reply

    with authority(robot, tmp_path, TILT):
        for _ in range(12):
            robot.wait(
                lambda: robot.said and list(robot.said[-1].guard_states) == [1], each=lambda: imu.publish(UPRIGHT)
            )
            reach(robot, Authority.REVOKED, lambda: imu.publish(FALLEN), [GuardEvent.TRIPPED])
        robot.node.create_service(FreezeIncident, "freeze_incident", answer)
        robot.wait(lambda: len(set(asked)) >= 12)
    assert asked[0] == asked[1] and list(dict.fromkeys(asked)) == sorted(set(asked))


def test_a_controller_stopped_by_sigstop_misses_its_deadline(robot, interface, tmp_path):
    profile = {
        "pre_window_s": 30,
        "post_window_s": 0.2,
        "channels": [{"topic": "/policy_step"}],
        "guards": {"deadline_miss": {"limit_s": 3}},
        "authority": {"mode": "active", "lease_s": 60},
    }
    socket = f"@{uuid.uuid4().hex}"
    (policy := tmp_path / "policy.pt").write_bytes(b"weights")
    with (
        authority(robot, tmp_path, profile),
        NodeProcess("g1_flight_recorder.nodes.relay", tmp_path, *robot.namespace, socket=socket, interface=interface),
        RecorderProcess(robot, tmp_path, profile, *robot.namespace, interface=interface) as recorder,
        subprocess.Popen([sys.executable, "-c", CONTROLLER, policy, socket]) as controller,
    ):
        try:
            reach(robot, Authority.GRANTED, guard_states=[GuardEvent.OK])
            recorder.wait(lambda: recorder.channel("/policy_step").received and recorder.channel("/authority").received)
            stopped_ns = time.monotonic_ns()
            controller.send_signal(signal.SIGSTOP)
            assert reach(robot, Authority.REVOKED).reason == "deadline_miss"
            bundle = recorder.bundle(recorder.wait(lambda: recorder.commits)[0].incident_id)
        finally:
            controller.kill()
    assert bundle.manifest.trigger.first_reason == "deadline_miss"
    assert bundle.signals.t0_ns > stopped_ns
    assert verify(bundle.path).ok


def test_a_latched_switch_that_was_thrown_before_the_start_is_seen(robot, tmp_path):
    robot.publisher(Bool, "stop", LATCHED, matched=False).publish(Bool(data=True))
    profile = {"channels": [{"topic": "/stop"}], "guards": {"human_stop": {"topic": "/stop", "action": "damp"}}}
    with authority(robot, tmp_path, profile):
        assert reach(robot, Authority.REVOKED).reason == "human_stop"


def test_under_simulated_time_a_silence_is_measured_on_that_clock(robot, tmp_path):
    clock, imu = robot.publisher(Clock, "/clock", matched=False), robot.publisher(Imu, "imu", matched=False)
    profile = {"channels": [{"topic": "/imu", "rate_hz": 100}], "guards": {"stale_sensor": {"action": "baseline"}}}

    def tick(seconds, payload=None):
        message = Clock()
        message.clock.sec = seconds
        clock.publish(message)
        if payload:
            imu.publish(payload)

    with authority(robot, tmp_path, profile, use_sim_time=True):
        robot.wait(lambda: robot.said and stamp_ns(robot.said[-1]) == 7 * 10**9, each=lambda: tick(7))
        reach(robot, Authority.GRANTED, lambda: tick(7, UPRIGHT))
        revocation = reach(robot, Authority.REVOKED, lambda: tick(8))
    assert (revocation.clock_id, revocation.reason, revocation.changed_ns) == ("sim", "stale_sensor", 8 * 10**9)


@pytest.mark.parametrize("interface", ["lo"], indirect=True)
def test_under_simulated_time_a_restarted_authority_has_higher_epochs(robot, tmp_path):
    with authority(robot, tmp_path, {"guards": {"non_finite": {}}}, use_sim_time=True):
        first = reach(robot, Authority.GRANTED).epoch
    with authority(robot, tmp_path, {"guards": {"non_finite": {}}}, use_sim_time=True):
        robot.wait(lambda: robot.said[-1].epoch > first)


@pytest.mark.parametrize("interface", ["lo"], indirect=True)
def test_a_switch_with_a_mistyped_field_is_named_though_it_has_never_sent(robot, tmp_path):
    robot.publisher(Bool, "stop", matched=False)
    stop = {"topic": "/stop", "field": "dta", "action": "damp"}
    with authority(robot, tmp_path, {"channels": [{"topic": "/stop"}], "guards": {"human_stop": stop}}) as node:
        robot.wait(lambda: "human_stop can't read /stop: dta: there is no field dta" in node.log)


def test_a_wrong_profile_ends_it_with_one_line(robot, tmp_path):
    with authority(robot, tmp_path, {"guards": {"human_stop": {"chord": "L3"}}}) as node:
        assert node.process.wait() == 2
        assert node.log.startswith("Error: The profile's guard human_stop: chord")
