"""Real recorders and writers, really killed, stopped and starved. Most are on plain DDS, which starts faster."""

import itertools
import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
from std_msgs.msg import Int64

from g1_flight_recorder.bundle import list_bundles, verify
from g1_flight_recorder.doctor.computer import check_waiting
from g1_flight_recorder.profile import Profile
from g1_flight_recorder.recorder.workspace import store_key
from support.ros import NodeProcess, RecorderProcess, probe
from support.waiting import wait_until

MODULE = "g1_flight_recorder.nodes.recorder"
NAMESPACES = (f"/survival{number}" for number in itertools.count())
SENT = list(range(100))


@pytest.fixture
def start(tmp_path):
    """Starts a recorder that has taken SENT. Each has its own namespace, as a killed one lingers in the graph."""
    started = []

    def start(*, feed=True, interface="lo", env=None, **settings):
        namespace = next(NAMESPACES)
        manager = probe(namespace)
        node = manager.__enter__()
        profile = {"pre_window_s": 200, "post_window_s": 0.1, "channels": [{"topic": "count"}]} | settings
        recorder = RecorderProcess(node, tmp_path, profile, "-r", f"__ns:={namespace}", interface=interface, env=env)
        started.append((recorder, manager))
        if feed:
            recorder.publisher = node.publisher(Int64, "count")
            for number in SENT:
                recorder.publisher.publish(Int64(data=number))
            recorder.wait(lambda: recorder.channel("/count").received == len(SENT))
        return recorder

    yield start
    for recorder, manager in started:
        recorder.__exit__(None)
        manager.__exit__(None, None, None)


def values(bundle):
    return [message.data for message in bundle.evidence.tracks["/count"].source.messages]


def rings(recorder):
    return Path("/dev/shm", f"g1_flight_recorder-{store_key(recorder.out)}")


def test_after_sigkill_the_next_start_commits_the_last_window(start, interface):
    first = start(interface=interface)
    writer = first.writer()
    first.stop(signal.SIGKILL)
    wait_until(lambda: not writer.is_running() or writer.status() == "zombie", "the writer to go with it")
    second = start(feed=False)
    bundle = second.bundle(second.wait(lambda: second.commits)[0].incident_id)
    assert (bundle.manifest.status, bundle.manifest.trigger.first_reason) == ("salvaged", "recorder_crash")
    assert (values(bundle), verify(bundle).ok) == (SENT, True)
    assert (second.stop(), rings(second).exists(), list(second.out.iterdir())) == (0, False, [bundle.path])


def test_after_sigkill_in_the_post_window_the_incident_keeps_its_id(start):
    first = start(post_window_s=600)
    reply = first.freeze(reason="fall")
    first.wait(lambda: reply.incident_id in first.status.durable_incidents)
    first.stop(signal.SIGKILL)
    assert start(feed=False).stop() == 0
    ((bundle,), _) = list_bundles(first.out)
    assert (bundle.path.name, bundle.manifest.status, values(bundle)) == (reply.incident_id, "salvaged", SENT)


@pytest.mark.parametrize(("number", "on"), [(signal.SIGTERM, None), (signal.SIGINT, "lo")])
def test_a_signal_in_the_post_window_commits_the_incident_as_cut_short(start, number, on):
    recorder = start(post_window_s=600, interface=on)
    recorder.freeze()
    recorder.writer().send_signal(number)  # As systemd and a terminal do.
    assert recorder.stop(number) == 0
    ((bundle,), _) = list_bundles(recorder.out)
    assert (bundle.manifest.status, values(bundle), "Traceback" in recorder.log) == ("cut_short", SENT, False)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_writer_that_dies_or_hangs_is_replaced_and_intake_goes_on(start, number):
    recorder = start(store={"writer_timeout_s": 3 if number == signal.SIGSTOP else 100})
    writer = recorder.writer()
    writer.suspend()
    reply = recorder.freeze()
    recorder.publisher.publish(Int64(data=-1))
    recorder.wait(lambda: recorder.channel("/count").received == len(SENT) + 1)
    if number == signal.SIGKILL:
        assert list(recorder.out.glob("[!.]*")) == []
        writer.kill()
    bundle = recorder.bundle(reply.incident_id)
    assert (bundle.manifest.status, values(bundle)[:100]) == ("complete", SENT)
    recorder.wait(lambda: recorder.status.writer_restarts)


def test_the_writer_gives_way_to_other_processes_and_to_other_sessions(start):
    recorder = start(feed=False)
    recorder.wait(lambda: recorder.status.free_bytes, "the writer")
    writer = recorder.writer()
    for thread in writer.threads():
        assert os.getpriority(os.PRIO_PROCESS, thread.id) == min(os.nice(0) + 5, 19)
        assert os.sched_getscheduler(thread.id) == os.SCHED_BATCH
    if os.access(group := Path(f"/proc/{writer.pid}/autogroup"), os.W_OK):
        assert group.read_text().endswith("nice 5\n")


def test_a_disk_that_takes_nothing_is_reported_and_a_request_past_the_bound_is_refused(start):
    recorder = start(store={"max_pending": 2})
    writer = recorder.writer()
    writer.rlimit(resource.RLIMIT_FSIZE, (10, resource.RLIM_INFINITY))
    replies = []
    for reason in "abc":
        replies.append(recorder.freeze(reason=reason))
        recorder.wait(lambda: len(recorder.status.pending_incidents) == min(len(replies), 2))
    assert [reply.accepted for reply in replies] == [True, True, False]
    recorder.wait(lambda: recorder.status.refused and any("too large" in text for text in recorder.status.problems))
    writer.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    assert [values(recorder.bundle(reply.incident_id)) for reply in replies[:2]] == [SENT, SENT]


def test_a_stop_says_where_an_incident_waits_for_the_disk_and_the_next_start_says_if_it_is_lost(start, tmp_path):
    (no_state := tmp_path / "no state directory").touch()
    first = start(env=os.environ | {"XDG_STATE_HOME": str(no_state)})
    first.writer().rlimit(resource.RLIMIT_FSIZE, (10, resource.RLIM_INFINITY))
    name = first.freeze().incident_id
    first.wait(lambda: name in first.status.pending_incidents)
    assert first.stop() == 2
    assert f"{name} is whole only in memory, in {rings(first)}/incidents/{name}. A reboot" in first.log
    (check,) = check_waiting(Profile(), first.out, recording=False)
    assert (check.status, "only in memory" in check.findings[0].detail) == ("problem", True)
    shutil.rmtree(rings(first))  # As a reboot does.
    assert f"{name} is lost" in start(feed=False).log
    assert not check_waiting(Profile(), first.out, recording=False)


def test_a_second_recorder_on_the_same_directory_is_refused_and_the_first_goes_on(start, tmp_path):
    first = start()
    (tmp_path / "alias").symlink_to(first.out)
    with NodeProcess(MODULE, tmp_path, output_dir="alias") as second:
        assert (second.process.wait(120), "Another recorder" in second.log) == (2, True)
    assert values(first.bundle(first.freeze().incident_id)) == SENT


def test_a_wrong_profile_ends_the_node_with_a_message(tmp_path):
    (tmp_path / "robot.yaml").write_text("pre_windows_s: 3\n")
    with NodeProcess(MODULE, tmp_path, profile="robot.yaml") as node:
        assert node.process.wait(120) == 2
        assert node.log.startswith("Error: robot.yaml: pre_windows_s: unknown key. Did you mean pre_window_s?")
    assert not (tmp_path / "incidents").exists()
