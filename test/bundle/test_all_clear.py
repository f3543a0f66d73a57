"""What a manifest, `verify` and `ls` must never pass over."""

import json
import shutil

import numpy as np
import pytest

from g1_flight_recorder.bundle import open_bundle, verify
from g1_flight_recorder.bundle.incident import ChannelFacts, Drops
from g1_flight_recorder.cdr.encode import encode, header
from g1_flight_recorder.message_codes import OK, TRIPPED
from g1_flight_recorder.profile import parse_profile
from support import unitree
from support.bundles import CHANNELS, MS, T0_NS, S, bundle_of, scripted, wire_profile
from support.commands import cli, cli_json
from support.tamper import reseal

GUARDED = {"guards": {"base_tilt": {}}}


def completeness(bundle):
    return verify(bundle).gates["pre_window_completeness"]


def heartbeats(until_s=9, tripped=lambda _: False):
    def beat(time_s):
        time_ns, states = T0_NS + round(time_s * S), [TRIPPED if tripped(time_s) else OK]
        return (
            "/authority",
            encode("Authority", header=header(time_ns), guard_names=["base_tilt"], guard_states=states),
            time_ns,
        )

    return [beat(tenth / 10) for tenth in range(-29, 6) if tenth / 10 <= until_s]


def states(ticks, step_ms=0):
    times_ns = T0_NS - 3 * S + (np.array(ticks) + 1) * MS
    times_ns = -(-times_ns // (step_ms * MS)) * step_ms * MS if step_ms else times_ns
    return [("/lowstate", unitree.low_state(500 + tick), int(t)) for tick, t in zip(ticks, times_ns, strict=True)]


def state_bundle(out, messages):
    return bundle_of(out, wire_profile(), messages, clock="boot", cut_ns=messages[-1][2])


@pytest.mark.slow
@pytest.mark.parametrize(("until_s", "expected"), [(9, "ok"), (-1, "unavailable"), (-9, "unavailable")])
def test_the_guards_of_a_silent_authority_are_unavailable(tmp_path, until_s, expected):
    manifest = open_bundle(scripted(tmp_path, settings=GUARDED, extra=heartbeats(until_s))).manifest
    guard = manifest.guards["base_tilt"]
    assert (guard.at_trigger, guard.at_end, guard.first_trip_ns) == (expected, expected, None)
    assert any("authority sent nothing" in remark for remark in manifest.remarks) == (expected != "ok")


def test_a_guard_that_tripped_in_between_says_when(tmp_path):
    bundle = scripted(tmp_path, settings=GUARDED, extra=heartbeats(tripped=lambda time_s: -2 <= time_s < -1))
    guard = open_bundle(bundle).manifest.guards["base_tilt"]
    assert (guard.at_trigger, guard.at_end, guard.first_trip_ns) == ("ok", "ok", T0_NS - 2 * S)


def test_a_bundle_with_nothing_of_the_robot_fails(tmp_path):
    for messages in ([], heartbeats()):
        gate = completeness(bundle_of(tmp_path, parse_profile({}, "test"), messages))
        assert (gate.status, "holds no message of /imu" in gate.detail) == ("fail", True)


@pytest.mark.parametrize("known", [True, False])
def test_a_required_channel_that_is_not_cdr_fails(tmp_path, known):
    profile = parse_profile({"channels": CHANNELS[:1], "post_window_s": 0}, "test")
    messages = [("/imu", b'{"x": 1}', T0_NS - count * 20 * MS) for count in range(149, -1, -1)]
    gate = completeness(
        bundle_of(tmp_path, profile, messages, facts={} if known else {"/imu": ChannelFacts(type="a/msg/B")})
    )
    assert (gate.status, "150 of the 150 messages of /imu are not" in gate.detail) == ("fail", True)


def test_an_optional_channel_whose_ring_was_too_small_is_mentioned(tmp_path):
    channels = [*CHANNELS[:2], CHANNELS[2] | {"optional": True}]

    def script(time_s, now):
        now["silent"] = ["/policy_step"] * (time_s < -1)

    gate = completeness(
        scripted(tmp_path, script, settings={"channels": channels}, drops={"/policy_step": Drops(byte_bound=99)})
    )
    assert gate.status == "pass"
    assert "/policy_step begins at -1.000 s, not -3.000 s: max_bytes pushed out 99" in gate.detail


@pytest.mark.parametrize("step_ms", [0, 25])
def test_a_short_loss_shows_by_the_tick_and_a_late_tick_does_not(tmp_path, step_ms):
    ticks = [tick for tick in range(0, 600, 2) if tick not in (102, 302, 304)]
    ticks[200] += 2
    ticks[220] += 1
    record = open_bundle(state_bundle(tmp_path, states(ticks, step_ms))).manifest.channels[0]
    assert (record.lost, [gap.missing for gap in record.gaps if gap.cause == "lost"]) == (3, [1, 2])


def test_a_manifest_from_before_those_gaps_were_listed_still_verifies(tmp_path):
    bundle = state_bundle(tmp_path, states([tick for tick in range(0, 600, 2) if tick != 102]))
    manifest = json.loads((bundle / "manifest.json").read_text())
    manifest["channels"][0] |= {"gaps": [], "lost": None}
    for old in (False, True):
        kept = {
            key: value for key, value in manifest.items() if not old or key not in ("gap_rules", "fall", "failed_gates")
        }
        (bundle / "manifest.json").write_text(json.dumps(kept))
        reseal(bundle)
        assert verify(bundle).ok == old
    assert [(row["fell"], row["failed_gates"]) for row in cli_json("ls", tmp_path)] == [(False, [])]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """A sound bundle, one that begins late, and one that has lost its MCAP, at three depths."""
    root = tmp_path_factory.mktemp("mixed")
    sound = scripted(root)
    late = scripted(root / "monday", lambda time_s, now: now.update(silent=["/imu"] * (time_s < -2)))
    broken = shutil.copytree(sound, root / "monday" / "robot 2" / sound.name)
    (broken / "incident.mcap").unlink()
    (root / "site").mkdir()
    (root / "site" / "manifest.json").write_text("{}")
    return root, sound, late, broken


@pytest.mark.slow
def test_ls_descends_and_shows_failed_gates_and_missing_files(mixed):
    root, sound, late, broken = mixed
    failed = {row["path"]: row["failed_gates"] for row in cli_json("ls", root)}
    assert failed == {str(sound): [], str(late): ["pre_window_completeness"], str(broken): ["identity_integrity"]}
    text = cli("ls", root).stdout
    assert all(part in text for part in ("monday/robot 2", "pre_window_completeness", "incident.mcap is missing"))


def test_verify_descends_and_names_what_it_did_not_check(mixed):
    root, sound, *_ = mixed
    assert "2 of 3 bundles fail" in cli("verify", root, code=1).stdout
    text = cli("verify", sound).stdout
    assert "pass (not checked: offline_parity)" in text


def test_a_damaged_bundle_does_not_stop_the_timeline_of_a_directory(mixed):
    root, *_, broken = mixed
    result = cli_json("timeline", root)
    assert (len(result["incidents"]), [each["path"] for each in result["left_out"]]) == (2, [str(broken)])
