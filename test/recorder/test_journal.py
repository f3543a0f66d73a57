"""What a power cut leaves when nothing had triggered."""

import errno
import shutil
from unittest import mock

import numpy as np
import pytest

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.bundle.records import frame
from g1_flight_recorder.cdr.encode import encode
from g1_flight_recorder.recorder.ring import Ring
from g1_flight_recorder.recorder.ring_tail import RingTail
from g1_flight_recorder.recorder.writer_process import Worker
from support.recorder_services import ServiceRig
from support.rig import IMU, MS, S, before_t0, channel, imu

COMMANDS = {"topic": "/command", "type": "g1_flight_recorder/JointCommand", "optional": True}
CAMERA = {"topic": "/camera", "type": "sensor_msgs/CompressedImage", "rate_hz": 50}


def after_power_cut(rig, tmp_path):
    rig.crash()
    shutil.rmtree(tmp_path / "rings")
    return ServiceRig(tmp_path, sim=False, boot="another", start_ns=S).stop()


def journal_bytes(rig):
    return sum(path.stat().st_size for path in (rig.out / ".journal").iterdir())


@pytest.mark.slow
def test_the_next_start_commits_the_last_window_once_with_its_identity(tmp_path):
    rig = ServiceRig(tmp_path, sim=False)
    rig.run_with_journal(22)
    assert len(list((rig.out / ".journal").iterdir())) == 2
    synced_ns = rig.now_ns
    rig.run(0.3)
    (bundle,) = after_power_cut(rig, tmp_path)
    manifest = bundle.manifest
    assert (manifest.status, manifest.window.t0_ns, manifest.identity.run_id) == ("salvaged", synced_ns, "run")
    assert (channel(bundle, "/imu").count, verify(bundle).ok) == (150, True)
    assert (len(ServiceRig(tmp_path).stop()), list(rig.out.iterdir())) == (1, [bundle.path])


def test_fast_channels_are_thinned_to_50_hz_with_no_false_gap_and_the_manifest_says_so(tmp_path):
    fast = IMU | {"rate_hz": 500, "max_bytes": "1 MB"}
    rig = ServiceRig(tmp_path, sim=False, channels=[fast, COMMANDS, IMU | {"topic": "/extra", "optional": True}])
    command, state = encode("JointCommand"), imu(0)
    for step in range(1, 2001):
        rig.advance(2 * MS)
        for topic, payload in {"/imu": state, "/command": command, "/extra": state}.items():
            rig.publish(topic, payload)
        if step % 200 == 0:
            rig.drain()
            rig.service.writer.worker.update_journal()
    (bundle,) = after_power_cut(rig, tmp_path)
    for record in (channel(bundle, "/imu"), channel(bundle, "/command")):
        assert (record.count, record.thinned, record.gaps, record.lost) == (150, 1350, [], 0)
    remarks = " ".join(bundle.manifest.remarks)
    assert "/imu to 50 Hz, /command to 50 Hz" in remarks and "It has nothing of /extra." in remarks


@pytest.mark.slow
@pytest.mark.parametrize("size", [3000, 200_000])
def test_a_heavy_channel_is_thinned_further_and_costs_the_others_nothing(tmp_path, size):
    rig, chance = ServiceRig(tmp_path, sim=False, channels=[IMU, CAMERA]), np.random.default_rng(0)
    picture = encode(CAMERA["type"], data=np.zeros(size, np.uint8))[:-size]
    rig.run_with_journal(3.2, lambda: (rig.healthy_tick(), rig.publish("/camera", picture + chance.bytes(size))))
    assert journal_bytes(rig) < 3.2 * 80_000
    (bundle,) = after_power_cut(rig, tmp_path)
    assert (channel(bundle, "/imu").count, channel(bundle, "/camera").count > 30) == (150, size == 3000)
    assert "/camera" in " ".join(bundle.manifest.remarks)


@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: data[:-9] + bytes(4096)])
def test_a_block_that_the_cut_tore_costs_only_itself(tmp_path, damage):
    rig = ServiceRig(tmp_path, sim=False)
    rig.run_with_journal(4)
    (path,) = (rig.out / ".journal").iterdir()
    path.write_bytes(damage(path.read_bytes()))
    (bundle,) = after_power_cut(rig, tmp_path)
    assert (bundle.manifest.window.t0_ns, channel(bundle, "/imu").count) == (rig.now_ns - 400 * MS, 150)


def test_a_cut_in_a_post_window_gives_that_incident_alone(tmp_path):
    rig = ServiceRig(tmp_path, sim=False)
    rig.run_with_journal(4)
    reply = rig.freeze("fall")
    rig.run_with_journal(1.2)
    (bundle,) = after_power_cut(rig, tmp_path)
    assert (bundle.path.name, before_t0(bundle, "/imu")) == (reply.incident_id, 150)


def test_a_crash_that_leaves_the_rings_uses_them_and_a_clean_stop_leaves_no_journal(tmp_path):
    rig = ServiceRig(tmp_path, sim=False)
    rig.run_with_journal(1.2)
    rig.run(0.2)
    rig.crash()
    again = ServiceRig(tmp_path, sim=False, start_ns=100 * S)
    again.run_with_journal(1.2)
    (bundle,) = again.stop()
    assert (bundle.manifest.window.t0_ns, list(rig.out.iterdir())) == (rig.now_ns, [bundle.path])


@pytest.mark.parametrize("mishap", ["a full disk", "a new writer"])
def test_the_window_is_whole_again_right_after(tmp_path, capsys, mishap):
    rig = ServiceRig(tmp_path, sim=False, channels=[IMU | {"max_bytes": "90 kB"}])
    rig.run_with_journal(6)
    if mishap == "a new writer":
        rig.service.writer.worker = Worker(rig.service.workspace.root, rig.out)
    else:
        with mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "full")):
            rig.run_with_journal(0.8)
        assert "A power cut would lose" in capsys.readouterr().out
    rig.run_with_journal(0.4)
    (bundle,) = after_power_cut(rig, tmp_path)
    assert (channel(bundle, "/imu").count, channel(bundle, "/imu").gaps) == (150, [])


def test_a_rings_tail_gives_each_record_once_however_far_the_ring_has_gone(tmp_path):
    ring, chance, order = Ring(buffer := bytearray(5000)), np.random.default_rng(0), 0
    tail, seen = RingTail(path := tmp_path / "ring", 7), -1
    for count in chance.choice([0, 1, 3, 20, 60], 200):
        for number in range(order, order := order + count):
            ring.append([(0, 0)], [frame(7, chance.bytes(chance.integers(300)), number, *[0] * 8)])
        path.write_bytes(buffer)
        assert tail.read().rows["order"].tolist() == list(range(max(seen + 1, order - len(ring)), order))
        seen = order - 1
