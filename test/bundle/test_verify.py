"""Each way to damage a bundle, and each way to fail a gate."""

import json
import os
import shutil

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from g1_flight_recorder.bundle import BundleError, bag_reader, open_bundle, verify
from g1_flight_recorder.cdr.encode import encode, header
from g1_flight_recorder.cli import main
from support.rig import IMU, MS, Rig, S, imu, step
from support.tamper import reseal, rewrite_mcap

pytestmark = pytest.mark.slow

FILES = ["incident.mcap", "metadata.yaml", "manifest.json", "SHA256SUMS"]
TILT = {"reason": "base_tilt", "guard_bits": 1 << 5}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return Rig(tmp_path_factory.mktemp("rig"), pre_window_s=1, post_window_s=0.2).incident(**TILT).path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / original.name)


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def to_link(file):
    file.symlink_to(file.rename(file.parent.parent / "outside"))


DAMAGE = {
    "changed": flip,
    "missing": os.unlink,
    "truncated": lambda file: os.truncate(file, file.stat().st_size // 2),
    "emptied": lambda file: os.truncate(file, 0),
    "a link": to_link,
    "a pipe": lambda file: (file.unlink(), os.mkfifo(file)),
}


def test_a_whole_bundle_passes_by_its_directory_or_by_a_file(path):
    for name in (path, path / "incident.mcap"):
        result = command("verify", name, "--json")
        assert (result.exit_code, json.loads(result.stdout)["ok"]) == (0, True)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("how", DAMAGE)
def test_a_damaged_file_fails_identity_integrity_by_its_name(path, name, how):
    DAMAGE[how](path / name)
    result = command("verify", path, "--json")
    gate = json.loads(result.stdout)["gates"]["identity_integrity"]
    assert (result.exit_code, gate["status"], name in gate["detail"]) == (1, "fail", True)


def test_a_newer_format_is_refused_by_its_number(path):
    reseal(path, lambda manifest: manifest.update(format_version=99))
    result = command("verify", path)
    assert (result.exit_code, "format_version 99" in result.stderr) == (2, True)


def test_what_is_no_bundle_is_a_bad_call_that_points_to_one(path):
    assert command("verify", path / "nothing").exit_code == 2
    with pytest.raises(BundleError, match=f"the newest is {path}"):
        open_bundle(path.parent)


@pytest.mark.parametrize("name", ["../outside", "/etc/hostname"])
def test_no_name_in_a_manifest_is_opened(path, name):
    os.mkfifo(path.parent / "outside")  # Opening it would hang.
    reseal(path, lambda manifest: manifest["files"][1].update(name=name))
    assert verify(path).failed == ["identity_integrity"]


def test_sizes_past_the_limits_are_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(bag_reader, "MAX_CONTENT_BYTES", 1000)
        with pytest.raises(BundleError, match="at most 1000"):
            verify(path)
    os.truncate(path / "incident.mcap", 9 << 30)
    with pytest.raises(BundleError, match="at most 8589934592"):
        verify(path)


@pytest.mark.parametrize(
    ("gate", "edit"),
    [
        ("identity_integrity", lambda manifest: manifest["channels"][0].update(count=61)),
        ("identity_integrity", lambda manifest: manifest["channels"][0].update(schema_sha256="0" * 64)),
        ("identity_integrity", lambda manifest: manifest["identity"]["baseline"].update(checkpoint_sha256="0" * 64)),
        ("identity_integrity", lambda manifest: manifest.update(incident_id="another")),
        ("trigger_lifecycle", lambda manifest: manifest["trigger"].update(guard_bits=1)),
        ("trigger_lifecycle", lambda manifest: manifest["trigger"].update(first_reason="manual")),
    ],
)
def test_verify_does_not_take_the_manifests_word(path, gate, edit):
    reseal(path, edit)
    assert verify(path).failed == [gate]


def test_a_gap_that_the_manifest_does_not_list_fails(path):
    rewrite_mcap(path, lambda topic, number: True)
    assert verify(path).ok
    rewrite_mcap(path, lambda topic, number: (topic, number) != ("/recorded/imu", 20))
    assert "doesn't list" in verify(path).gates["pre_window_completeness"].detail


def test_a_channel_that_starts_late_fails_unless_the_episode_does_too(tmp_path):
    late = Rig(tmp_path / "late")
    first = Rig(tmp_path / "first", start_ns=-20 * MS)
    for rig, failed in ((late, ["pre_window_completeness"]), (first, [])):
        rig.run(1)
        rig.freeze()
        assert verify(rig.finish()).failed == failed


def test_a_tick_that_names_a_later_record_fails_clock_coherence(tmp_path):
    rig = Rig(tmp_path)
    rig.run(4)
    rig.advance(20 * MS)
    rig.publish("/imu", imu(rig.now_ns))
    rig.publish(
        "/policy_step", step(rig.now_ns, inputs=[{"topic": "/imu", "clock_id": "sim", "capture_ns": rig.now_ns + 1}])
    )
    rig.run(0.1)
    rig.freeze()
    assert verify(rig.finish()).failed == ["clock_coherence"]


def test_policy_steps_without_an_identity_fail_and_a_run_without_a_policy_passes(tmp_path):
    rig = Rig(tmp_path / "steps")
    rig.sequences["/run_identity"] = 1
    assert verify(rig.incident()).failed == ["identity_integrity"]
    assert verify(Rig(tmp_path / "none", channels=[IMU]).incident()).ok


def guard_event(rig, guard, bit, state=2):
    rig.publish(
        "/guard_event",
        encode("GuardEvent", header=header(rig.now_ns), guard=guard, bit=bit, state=state, request_id="r"),
    )


@pytest.mark.parametrize(
    ("tripped", "later", "bits", "said"),
    [
        (("base_tilt", 5), None, 1 << 5, None),
        (("base_tilt", 5), None, 1 << 4, "lacks its bit"),
        (("base_height", 4), None, 1 << 5, "no guard event shows base_tilt"),
        (("base_tilt", 5), ("base_height", 4), 1 << 5, "base_height tripped at +0.500 s"),
    ],
)
def test_reasons_bits_and_guard_events_have_to_agree(tmp_path, tripped, later, bits, said):
    rig = Rig(tmp_path)
    rig.run(4)
    guard_event(rig, *tripped)
    rig.freeze("base_tilt", guard_bits=bits, t0_ns=rig.now_ns)
    rig.run(0.5)
    if later:
        guard_event(rig, *later)
    gate = verify(rig.finish()).gates["trigger_lifecycle"]
    assert (gate.status, (said or "agree") in gate.detail) == ("fail" if said else "pass", True)


@pytest.mark.parametrize(("epoch_seen", "failed"), [(1, []), (2, ["trigger_lifecycle"])])
def test_a_candidate_command_fails_only_once_the_revocation_was_seen(tmp_path, epoch_seen, failed):
    rig = Rig(tmp_path)
    rig.publish("/authority", encode("Authority", epoch=1, state=1))
    rig.run(4)
    rig.publish("/authority", encode("Authority", header=header(rig.now_ns), epoch=2, state=2))
    rig.freeze()
    bundle = rig.finish(lambda: rig.publish("/policy_step", step(rig.now_ns, source=2, authority_epoch=epoch_seen)))
    assert verify(bundle).failed == failed


def only_our_errors(path):
    try:
        verdict = verify(path)
        bundle = open_bundle(path)
        list(bundle.signals.values())
    except BundleError:
        return None
    return verdict


@given(st.sampled_from(FILES), st.floats(0, 1), st.binary(min_size=1, max_size=8), st.booleans())
def test_any_damage_is_found_and_raises_only_our_errors(original, tmp_path_factory, name, place, junk, cut):
    path = shutil.copytree(original, tmp_path_factory.mktemp("damaged") / "bundle")
    whole = (path / name).read_bytes()
    start = min(int(place * len(whole)), len(whole) - 2)
    (path / name).write_bytes(damaged := whole[:start] + junk + (b"" if cut else whole[start + len(junk) :]))
    verdict = only_our_errors(path)
    assert verdict is None or verdict.ok == (
        damaged.rstrip() == whole.rstrip() if name == "SHA256SUMS" else damaged == whole
    )


ODD_VALUES = st.sampled_from([None, -1, 0, 2**62 - 1, 2**70, 1e300, "", "../x", [], {}, True, 3 * S])


@given(st.data())
def test_a_manifest_with_any_odd_value_raises_only_our_errors(original, tmp_path_factory, data):
    def edit(node):
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
        if isinstance(node[key], (dict, list)) and node[key]:
            edit(node[key])
        else:
            node[key] = data.draw(ODD_VALUES)

    path = shutil.copytree(original, tmp_path_factory.mktemp("odd") / "bundle")
    reseal(path, edit)
    only_our_errors(path)
    assert command("ls", path.parent).exit_code == 0
