"""What the next start makes of a crash, a power cut, or a disk that refuses."""

import errno
import shutil
from pathlib import Path
from unittest import mock

import pytest

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.bundle.records import MAGIC
from support.recorder_services import ServiceRig
from support.rig import IMU, MS, S, before_t0, channel


@pytest.fixture
def rig(tmp_path):
    rig = ServiceRig(tmp_path, sim=False)
    rig.run(6)
    return rig


def restarted(rig, tmp_path, **options):
    rig.crash()
    return ServiceRig(tmp_path, **{"sim": False, "start_ns": rig.now_ns + 3 * S} | options)


def test_a_crash_with_no_trigger_gives_the_last_window(rig, tmp_path):
    (bundle,) = restarted(rig, tmp_path).stop()
    manifest = bundle.manifest
    assert (manifest.status, manifest.trigger.first_reason) == ("salvaged", "recorder_crash")
    assert (manifest.window.t0_ns, channel(bundle, "/imu").count, manifest.identity.run_id) == (rig.now_ns, 150, "run")
    assert verify(bundle).ok


def test_the_salvage_uses_the_profile_of_the_run_that_crashed(rig, tmp_path):
    (bundle,) = restarted(rig, tmp_path, channels=[IMU | {"topic": "/other"}], pre_window_s=1).stop()
    assert channel(bundle, "/imu").count == 150


def test_a_clean_stop_leaves_nothing(rig, tmp_path):
    assert rig.stop() == []
    assert [list(path.iterdir()) for path in (rig.out, tmp_path / "rings")] == [[], []]
    assert ServiceRig(tmp_path).stop() == []


def test_a_crash_before_any_message_gives_nothing(tmp_path):
    assert restarted(ServiceRig(tmp_path), tmp_path).stop() == []


def test_a_late_request_in_the_crashed_window_joins_it_and_a_new_one_does_not(rig, tmp_path):
    again = restarted(rig, tmp_path)
    again.run(1)
    late = again.freeze("base_tilt", t0_ns=rig.now_ns - 500 * MS, guard_bits=1 << 5)
    fresh = again.freeze()
    assert (late.merged, fresh.merged) == (True, False)
    salvaged, _ = again.stop()
    assert salvaged.path.name == late.incident_id
    assert [reason.reason for reason in salvaged.manifest.trigger.reasons] == ["base_tilt", "recorder_crash"]
    assert verify(salvaged).ok


@pytest.mark.parametrize("after_s", [0, 1])
def test_a_crash_in_the_post_window_keeps_the_id_and_the_whole_pre_window(rig, tmp_path, after_s):
    reply = rig.freeze("fall", request_id="r")
    rig.run(after_s)
    again = restarted(rig, tmp_path)
    assert again.freeze("fall", request_id="r").incident_id == reply.incident_id
    (bundle,) = again.stop()
    assert (bundle.path.name, bundle.manifest.status) == (reply.incident_id, "salvaged")
    assert (before_t0(bundle, "/imu"), channel(bundle, "/imu").count) == (150, 150 + 50 * after_s)


def test_an_incident_is_listed_as_durable_and_then_survives_without_the_rings(rig, tmp_path):
    reply = rig.freeze("fall")
    assert not rig.service.durable
    rig.run(0.04)
    assert rig.service.durable == {reply.incident_id}
    shutil.rmtree(tmp_path / "rings")
    (bundle,) = restarted(rig, tmp_path, boot="another", start_ns=S).stop()
    assert (bundle.path.name, bundle.manifest.window.clock_id) == (reply.incident_id, "boot")
    assert (before_t0(bundle, "/imu"), verify(bundle).ok) == (150, True)


def test_rings_on_disk_give_all_but_the_last_period_and_count_torn_records(rig, tmp_path):
    (ring,) = (tmp_path / "rings").glob("*/run/0.ring")
    synced = ring.read_bytes()
    rig.run(0.5)
    written = ring.read_bytes()
    # The kernel had written back the start of the last period, up to the middle of a record, and damaged an older one.
    begins = next(place for place, (old, new) in enumerate(zip(synced, written, strict=True)) if old != new)
    on_disk = bytearray(written[: begins + 100] + synced[begins + 100 :])
    on_disk[on_disk.rfind(MAGIC, 0, begins - 10_000) + 100] ^= 1
    ring.write_bytes(on_disk)
    (bundle,) = restarted(rig, tmp_path, boot="another", start_ns=S).stop()
    record = channel(bundle, "/imu")
    assert (record.drops.torn, record.last_ns, record.count) == (2, rig.now_ns - 500 * MS, 124)
    assert [(gap.cause, gap.missing) for gap in record.gaps] == [("torn", 1), ("silence", 25)]


@pytest.mark.slow
@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_disk_that_refuses_is_reported_and_the_incident_is_committed_later(rig, number):
    refusal = OSError(number, "the disk says no")
    with mock.patch("g1_flight_recorder.bundle.writer.sync", side_effect=refusal):
        reply = rig.freeze("fall")
        rig.run(5)
        assert "the disk says no" in rig.service.problems[reply.incident_id]
        assert (rig.bundles(), list(rig.out.glob(".staging*"))) == ([], [])
    rig.run(1.1)
    (bundle,) = rig.bundles()
    assert (bundle.manifest.status, channel(bundle, "/imu").count, rig.service.problems) == ("complete", 250, {})


@pytest.mark.slow
def test_a_slow_disk_holds_incidents_and_never_the_intake(rig):
    rig.service.writer.paused = True
    for reason in "abc":
        rig.freeze(reason)
        rig.run(3)
    rig.service.writer.paused = False
    assert [channel(bundle, "/imu").count for bundle in rig.stop()] == [250] * 3


def test_what_a_stop_could_not_commit_is_committed_by_the_next_start(rig, tmp_path):
    with mock.patch("g1_flight_recorder.bundle.writer.sync", side_effect=OSError(errno.ENOSPC, "full")):
        reply = rig.freeze("fall")
        rig.run(1)
        assert rig.stop() == []
    (bundle,) = ServiceRig(tmp_path, sim=False).stop()
    assert (bundle.path.name, channel(bundle, "/imu").count) == (reply.incident_id, 200)


def test_the_writer_syncs_the_rings(rig):
    synced = []
    with (
        mock.patch("g1_flight_recorder.recorder.writer_process.sync", synced.append),
        mock.patch("time.sleep", side_effect=[None, KeyboardInterrupt]) as sleep,
        pytest.raises(KeyboardInterrupt),
    ):
        rig.service.writer.worker.sync_rings()
    assert sorted(synced) == sorted(rig.service.workspace.run_dir.glob("*.ring")) != []
    sleep.assert_called_with(rig.profile.rings.sync_period_s)


def test_a_request_from_a_new_simulation_does_not_join_the_crashed_one(tmp_path):
    rig = ServiceRig(tmp_path, start_ns=0)
    rig.run(4)
    again = restarted(rig, tmp_path, sim=True, start_ns=0)
    again.run(3)
    assert not again.freeze("fall", t0_ns=again.now_ns).merged


def test_a_crash_during_a_healthy_capture_is_a_crash(tmp_path):
    rig = ServiceRig(tmp_path, sim=False, healthy_period_s=5)
    rig.run(6)
    assert rig.capture.open
    (bundle,) = restarted(rig, tmp_path).stop()
    assert (bundle.manifest.trigger.first_reason, bundle.manifest.trigger.healthy) == ("recorder_crash", False)


def test_a_latched_sensor_is_salvaged(tmp_path):
    rig = ServiceRig(tmp_path, sim=False, channels=[IMU])
    rig.describe("/imu", latched=True)
    rig.run(4)
    (bundle,) = restarted(rig, tmp_path).stop()
    assert channel(bundle, "/imu").count == 150 + 1


def test_rings_whose_files_are_removed_come_back_whole(rig, tmp_path):
    shutil.rmtree(rig.service.workspace.root)
    assert rig.freeze("fall").accepted
    rig.run(1)
    assert "Something removed" in rig.log[0]
    (bundle,) = restarted(rig, tmp_path).stop()
    assert channel(bundle, "/imu").count == 200


@pytest.mark.slow
def test_incidents_that_wait_for_a_full_disk_outlive_a_logout(rig, tmp_path):
    with quota(rig.out, 0):
        for reason in "ab":
            rig.freeze(reason)
            rig.run(2.1)
        for _ in range(2):
            shutil.rmtree(rig.service.workspace.root)
            rig.run(2.1)
    assert [channel(bundle, "/imu").count for bundle in rig.stop()] == [250, 250]


def test_they_outlive_it_even_if_it_stops_the_recorder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr("g1_flight_recorder.recorder.workspace.SHARED_MEMORY", tmp_path / "rings")
    again = ServiceRig(tmp_path, sim=False, start_ns=100 * S)
    again.run(3)
    with quota(again.out, 0):
        reply = again.freeze("fall")
        again.run(2.1)
        again.stop()
    shutil.rmtree(tmp_path / "rings")
    bundle = ServiceRig(tmp_path, sim=False).stop()[-1]
    assert (bundle.path.name, channel(bundle, "/imu").count) == (reply.incident_id, 250)
    assert not list((tmp_path / "state").glob("*/*"))


def quota(directory, room_bytes):
    """Makes writes under `directory` fail, as a full file system does, once it has grown by `room_bytes`."""
    real_open = Path.open

    def used():
        return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())

    limit = used() + room_bytes

    def limited(path, mode="r", *arguments, **options):
        if mode[0] != "r" and path.is_relative_to(directory) and used() >= limit:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, mode, *arguments, **options)

    return mock.patch.object(Path, "open", limited)


def test_an_incident_that_fills_the_ring_directory_is_still_closed_and_says_what_it_lost(rig, tmp_path):
    rig.freeze("fall")
    rig.run(0.02)
    with quota(tmp_path / "rings", 20_000):
        rig.run(1)
        assert "is full" in rig.service.problems["spool"]
        record = channel(rig.finish(), "/imu")
    assert (record.count + record.drops.no_space, record.lost > 0) == (250, True)


def test_the_durable_copy_gives_way_to_the_bundle_on_a_nearly_full_disk(rig):
    with quota(rig.out, 200_000):
        rig.freeze("fall")
        assert channel(rig.finish(), "/imu").count == 250
