"""Large rings are copied to a spool over several drains, while new messages overwrite them."""

import shutil
from types import SimpleNamespace

import pytest

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.bundle.records import HEADER_BYTES
from g1_flight_recorder.recorder import spool
from support.recorder_services import ServiceRig
from support.rig import IMU, before_t0, channel, imu

RECORD_BYTES = HEADER_BYTES + len(imu(0))
TOPICS = ("/imu", "/second")
# Just the pre-window fits, so every new message overwrites its oldest.
SETTINGS = {"channels": [IMU | {"topic": topic, "max_bytes": 150 * RECORD_BYTES} for topic in TOPICS], "sim": False}


def ticking(rig):
    return lambda: [rig.publish(topic, imu(rig.now_ns)) for topic in TOPICS]


@pytest.fixture
def rig(tmp_path, monkeypatch):
    """A recorder that is two drains into a copy of about thirty."""
    monkeypatch.setattr(spool, "COPY_BLOCK_BYTES", RECORD_BYTES - 1)
    monkeypatch.setattr(spool, "COPY_STEP_BYTES", 10 * RECORD_BYTES)
    rig = ServiceRig(tmp_path, **SETTINGS)
    rig.run(4, ticking(rig))
    rig.freeze("fall")
    rig.run(0.04, ticking(rig))
    assert rig.capture.copying
    return rig


def assert_whole(bundle, count):
    assert [(before_t0(bundle, topic), channel(bundle, topic).count) for topic in TOPICS] == [(150, count)] * 2
    assert verify(bundle).ok


def test_the_incident_is_whole_and_is_durable_only_once_it_is_copied(rig):
    while rig.capture.copying:
        assert not rig.service.durable
        rig.run(0.02, ticking(rig))
    rig.run(0.04, ticking(rig))
    assert rig.service.durable
    assert_whole(rig.finish(ticking(rig)), 250)


@pytest.mark.parametrize(("each_takes_s", "rests"), [(0.0001, 10), (0.015, 2)])
def test_the_copy_rests_after_each_block_unless_the_computer_is_busy(rig, monkeypatch, each_takes_s, rests):
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: each_takes_s * len(slept))
    monkeypatch.setattr(spool, "time", clock)
    rig.run(0.02, ticking(rig))
    assert len(slept) == rests


def test_a_stop_finishes_the_copy(rig):
    assert_whole(*rig.stop(), 152)


def test_after_a_crash_the_spool_and_the_rings_have_it_all_between_them(rig, tmp_path):
    rig.crash()
    assert_whole(*ServiceRig(tmp_path, **SETTINGS, start_ns=rig.now_ns).stop(), 152)


def test_an_open_incident_goes_on_after_its_files_are_removed(tmp_path):
    rig = ServiceRig(tmp_path, sim=False)
    rig.run(4.5)
    rig.freeze("fall")
    rig.run(0.1)
    shutil.rmtree(rig.service.workspace.root)
    record = channel(rig.finish(), "/imu")
    assert (record.count, record.lost) == (250, 0)
