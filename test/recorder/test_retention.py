"""Retention: what is deleted, in which order, and what never is."""

import hashlib
import shutil
import stat
from datetime import timedelta

import pytest

from g1_flight_recorder.bundle.ids import utc
from g1_flight_recorder.cdr.encode import encode
from g1_flight_recorder.profile.storage import StoreSettings
from g1_flight_recorder.recorder.retention import DELETION_LOG, Retention, set_pinned
from support.recorder_services import ServiceRig
from support.rig import IMU, WALL_NS, Rig

SHORT = {"channels": [IMU], "pre_window_s": 0.2, "post_window_s": 0.1, "sim": False}


def make(tmp_path, reasons):
    rig, paths = Rig(tmp_path, **SHORT), []
    for reason in reasons:
        rig.run(0.3)
        rig.freeze(reason)
        paths.append(rig.finish().path)
    return paths


def size(path):
    return sum(file.stat().st_size for file in path.iterdir())


def prune(paths, days=0, **limits):
    log = []
    problem = Retention(paths[0].parent, StoreSettings(**{"min_free_bytes": 0} | limits), log.append).prune(
        utc(WALL_NS) + timedelta(days)
    )
    return [path.exists() for path in paths], log, problem


def test_the_quota_deletes_the_oldest_that_is_not_pinned_and_logs_it(tmp_path):
    paths = make(tmp_path, "abcd")
    set_pinned(paths[0], True)
    left, log, problem = prune(paths, max_bytes=int(size(paths[0]) * 3.5))
    assert (left, problem) == ([True, False, True, True], None)
    assert log == [f"Deleted {paths[1]}: over store.max_bytes"]
    assert log[0] in (paths[0].parent / DELETION_LOG).read_text()


@pytest.mark.slow
def test_repeats_go_first_and_never_evict_the_first_or_another_reason(tmp_path):
    paths = make(tmp_path, ["fall", "flap", "flap", "flap", "flap"])
    left, _, problem = prune(paths, max_bytes=1)
    assert left == [True, True, False, False, True]
    assert "over store.max_bytes" in problem


@pytest.mark.slow
def test_a_guard_that_flaps_with_a_new_value_each_time_evicts_only_itself(tmp_path):
    rig, paths = Rig(tmp_path, **SHORT), []
    for number, reason in enumerate(["base_tilt", "gyro", "gyro", "gyro"]):
        rig.run(0.3)
        rig.freeze(reason, note=f"{6 + number / 10} rad/s", guard_bits=1)
        paths.append(rig.finish().path)
    assert prune(paths, max_bytes=1)[0] == [True, True, False, True]


@pytest.mark.slow
def test_the_commonest_reason_goes_first_and_a_bundle_counts_under_its_rarest(tmp_path):
    rig, paths = Rig(tmp_path, **SHORT), []
    for number, reasons in enumerate([["nan"], ["fall", "hot"], ["fall"], ["fall"], ["fall"], ["fall"]]):
        rig.run(0.3)
        for reason in reasons:
            rig.freeze(reason, note=str(number))
        paths.append(rig.finish().path)
    assert prune(paths, max_bytes=int(size(paths[0]) * 4.5))[0] == [True, True, False, False, True, True]


@pytest.mark.slow
def test_only_bundles_that_are_plainly_its_own_are_deleted(tmp_path):
    paths = make(tmp_path / "ours", "abcde")
    out = paths[0].parent
    foreign = shutil.copytree(make(tmp_path / "theirs", "x")[0], out / "20200101T000000.000Z-0000")
    (paths[0] / "my notes.txt").write_text("keep")
    (paths[1] / "manifest.json").write_text("{")
    renamed = paths[2].rename(out / "the interesting one")
    assert prune([foreign, *paths[:2], renamed, *paths[3:]], max_bytes=1)[0] == [True, True, True, True, False, True]


def test_the_age_limit_spares_the_young_the_pinned_and_the_newest(tmp_path):
    paths = make(tmp_path, "abc")
    set_pinned(paths[1], True)
    assert prune(paths, days=6, max_age_days=7)[0] == [True, True, True]
    assert prune(paths, days=8, max_age_days=7)[0] == [False, True, True]


def test_the_floor_deletes_only_where_that_reaches_it(tmp_path, monkeypatch):
    paths = make(tmp_path, "abc")
    each = size(paths[0])

    def usage(_):
        return shutil._ntuple_diskusage(0, 0, 10**6 + each * sum(not path.exists() for path in paths))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    left, _, problem = prune(paths, min_free_bytes=10**9)
    assert (left, "min_free_bytes" in problem) == ([True, True, True], True)
    assert prune(paths, min_free_bytes=10**6 + each // 2)[::2] == ([False, True, True], None)


def test_a_bundle_is_private_to_its_owner_and_group(tmp_path):
    (path,) = make(tmp_path, "a")
    assert {each.stat().st_mode & stat.S_IRWXO for each in (path, *path.iterdir())} == {0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "content", "said"),
    [
        ("allowed/walk.onnx", b"weights", "Kept a copy"),
        ("allowed/walk.onnx", b"changed", "has the hash"),
        ("secret/walk.onnx", b"weights", "none of the profile's"),
        ("allowed/../secret/walk.onnx", b"weights", "none of the profile's"),
        ("allowed/link.onnx", b"weights", "none of the profile's"),
    ],
)
def test_a_policy_is_kept_only_from_an_allowed_directory_and_with_its_hash(tmp_path, place, content, said):
    for name in ("allowed", "secret"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "walk.onnx").write_bytes(content)
    (tmp_path / "allowed/link.onnx").symlink_to(tmp_path / "secret/walk.onnx")
    sha256 = hashlib.sha256(b"weights").hexdigest()
    rig = ServiceRig(tmp_path, **SHORT, store={"policy_dirs": [str(tmp_path / "allowed")]})
    policy = {"name": "walk", "checkpoint_path": str(tmp_path / place), "checkpoint_sha256": sha256}
    rig.publish("/run_identity", encode("RunIdentity", candidate=policy))
    rig.run(0.1)
    kept = [path.relative_to(rig.out).as_posix() for path in rig.out.rglob("*.onnx")]
    assert (kept, said in rig.log[0]) == ([f".policies/{sha256}/walk.onnx"] if said == "Kept a copy" else [], True)


def test_the_policy_of_every_run_in_a_bundle_outlasts_a_prune(tmp_path):
    rig, hashes = ServiceRig(tmp_path, **SHORT), [digit * 64 for digit in "012"]
    rig.run(0.2)
    rig.freeze("fall")
    for sha256 in hashes[:2]:
        rig.publish("/run_identity", encode("RunIdentity", run_id=sha256, candidate={"checkpoint_sha256": sha256}))
    assert rig.finish().manifest.policy_files == hashes[:2]
    for sha256 in hashes:
        (rig.out / ".policies" / sha256).mkdir(parents=True)
    Retention(rig.out, StoreSettings(max_bytes=1), print).prune(utc(WALL_NS))
    assert sorted(path.name for path in (rig.out / ".policies").iterdir()) == hashes[:2]


def test_a_deployment_stays_while_a_bundle_or_the_running_recorder_names_it(tmp_path):
    old, running, unused = (digit * 64 for digit in "012")
    rig = ServiceRig(tmp_path, **SHORT, deploy_sha256=old)
    rig.incident()
    rig.stop()
    for sha256 in (old, running, unused):
        (rig.out / ".deployments" / sha256).mkdir(parents=True)
    ServiceRig(tmp_path, **SHORT, deploy_sha256=running, store={"max_bytes": 1}).service.writer.worker.check_disk()
    assert sorted(path.name for path in (rig.out / ".deployments").iterdir()) == [old, running]


def test_policies_count_toward_the_quota_and_unused_ones_go_before_bundles(tmp_path):
    paths = make(tmp_path, "ab")
    unused, in_use = (paths[0].parent / ".policies" / (digit * 64) for digit in "01")
    for directory in (unused, in_use):
        directory.mkdir(parents=True)
        (directory / "walk.onnx").write_bytes(bytes(100_000))
    limits = StoreSettings(max_bytes=150_000 + 2 * size(paths[0]), min_free_bytes=0)
    assert Retention(paths[0].parent, limits, print).prune(utc(WALL_NS), [in_use.name]) is None
    assert [path.exists() for path in (unused, in_use, *paths)] == [False, True, True, True]
