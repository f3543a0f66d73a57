"""The tap and the relay's end of its socket, over a real socket and without ROS."""

import hashlib
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import closing, contextmanager

import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.cdr.encode import shipped_schema
from g1_flight_recorder.message_codes import GRANTED, REVOKED, SOURCE_BASELINE, SOURCE_CANDIDATE, SOURCE_DAMPING
from g1_flight_recorder.safety.arbiter import Arbiter, Grant
from g1_flight_recorder.safety.tap import Input, Policy, Tap
from g1_flight_recorder.safety.tap.link import address
from g1_flight_recorder.safety.tap.server import TapServer

JOINTS = ("left_knee_joint", "left_hip_pitch_joint")
HOUR_NS = 3600 * 10**9


class Relay:
    """A TapServer, and what it published and logged."""

    def __init__(self, name, group=""):
        self.messages, self.lines = [], []
        self.server = TapServer(
            name,
            "boot",
            lambda kind, payload: self.messages.append((kind, shipped_schema(kind).decode(payload))),
            lambda text, _: self.lines.append(text),
            group,
        )

    def published(self, kind):
        for _ in range(20):
            self.server.serve(0)
        return [message for other, message in self.messages if other == kind]

    def say(self, epoch, state, alpha=0.0, fallback="", age_ns=0):
        self.published("")
        self.server.tell(Grant(epoch, state, alpha, fallback, HOUR_NS, time.monotonic_ns() - age_ns))


@pytest.fixture
def name(monkeypatch):
    monkeypatch.setenv("G1_TAP_SOCKET", name := f"@test.{uuid.uuid4()}")
    return name


@pytest.fixture
def relay(name):
    relay = Relay(name)
    yield relay
    relay.server.close()


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "walk.pt").write_bytes(b"weights")
    return Policy(
        tmp_path / "walk.pt", joint_order=JOINTS, action_scale=0.25, default_pose=[0.6, -0.3], dtype=np.float16
    )


@pytest.fixture
def guarded(relay, policy):
    return Tap("c", policy, arbiter=Arbiter([-1, -2], [1, 2], JOINTS), robot="g1_23dof", source_revision="")


def step_until_sent(tap):
    while not tap.step([1], [2]):
        time.sleep(0.01)


def test_identity_is_published_once_with_the_hashes(relay, policy, tmp_path):
    (tmp_path / "deploy.yaml").write_text("kp: 40")
    tap = Tap("sdk", policy, robot="g1_29dof", config=tmp_path / "deploy.yaml", seed=0, extra={"floor": "foam"})
    tap.step([1], [2])
    tap.step([1], [2])
    (identity,) = relay.published("RunIdentity")
    assert (identity.run_id, identity.controller, identity.seed) == (tap.run_id, "sdk", "0")
    assert identity.candidate.checkpoint_sha256 == hashlib.sha256(b"weights").hexdigest()
    assert identity.config_sha256 == hashlib.sha256(b"kp: 40").hexdigest()
    assert (identity.candidate.name, identity.candidate.format) == ("walk", "torchscript")
    assert (identity.candidate.action_scale.tolist(), identity.candidate.dtype) == ([0.25, 0.25], "float16")
    assert (len(identity.robot_joints), identity.extra[0].value, identity.clocks[0].clock_id) == (29, "foam", "boot")


def test_a_step_arrives_exactly_and_with_its_lineage(relay, policy):
    tap, observation = Tap("c", policy), np.random.default_rng(0).normal(size=(1, 480)).astype(np.float32)
    state = (np.ones((1, 1, 2)), np.full(3, np.nan))
    inputs = [Input.low_state(np.uint32(4_000_000_000), 90), Input("/camera", 95, 80, sequence=7)]
    assert tap.step(observation.T, [1, 2], (3, 4), recurrent_state=state, inputs=inputs, start_ns=100, estimate_ns=110)
    (step,) = relay.published("PolicyStep")
    assert step.observation.tolist() == observation[0].tolist()
    np.testing.assert_array_equal(step.recurrent_state, [1, 1, np.nan, np.nan, np.nan])
    assert (step.raw_action.tolist(), step.applied_action.tolist(), step.policy) == ([1, 2], [3, 4], "walk")
    assert (step.clock_id, step.header.stamp.nanosec, step.estimate_ns) == ("boot", 100, 110)
    assert step.run_id == tap.run_id
    assert 110 < step.send_ns <= time.monotonic_ns()
    assert [tuple(vars(record).values()) for record in step.inputs] == [
        ("/lowstate", "g1_tick", 0, 4 * 10**15, 90),
        ("/camera", "boot", 7, 80, 95),
    ]


def test_episodes_are_counted(relay, policy):
    tap = Tap("c", policy)
    for end in (0, 1, 0, 0):
        tap.step([1], [2], episode_end=end)
    counts = [(step.tick, step.episode_id, step.episode_step) for step in relay.published("PolicyStep")]
    assert counts == [(0, 0, 0), (1, 0, 1), (2, 1, 0), (3, 1, 1)]


def test_a_relay_that_comes_late_or_restarts_gets_the_identity_first(name, policy):
    tap = Tap("c", policy)
    assert not tap.step([1], [2])
    assert (tap.connected, tap.dropped, tap.problem) == (False, 1, "no relay is listening")
    for sent in (1, 2):
        relay = Relay(name)
        step_until_sent(tap)
        assert relay.published("PolicyStep")[0].tick == tap.tick - 1
        assert [kind for kind, _ in relay.messages] == ["RunIdentity", "PolicyStep"]
        assert tap.dropped == tap.tick - sent
        relay.server.close()


def test_a_relay_that_hangs_costs_steps_and_never_time(relay, policy):
    tap = Tap("c", policy)
    sent = sum(tap.step(np.zeros(4000), [2]) for _ in range(200))
    assert 0 < sent == 200 - tap.dropped < 200
    assert len(relay.published("PolicyStep")) == sent
    assert tap.step([1], [2])
    assert relay.published("PolicyStep")[-1].tick == 200
    assert f"has dropped {tap.dropped} steps" in relay.lines[-1]


@pytest.mark.parametrize(
    "arguments",
    [
        {"observation": "text"},
        {"observation": object()},
        {"observation": [[1], [2, 3]]},
        {"observation": np.zeros(20_000)},
        {"observation": [1], "inputs": [5]},
        {"observation": [1], "start_ns": float("nan")},
        {"observation": [1], "policy": "walk"},
    ],
)
def test_a_bad_value_drops_its_step_and_is_logged_by_the_relay(relay, policy, arguments):
    tap = Tap("c", policy)
    assert not tap.step(raw_action=[2], **arguments)
    assert tap.step([1], [2])
    assert [step.tick for step in relay.published("PolicyStep")] == [1]
    assert tap.dropped == 1
    assert any(tap.problem in line for line in relay.lines)


@pytest.mark.parametrize(
    "packet",
    [
        b"\xff",
        b"[]",
        b'{"version": 2, "type": "PolicyStep"}',
        b'{"version": 1, "type": "JointCommand"}',
        b'{"version": 1, "type": "PolicyStep", "tick": -1}',
        b'{"version": 1, "type": "PolicyStep", "tik": 1}',
        b'{"version": 1, "type": "PolicyStep", "arrays": [["observation", "float64", 2]]}\n12345678',
    ],
)
def test_a_bad_packet_is_logged_and_the_next_is_published(relay, name, packet):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
        client.connect(address(name))
        client.send(packet)
        client.send(
            b'{"version": 1, "type": "PolicyStep", "arrays": [["raw_action", "float32", 1]]}\n'
            + np.float32(3).tobytes()
        )
        assert relay.published("PolicyStep")[0].raw_action.tolist() == [3]
    assert len(relay.messages) == 1
    assert "can't be published" in relay.lines[0]


def test_the_arbiter_follows_the_authority_and_the_step_records_it(relay, guarded):
    for word in [None, (1, GRANTED, 0.25), (2, REVOKED, 0.0, "baseline"), (3, REVOKED, 0.0, "damp")]:
        if word:
            relay.say(*word)
        guarded.decide([0, 0], [1, 2])
        guarded.step([1], [2])
    steps = [(s.source, s.alpha, s.authority_epoch, s.applied_action.tolist()) for s in relay.published("PolicyStep")]
    assert steps == [
        (SOURCE_BASELINE, 0, 0, [0, 0]),
        (SOURCE_CANDIDATE, 0.25, 1, [0.25, 0.5]),
        (SOURCE_BASELINE, 0, 2, [0, 0]),
        (SOURCE_DAMPING, 0, 3, []),
    ]


def test_the_envelope_is_published_in_the_robots_joint_order(relay, guarded):
    assert relay.published("RunIdentity")[0].envelope_max[:5].tolist() == [2, np.inf, np.inf, 1, np.inf]


@pytest.mark.parametrize(
    ("candidate", "guard"), [([0, np.nan], "non_finite"), ([0, 9], "command_envelope"), (object(), "non_finite")]
)
def test_a_fallback_is_reported_in_its_own_tick(relay, guarded, candidate, guard):
    relay.say(1, GRANTED, 1.0)
    assert guarded.decide([0, 0], candidate).source == SOURCE_BASELINE
    (event,) = relay.published("GuardEvent")
    assert (event.guard, event.state, event.action, event.clock_id) == (guard, 2, "baseline", "boot")


def test_a_grant_that_waited_in_the_socket_does_not_renew_the_lease(relay, guarded):
    relay.say(1, GRANTED, 1.0)
    assert guarded.decide([0, 0], [1, 1]).source == SOURCE_CANDIDATE
    relay.say(2, GRANTED, 1.0, age_ns=2 * HOUR_NS)
    assert guarded.decide([0, 0], [1, 1]).violation.guard == "lease_expired"


def test_a_slow_start_is_not_a_lost_lease(relay, guarded):
    for _ in range(500):
        relay.server.tell(Grant(1, GRANTED, 1.0, "", HOUR_NS, time.monotonic_ns() - 2 * HOUR_NS))
        relay.server.serve(0)
    assert guarded.decide([0, 0], [1, 1])[::4] == (SOURCE_BASELINE, None)
    relay.say(1, GRANTED, 1.0)
    assert guarded.decide([0, 0], [1, 1]).source == SOURCE_CANDIDATE


def test_deciding_without_an_arbiter_damps_and_says_why(relay, policy):
    tap = Tap("c", policy)
    assert tap.decide([0, 0], [1, 1]).target is None
    assert "arbiter" in tap.problem


@pytest.mark.parametrize(
    ("error", "clean"), [(KeyboardInterrupt(), True), (SystemExit(), True), (SystemExit(1), False), (OSError(), False)]
)
def test_only_a_deliberate_end_disarms_the_guards(relay, guarded, error, clean):
    relay.say(1, GRANTED, 1.0)  # Left unread, which makes Linux report a reset to the relay.
    with pytest.raises(type(error)), guarded:
        guarded.step([1], [2])
        raise error
    ends = [(event.guard, event.state, event.subject) for event in relay.published("GuardEvent")]
    assert ends == [("", 0, guarded.run_id)] * clean
    assert len(relay.published("PolicyStep")) == 1
    assert not guarded.step([1], [2])


def test_a_second_relay_is_refused_and_a_dead_ones_file_is_not_in_the_way(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as dead:
        dead.bind("tap.sock")
    relay = Relay("tap.sock")
    with pytest.raises(G1Error, match="another relay"):
        Relay("tap.sock")
    relay.server.close()
    assert not list(tmp_path.iterdir())


def test_a_wrong_set_up_is_refused_before_the_loop(policy, tmp_path):
    with pytest.raises(G1Error, match=r"gone\.onnx"):
        Policy(tmp_path / "gone.onnx")
    with pytest.raises(G1Error, match="joint_order has 2, default_pose has 3"):
        Policy(tmp_path / "walk.pt", joint_order=JOINTS, default_pose=[0, 0, 0])
    with pytest.raises(G1Error, match="both called walk"):
        Tap("c", policy, baseline=policy)


@pytest.mark.slow
def test_a_script_has_its_git_revision_and_needs_only_numpy(relay, policy, tmp_path):
    (tmp_path / "run.py").write_text(
        "import sys\n"
        "before = set(sys.modules)\n"
        "from g1_flight_recorder.safety.tap import Policy, Tap\n"
        "Tap('c', Policy('walk.pt')).close()\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)\n"
    )
    git = ["git", "-C", tmp_path, "-c", "user.name=t", "-c", "user.email=t@t.invalid"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "t"]):
        subprocess.run([*git, *arguments], check=True)
    (tmp_path / "walk.pt").write_bytes(b"retrained")
    imported = subprocess.check_output([sys.executable, "run.py"], cwd=tmp_path, text=True).split()
    assert {name for name in imported if "cython" not in name} == {"numpy", "g1_flight_recorder", "g1_common"}
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    assert relay.published("RunIdentity")[0].source_revision == f"{commit}-dirty"


OTHER_UID, SHARED_GID = 54321, 54322
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")


@contextmanager
def as_another_user(groups):
    """A socket keeps the user that it had when it connected or began to listen."""
    before = os.getgroups()
    os.setgroups(groups)
    os.seteuid(OTHER_UID)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setgroups(before)


@needs_root
@pytest.mark.parametrize(("named", "member"), [(False, True), (True, False), (True, True)])
def test_the_relay_serves_another_user_only_in_a_group_that_is_named(name, named, member):
    relay = Relay(name, str(SHARED_GID) * named)
    with closing(relay.server), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
        with as_another_user([SHARED_GID] * member):
            link.connect(address(name))
        relay.say(1, GRANTED, 1.0)
        assert (b"Authority" in link.recv(4096)) == (named and member)
        assert any("another user (54321)" in line for line in relay.lines) != (named and member)


@needs_root
@pytest.mark.parametrize(("named", "member"), [(False, True), (True, False), (True, True)])
def test_a_tap_talks_to_another_users_relay_only_in_a_group_that_is_named(name, policy, monkeypatch, named, member):
    monkeypatch.setenv("G1_TAP_GROUP", str(SHARED_GID) * named)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address(name))
        with as_another_user([SHARED_GID] * member):
            listener.listen()
        with Tap("c", policy, source_revision="") as tap, listener.accept()[0] as link:
            assert tap.step([1], [2]) == (b"RunIdentity" in link.recv(4096)) == (named and member)
            assert ("not trusted: it runs as another user" in tap.problem) != (named and member)


def test_a_socket_that_is_a_file_is_private_and_an_unknown_group_is_refused(tmp_path, policy):
    with closing(Relay(str(tmp_path / "s")).server):
        assert (tmp_path / "s").stat().st_mode & 0o777 == 0o600
    with pytest.raises(G1Error, match="no group no_such_lab"):
        Tap("c", policy, group="no_such_lab")


@pytest.mark.parametrize(("robot", "words"), [("Go2", "Did you mean go2"), ("spot", "joints of spot are not known")])
def test_a_robot_whose_joints_would_have_no_names_is_refused(policy, name, robot, words):
    with pytest.raises(G1Error, match=words):
        Tap("c", Policy(policy.fields["checkpoint_path"]), robot=robot)


def test_a_go2_brings_its_joints(relay, policy):
    with Tap("c", policy, robot="go2", source_revision=""):
        assert relay.published("RunIdentity")[0].robot_joints[0] == "FR_hip_joint"
