"""Acceptance tests 1 to 4 through a real recorder under /clock."""

import pytest
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Imu

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.cdr.encode import encode, header
from g1_flight_recorder.msg import PolicyStep, RunIdentity
from support.rig import IMU, STEPS, TICK_NS, S, before_t0, channel, imu, step
from support.ros import LATCHED, RecorderProcess, probe


class Robot:
    """Publishes ticks much faster than real time."""

    def __init__(self, node, recorder):
        self.recorder, self.tick = recorder, 0
        self.clock = node.publisher(Clock, "/clock")
        self.imu = node.publisher(Imu, "/imu")
        self.steps = node.publisher(PolicyStep, "/policy_step")
        node.publisher(RunIdentity, "/run_identity", LATCHED).publish(encode("RunIdentity", run_id="run"))
        recorder.wait(lambda: recorder.channel("/run_identity").received)

    @property
    def now_ns(self):
        return self.tick * TICK_NS

    def run(self, ticks, stamps=None):
        """`stamps` gives, by tick, the IMU's stamp in place of the right one, or None for no frame."""
        for _ in range(ticks):
            self.tick += 1
            self.clock.publish(encode("rosgraph_msgs/Clock", clock=header(self.now_ns)["stamp"]))
            if (stamp_ns := (stamps or {}).get(self.tick, self.now_ns)) is not None:
                self.imu.publish(imu(stamp_ns))
            self.steps.publish(step(self.now_ns))

    def freeze(self, **fields):
        """A request for now, once the recorder has caught up."""
        self.recorder.wait(lambda: self.recorder.channel("/policy_step").received == self.tick)
        return self.recorder.freeze(t0_ns=self.now_ns, clock_id="sim", **fields)

    def incident(self, stamps=None):
        self.run(300, stamps)
        reply = self.freeze()
        self.run(110)
        return self.recorder.bundle(reply.incident_id)


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    profile = {"channels": [IMU, STEPS]}
    with probe() as node, RecorderProcess(node, tmp_path_factory.mktemp("run"), profile, use_sim_time=True) as recorder:
        yield Robot(node, recorder)


def test_acceptance_1_the_pre_window_is_exactly_the_last_150_frames(robot):
    bundle = robot.incident()
    assert [before_t0(bundle, topic) for topic in ("/imu", "/policy_step")] == [150, 150]
    assert [(channel(bundle, "/imu").count, channel(bundle, "/imu").lost)] == [(250, 0)]
    assert verify(bundle).ok
    assert robot.recorder.commits[-1].ok


def test_acceptance_2_a_dropped_frame_is_a_gap_with_its_tick(robot):
    dropped = robot.tick + 260
    bundle = robot.incident({dropped: None})
    assert [(gap.missing, gap.ticks) for gap in channel(bundle, "/imu").gaps] == [(1, [dropped])]
    assert verify(bundle).ok


@pytest.mark.parametrize("back", [1, 3])
def test_acceptance_3_a_repeated_or_reversed_timestamp_fails_clock_coherence(robot, back):
    bad = robot.tick + 260
    assert verify(robot.incident({bad: (bad - back) * TICK_NS})).failed == ["clock_coherence"]
    assert list(robot.recorder.commits[-1].failed_gates) == ["clock_coherence"]


def test_acceptance_4_a_synthetic_guard_commits_once_after_its_post_window(robot):
    robot.run(300)
    t0_ns, before = robot.now_ns, set(robot.recorder.out.glob("[!.]*"))
    first = robot.freeze(reason="base_tilt", guard_bits=1 << 5)
    robot.run(50)
    second = robot.freeze(reason="base_height", guard_bits=1 << 4)
    assert (first.merged, second.merged, second.incident_id) == (False, True, first.incident_id)
    assert set(robot.recorder.out.glob("[!.]*")) == before
    robot.run(110)
    bundle = robot.recorder.bundle(first.incident_id)
    assert set(robot.recorder.out.glob("[!.]*")) == before | {bundle.path}
    assert str(bundle.path) == first.path
    trigger = bundle.manifest.trigger
    assert (trigger.first_reason, trigger.guard_bits) == ("base_tilt", 0b110000)
    assert [(reason.reason, reason.time_ns - t0_ns) for reason in trigger.reasons] == [
        ("base_tilt", 0),
        ("base_height", S),
    ]
    assert (before_t0(bundle, "/imu"), channel(bundle, "/imu").count) == (150, 300)
    assert verify(bundle).ok
