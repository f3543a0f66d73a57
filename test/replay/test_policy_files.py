"""The store beside the bundles, and packing a bundle with its policy."""

import shutil
import zipfile

import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.checkpoint import checkpoint_sha256
from g1_flight_recorder.replay import check_parity, pack_with_policy, verify_with_parity
from g1_flight_recorder.replay.physics import replay
from support.policies import weights, write_policy
from support.policy_runs import policy_bundle, small_steps


@pytest.fixture
def files(tmp_path):
    np.savez(tmp_path / "stats.npz", mean=np.ones(5), std=2)
    return write_policy(tmp_path / "model" / "walk.onnx", external=True), tmp_path / "stats.npz"


def recorded(out, files, **options):
    return policy_bundle(out, files[0], small_steps(normalize=lambda x: (x - 1) / 2), normalizer=files[1], **options)


@pytest.mark.parametrize("name", ["for colleague", "pack.zip"])
def test_a_packed_bundle_verifies_with_nothing_else(tmp_path, files, name):
    bundle = recorded(tmp_path / "incidents", files)
    packed = pack_with_policy(bundle, tmp_path / name)
    for gone in ("incidents", "model"):
        shutil.rmtree(tmp_path / gone)
    if name.endswith(".zip"):
        shutil.unpack_archive(packed, packed := tmp_path / "unpacked")
    assert sorted(path.name for path in packed.iterdir()) == [".policies", bundle.name]
    verdict = verify_with_parity(packed / bundle.name)
    assert (verdict.ok, verdict.gates["offline_parity"].status) == (True, "pass")


def test_packing_takes_missing_files_by_name_and_overwrites_nothing(tmp_path, files):
    bundle = recorded(tmp_path / "incidents", files, keep=False)
    with pytest.raises(G1Error, match=checkpoint_sha256(files[0])):
        pack_with_policy(bundle, tmp_path / "pack")
    with pytest.raises(G1Error, match=r"other\.onnx has the SHA-256"):
        pack_with_policy(bundle, tmp_path / "pack", [*files, write_policy(tmp_path / "other.onnx", weights(1))])
    with pytest.raises(G1Error, match="inside the bundle"):
        pack_with_policy(bundle, bundle / "pack", files)
    assert not (tmp_path / "pack").exists()
    assert check_parity(pack_with_policy(bundle, tmp_path / "pack", files) / bundle.name).ok
    with pytest.raises(G1Error, match="already exists"):
        pack_with_policy(bundle, tmp_path / "pack", files)


def test_nothing_is_written_into_another_bundle(tmp_path, files):
    bundle, other = (recorded(tmp_path / "incidents", files) for _ in range(2))
    for write in (pack_with_policy, replay):
        with pytest.raises(G1Error, match="inside the bundle"):
            write(bundle, out=other)
    assert len(list(other.iterdir())) == 4


def test_one_file_may_stand_for_a_list_of_them(tmp_path, files):
    bundle = policy_bundle(tmp_path / "incidents", files[0], small_steps(), keep=False)
    assert check_parity(bundle, str(files[0])).ok
    assert check_parity(pack_with_policy(bundle, tmp_path / "pack", files[0]) / bundle.name).ok


def test_a_stored_file_that_has_changed_is_not_run(tmp_path, files):
    bundle = recorded(tmp_path / "incidents", files)
    (weights_file,) = bundle.parent.glob(".policies/*/weights.data")
    weights_file.write_bytes(bytes(weights_file.stat().st_size))
    with pytest.raises(G1Error, match="has another hash now"):
        check_parity(bundle)


@pytest.mark.parametrize("name", ["walk.pt", "walk.onnx", "walk.npz"])
def test_a_stored_archive_is_never_loaded_whatever_its_name(tmp_path, name):
    with zipfile.ZipFile(tmp_path / name, "w") as archive:
        archive.writestr("walk/code/__torch__.py", "")
    with pytest.raises(G1Error, match=f"loaded only if you name it. If you trust it, add: --policy .*{name}"):
        check_parity(policy_bundle(tmp_path / "incidents", tmp_path / name, small_steps()))


def test_a_hash_is_never_taken_for_a_path(tmp_path, files):
    candidate = {"name": "walk", "checkpoint_sha256": "../../model", "checkpoint_path": str(files[0])}
    bundle = policy_bundle(tmp_path / "incidents", files[0], small_steps(), run={"candidate": candidate}, keep=False)
    with pytest.raises(G1Error, match="no SHA-256 for its policy"):
        check_parity(bundle)
