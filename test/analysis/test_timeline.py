import numpy as np
import pytest

from g1_flight_recorder.analysis import timeline
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.bundle.incident import ChannelFacts
from g1_flight_recorder.cdr.encode import definition_text, encode, header
from g1_flight_recorder.convert.tables import tick_table
from g1_flight_recorder.embedded import Recorder
from g1_flight_recorder.profile.loading import load_profile, shipped_profiles
from support.bundles import (
    CHANNELS,
    MS,
    POSE,
    T0_NS,
    bundle_of,
    scripted,
    scripted_messages,
    scripted_profile,
    slot,
    wire_bundle,
)
from support.commands import cli, cli_json
from support.g1 import G1

pytestmark = pytest.mark.slow

NOTED_S = {"raw_action": 0.0, "arms_range": 0.1, "waist_range": 0.2, "foot_gap": 0.6, "foot_crossing": 0.62}
DONE_S = 0.7
FALL = {"reason": "base_tilt", "guard_bits": 32}


def noted_order(late_s=0.0):
    """Raw action, arms, waist, foot gap and crossing, with the trigger 0.70 s after the first."""

    def script(time_s, now):
        since_s = time_s + DONE_S - late_s + 1e-9
        now["raw"][slot("left_elbow_joint")] += 3 * (since_s >= 0)
        now["q"][slot("left_elbow_joint")] += 0.8 * (since_s >= 0.1)
        now["q"][slot("waist_yaw_joint")] += 0.5 * (since_s >= 0.2)
        now["q"][slot("left_hip_roll_joint")] -= 0.2 * (since_s >= 0.6) + 0.3 * (since_s >= 0.62)

    return script


def tilts(from_s, to_s=9, tilt=0.5):
    return lambda time_s, now: now.update(tilt=tilt) if from_s <= time_s < to_s else None


def times(found):
    return {onset.kind: onset.time_s for onset in reversed(found.onsets)}


@pytest.fixture(scope="module")
def noted(tmp_path_factory):
    return scripted(tmp_path_factory.mktemp("noted"), noted_order(), reason=FALL)


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return scripted(tmp_path_factory.mktemp("healthy"))


def test_a_scripted_order_is_recovered_to_one_tick(noted):
    onsets = [onset for onset in cli_json("timeline", noted)["onsets"] if onset["kind"] != "legs_range"]
    assert [onset["kind"] for onset in onsets] == [*NOTED_S, "guard"]
    assert [onset["time_s"] + DONE_S for onset in onsets] == pytest.approx([*NOTED_S.values(), DONE_S], abs=1e-6)
    assert onsets[1]["signal"] == "arms_range:left_elbow_joint"
    assert onsets[1]["joint"] == "left_elbow_joint"
    assert onsets[1]["value"] == pytest.approx(1.4, abs=0.03)
    assert onsets[1]["threshold"] == pytest.approx(0.72, abs=0.001)
    assert [onset["tied_with"] for onset in onsets] == [[], [], [], ["legs_range:left_hip_roll_joint"], [], []]
    assert onsets[4]["value"] == pytest.approx(
        G1.kinematics.foot_gap_m((POSE - 0.5 * (np.arange(29) == 1))[None])[0], abs=0.02
    )


def test_the_text_gives_value_threshold_and_joint_and_says_that_order_is_not_cause(noted):
    text = cli("timeline", noted).stdout
    assert "-0.500" in (line := next(line for line in text.splitlines() if "waist_range:waist_yaw_joint" in line))
    assert "reached 0.52 rad (healthy is up to 0.12), out of range for 1.00 s" in line
    assert "Order is not cause" in text
    assert "base_height" in text.partition("Not judged")[2]


def test_a_healthy_run_has_no_onsets(healthy):
    assert cli_json("timeline", healthy)["onsets"] == []
    assert "No onsets" in cli("timeline", healthy).stdout


def test_several_bundles_give_mean_spread_and_count(tmp_path, healthy):
    for late_s in (-0.04, 0.0, 0.04):
        scripted(tmp_path, noted_order(late_s), reason=FALL)
    rows = {row["signal"]: row for row in cli_json("timeline", tmp_path, healthy)["onsets"]}
    assert (rows["arms_range"]["time_s"], rows["arms_range"]["spread_s"]) == pytest.approx((-0.6, 0.04))
    assert (rows["arms_range"]["count"], rows["arms_range"]["joint"]) == (3, "left_elbow_joint")
    assert "3/4" in cli("timeline", tmp_path, healthy).stdout


def test_a_limit_replaces_the_healthy_range(tmp_path, noted):
    profile = tmp_path / "limits.yaml"
    profile.write_text(
        "onsets:\n  raw_action: 5\n  arms_range: 0.5\n  joints: {waist_yaw_joint: [null, 0.9]}\n  foot_gap: 0.01\n"
    )
    onsets = {onset["kind"]: onset for onset in cli_json("timeline", noted, "--profile", profile)["onsets"]}
    assert not {"raw_action", "waist_range"} & onsets.keys()
    assert (onsets["arms_range"]["judged_by"], onsets["arms_range"]["threshold"]) == ("limit", pytest.approx(1.1))
    assert onsets["foot_gap"]["time_s"] == onsets["foot_crossing"]["time_s"]


def test_what_was_wrong_from_the_start_is_marked_and_needs_a_limit_or_a_baseline(tmp_path, healthy):
    leaning = scripted(tmp_path, tilts(-9))
    assert timeline(leaning).onsets == []
    (onset,) = timeline(leaning, baselines=[healthy]).onsets
    assert (onset.kind, onset.judged_by, onset.already_present) == ("tilt", "baseline", True)
    text = cli("timeline", scripted(tmp_path, tilts(-9), settings={"onsets": {"tilt": 0.3}})).stdout
    assert "already present" in text
    assert "Lengthen pre_window_s" in text


def test_only_the_start_of_a_baseline_that_is_an_incident_is_used(noted):
    found = timeline(noted, baselines=[noted])
    assert times(found) == times(timeline(noted))
    assert "is an incident" in found.notes[-1]


def test_an_onset_right_after_the_healthy_stretch_comes_with_a_warning(tmp_path):
    assert "may have begun in it" in timeline(scripted(tmp_path, tilts(-1.95))).notes[0]


def test_a_blip_shorter_than_the_hold_is_no_onset(tmp_path):
    def script(time_s, now):
        tilts(-1.0, -0.97)(time_s, now)
        tilts(-0.5)(time_s, now)

    assert times(timeline(scripted(tmp_path, script, settings={"onsets": {"hold_s": 0.05}}))) == {"tilt": -0.5}


def test_nan_is_an_onset_and_a_step_with_no_action_is_not(tmp_path):
    def script(time_s, now):
        now["raw"] = [] if time_s == -1 else now["raw"] * (np.nan if time_s == -0.5 else 1)

    (onset,) = cli_json("timeline", scripted(tmp_path, script))["onsets"]
    assert (onset["kind"], onset["time_s"], onset["value"], onset["detail"]) == (
        "raw_action",
        -0.5,
        None,
        "28 more at the same time",
    )


def test_saturation_counts_unless_it_is_part_of_the_healthy_gait(tmp_path):
    def script(time_s, now):
        now["torque"][slot("left_wrist_yaw_joint")] = 5 * (time_s % 1 < 0.1)
        now["torque"][slot("right_knee_joint")] = -139 * (time_s >= -0.4)
        now["torque"][slot("left_elbow_joint")] = 25

    found = [
        (onset.joint, onset.time_s, onset.already_present) for onset in timeline(scripted(tmp_path, script)).onsets
    ]
    assert found == [("left_elbow_joint", -2.98, True), ("right_knee_joint", -0.4, False)]


def test_an_onset_after_a_silence_is_tied_with_all_that_happened_in_it(tmp_path):
    def script(time_s, now):
        now.update(silent=["/imu"] * (-1 <= time_s < -0.5), age_s=0.1 if time_s >= -0.7 else 0.002)
        tilts(-0.9)(time_s, now)

    silence, age, tilt = timeline(scripted(tmp_path, script)).onsets
    assert (silence.signal, silence.time_s, age.signal, tilt.time_s) == ("silence:/imu", -1.0, "sensor_age", -0.5)
    assert silence.precedes(age)
    assert age.is_tied_with(tilt)


@pytest.mark.parametrize(
    ("step_clock", "blur_ms", "ordered"), [("boot", 0, True), ("boot", 150, False), ("other", 0, False)]
)
def test_onsets_are_ordered_only_as_far_as_their_clocks_allow(tmp_path, step_clock, blur_ms, ordered):
    joints = ChannelFacts(
        type="sensor_msgs/msg/JointState",
        definition=definition_text("sensor_msgs/JointState"),
        receive_uncertainty_ns=blur_ms * MS,
    )
    found = timeline(
        scripted(tmp_path, noted_order(), clock="boot", step_clock=step_clock, facts={"/joint_states": joints})
    )
    raw, arms, waist = found.onsets[:3]
    assert (raw.precedes(arms), raw.is_tied_with(arms)) == (ordered, not ordered)
    assert arms.precedes(waist)  # One channel keeps its own order.
    assert any("Not synchronised" in note for note in found.notes) == (step_clock == "other")


def test_a_controller_that_starts_late_is_judged_by_its_own_start(tmp_path):
    def script(time_s, now):
        now["silent"] = ["/policy_step"] * (time_s < -1.8)
        now["raw"][3] += 5 * (time_s >= -0.3)

    channels = [*CHANNELS[:2], CHANNELS[2] | {"optional": True}]
    assert times(timeline(scripted(tmp_path, script, settings={"channels": channels}))) == {"raw_action": -0.3}


def test_an_arbiters_report_is_an_onset_under_every_shipped_profile(tmp_path):
    at_ns = T0_NS - 100 * MS
    report = encode("GuardEvent", header=header(at_ns), clock_id="sim", guard="non_finite", state=2)
    for name in shipped_profiles():
        bundle = bundle_of(tmp_path, load_profile(name), [("/controller_event", report, at_ns)])
        assert [(onset.signal, onset.time_s) for onset in timeline(bundle).onsets] == [("guard:non_finite", -0.1)]
        assert "guard_event" not in {c.role for c in open_bundle(bundle).manifest.channels if c.count}


def test_one_baseline_may_stand_for_a_list_of_them(noted, healthy):
    assert timeline(noted, baselines=str(healthy)) == timeline(noted, baselines=[healthy])


def test_a_second_publisher_of_joint_states_hides_no_onset(tmp_path):
    def raises_an_arm(time_s, now):
        now["q"][slot("left_elbow_joint")] += time_s >= -0.5

    def hand(tick):
        time_ns = T0_NS + tick * 20 * MS + MS
        fields = {"header": header(time_ns), "name": ["thumb"], "position": [float(tick >= -15)]}
        return "/joint_states", encode("sensor_msgs/JointState", **fields), time_ns

    messages = sorted([*scripted_messages(raises_an_arm), *map(hand, range(-150, 25))], key=lambda each: each[2])
    bundle = bundle_of(tmp_path, scripted_profile(), messages)
    found = timeline(bundle)
    assert [(onset.joint, onset.time_s) for onset in found.onsets] == [("left_elbow_joint", -0.5), ("thumb", -0.28)]
    assert "thumb" in " ".join(found.notes)
    ticks = {column.name: column.values for column in tick_table(Reading(bundle))}
    assert ticks["joint_position.thumb"][-1] == 1 and np.isfinite(ticks["joint_position.left_elbow_joint"]).all()


def test_a_grant_is_listed_only_beside_something_that_went_wrong(tmp_path):
    at_ns = T0_NS - 900 * MS
    grant = [
        ("/authority", encode("Authority", header=header(at_ns), clock_id="sim", state=1, changed_ns=at_ns), at_ns)
    ]
    assert timeline(scripted(tmp_path, extra=grant)).onsets == []
    assert times(timeline(scripted(tmp_path, tilts(-0.5), extra=grant))) == {"authority": -0.9, "tilt": -0.5}


@pytest.mark.parametrize("robot", ["g1_29dof", "g1_23dof"])
def test_the_real_robots_wire_alone_shows_the_knee_first(tmp_path, robot):
    bundle = wire_bundle(tmp_path, robot)
    found = timeline(bundle)
    assert [o.signal for o in found.onsets] == [
        "torque_mismatch:left_knee_joint",
        "tilt",
        "base_height",
        "guard:base_tilt",
        "fallback:damp",
    ]
    recorded = [onset for onset in found.onsets if onset.kind != "base_height"]
    assert [onset.time_s for onset in recorded] == pytest.approx([-0.8, -0.475, 0, 0.1], abs=0.005)
    assert found.onsets[0].moment.clock == "g1_tick"
    assert "raw_action" in found.not_judged
    assert "no policy steps" in cli("timeline", bundle, "--tick", 5, code=2).stderr


def test_a_training_episode_is_judged_from_its_first_step_with_the_users_own_signals(tmp_path):
    settings = {"onsets": {"raw_action": 2, "signals": {"com_height": [0.5, None]}}}
    with Recorder(tmp_path, period_s=0.02, robot="g1_29dof", profile=settings) as recorder:
        for step in range(35):
            values = {"raw_action": np.full(29, 3.0), "joint_position": POSE, "com_height": 0.7 - 0.3 * (step >= 19)}
            recorder.step(values | {"distance": step}, step == 34)
    (bundle,) = tmp_path.glob("2*")
    found = timeline(bundle)
    assert times(found) == pytest.approx({"raw_action": -0.7, "com_height": -0.3})
    assert not found.onsets[0].already_present
    assert any("terminated after" in note for note in found.notes)


def test_an_action_that_was_never_finite_is_an_onset(tmp_path):
    (onset,) = timeline(scripted(tmp_path, lambda _, now: now.update(raw=np.full(29, np.nan)))).onsets
    assert (onset.kind, onset.already_present) == ("raw_action", True)


def test_one_of_our_types_with_other_fields_costs_one_part_with_a_note(tmp_path):
    odd = {"/guard_event": ChannelFacts(type="g1_flight_recorder/msg/GuardEvent", definition="string data\n")}
    event = [("/guard_event", encode("std_msgs/String", data="x"), T0_NS)]
    found = timeline(scripted(tmp_path, tilts(-0.5), extra=event, facts=odd))
    assert times(found) == {"tilt": -0.5}
    assert any("guards is left out" in note for note in found.notes)


def test_a_tick_that_is_not_there_gives_those_that_are(noted):
    assert (
        "has 351 to 525, and the last tick up to the trigger is 500"
        in cli("timeline", noted, "--tick", 7, code=2).stderr
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tlit: 0.3", "Did you mean tilt"),
        ("joints: {a: [2, 1]}", "least value first"),
        ("torque_saturation: 95", "or equal to 1"),
    ],
)
def test_a_wrong_limit_is_refused_by_name(tmp_path, noted, text, said):
    (tmp_path / "p.yaml").write_text(f"onsets:\n  {text}\n")
    assert said in cli("timeline", noted, "--profile", tmp_path / "p.yaml", code=2).stderr
