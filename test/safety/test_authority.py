import pytest

from g1_flight_recorder.cdr.encode import shipped_schema
from g1_flight_recorder.message_codes import GRANTED, REVOKED, WAITING
from g1_flight_recorder.profile import ProfileError, load_profile, parse_profile
from g1_flight_recorder.safety.authority import Authority
from support.guards import MS, command, feed, identity, imu, message, profile, report


def authority(guards, mode="active", **settings):
    return Authority(profile(guards, authority={"mode": mode, **settings}), "sim", 0)


def after(authority, *messages):
    feed(authority.watch, *messages)
    return authority.update(messages[-1][4])


@pytest.mark.parametrize(("mode", "alpha", "share"), [("shadow", None, 0), ("canary", 0.3, 0.3), ("active", None, 1)])
def test_each_mode_grants_its_share(mode, alpha, share):
    subject = authority({}, mode, alpha=alpha)
    subject.update(0)
    assert subject.grant(0)[1:3] == (GRANTED, share)


def test_guards_that_wait_for_one_cause_give_it_once():
    subject = authority({"base_tilt": {}, "base_height": {}})
    for guard in subject.watch.guards.active:
        guard.problem = "/imu: its type is not installed"
    subject.update(0)
    assert subject.reason == "base_height, base_tilt: /imu: its type is not installed"


def test_the_grant_waits_for_every_state_guard_and_says_for_which():
    subject = authority({"base_tilt": {}, "base_height": {"lacks_input": True}, "deadline_miss": {}})
    subject.update(0)
    assert (subject.state, subject.reason) == (WAITING, "base_tilt: it has not seen tilt")
    assert after(subject, imu(10, tilt=1.5)).events == []
    assert subject.grant(10 * MS)[1:3] == (WAITING, 0)
    after(subject, imu(20))
    assert subject.message(20 * MS)["guard_states"] == [0, 0, 1]
    assert subject.state == GRANTED


@pytest.mark.parametrize(
    ("mode", "action", "outcome"),
    [
        ("active", None, (REVOKED, "damp")),
        ("active", "baseline", (REVOKED, "baseline")),
        ("active", "record", (GRANTED, "")),
        ("shadow", None, (GRANTED, "")),
        ("shadow", "damp", (REVOKED, "damp")),
    ],
)
def test_a_trip_does_what_its_action_says_and_always_asks_for_a_freeze(mode, action, outcome):
    subject = authority({"base_tilt": {"action": action}}, mode)
    after(subject, imu(0))
    announce, (event,) = after(subject, imu(10, tilt=1.5))
    assert (subject.state, subject.fallback) == outcome
    assert announce
    assert subject.request_id(event)


def test_an_early_revocation_says_what_the_full_update_then_confirms():
    subject = authority({"base_tilt": {}, "gyro": {}})
    after(subject, imu(0))
    feed(subject.watch, imu(10, tilt=1.5))
    assert subject.watch.may_revoke(10 * MS)
    early = subject.revoke_early(10 * MS)
    assert subject.update(10 * MS).events[0].tripped
    assert early == subject.message(10 * MS)
    assert early["state"] == REVOKED


def test_the_further_guards_only_record_even_in_active_mode():
    subject = authority({"gyro": {}})
    after(subject, imu(0))
    assert after(subject, imu(10, noise=9.0)).events[0].tripped
    assert subject.state == GRANTED


def test_a_fallback_only_ever_gets_stricter():
    subject = authority({"base_tilt": {}, "non_finite": {}, "lease_expired": {}})
    seen = []
    for item in (imu(0), report(10, "lease_expired"), imu(20, tilt=1.5), command(30, [float("nan")])):
        after(subject, item)
        seen.append((subject.epoch, subject.fallback, subject.reason))
    assert seen == [(2, "", ""), (3, "baseline", "lease_expired"), (4, "damp", "base_tilt"), (4, "damp", "base_tilt")]


def test_it_stays_revoked_until_rearmed_and_records_the_second_fall_meanwhile():
    subject = authority({"base_tilt": {"clear_s": 0}})
    after(subject, imu(0))
    (first,) = after(subject, imu(10, tilt=1.5)).events
    assert subject.rearm(10 * MS) == (False, "Refused while a guard is tripped: base_tilt (tilt is 1.5 rad, above 1).")
    after(subject, imu(20))
    assert subject.state == REVOKED
    (second,) = after(subject, imu(30, tilt=1.5)).events
    assert subject.request_id(second) not in ("", subject.request_id(first))
    after(subject, imu(40))
    assert subject.rearm(40 * MS) == (True, "Granted.")
    assert subject.update(40 * MS).announce


def test_an_arbiters_fallback_revokes_whatever_the_profile_says():
    subject = authority({}, "shadow")
    after(subject, report(10, "command_envelope", "damp"))
    assert (subject.state, subject.fallback, subject.reason) == (REVOKED, "damp", "command_envelope")


def test_the_lease_is_renewed_several_times_before_it_ends():
    subject = authority({}, lease_s=0.1)
    assert [ms for ms in range(0, 100, 10) if subject.update(ms * MS).announce] == [0, 20, 40, 60, 80]


def test_the_first_controller_owns_the_robot_until_it_ends_its_run():
    subject, owners = authority({}), []
    end = message("/controller_event", "GuardEvent", 20)
    for item in (identity(0, "first"), identity(10, "second"), end):
        after(subject, item)
        owners.append(subject.grant(0).owner)
    assert owners == ["first", "first", "second"]


def started(ms, name):
    return identity(ms, name, run_id=f"run of {name}")


def step(ms, name):
    return message("/policy_step", "PolicyStep", ms, run_id=f"run of {name}")


def ended(ms, name):
    return message("/controller_event", "GuardEvent", ms, subject=f"run of {name}")


def owner_after(subject, *messages):
    for item in messages:
        after(subject, item)
    return subject.grant(0).owner


@pytest.mark.parametrize("ending", [[ended(30, "old")], []])
def test_a_controller_that_starts_after_a_rearm_takes_over_from_one_that_is_gone(ending):
    subject = authority({"non_finite": {}})
    assert owner_after(subject, started(0, "old"), step(10, "old"), report(20, "lease_expired"), *ending) == (
        "" if ending else "old"
    )
    assert subject.rearm(5000 * MS)[0]
    assert owner_after(subject, started(6000, "new"), step(6010, "new")) == "new"


def test_a_second_controller_that_comes_and_goes_changes_nothing():
    subject = authority({"non_finite": {}})
    visit = (started(10, "visitor"), step(15, "visitor"), step(20, "walk"), ended(25, "visitor"))
    assert owner_after(subject, started(0, "walk"), step(5, "walk"), *visit) == "walk"


def test_a_rearm_leaves_the_robot_with_an_owner_that_still_sends():
    subject = authority({"non_finite": {}})
    owner_after(subject, started(0, "walk"), started(10, "killed"), report(20, "lease_expired"), step(4000, "walk"))
    assert subject.rearm(4000 * MS) == (True, "Granted to walk.")


def test_where_no_guard_reads_the_steps_a_rearm_gives_the_robot_to_the_latest_controller():
    subject = authority({})
    assert owner_after(subject, started(0, "old"), report(20, "lease_expired"), started(4000, "new")) == "old"
    assert subject.rearm(4000 * MS) == (True, "Granted to new.")


def test_an_owner_that_the_profile_names_never_changes():
    subject = authority({"non_finite": {}}, owner="walk")
    assert owner_after(subject, started(0, "other"), step(5000, "other")) == "walk"


def test_a_running_owner_is_not_forgotten_among_many_runs():
    subject = authority({"non_finite": {}})
    crowd = (started(10, f"crashed {number}") for number in range(100))
    assert owner_after(subject, started(0, "walk"), step(5, "walk"), *crowd, step(20, "crashed 99")) == "walk"


@pytest.mark.parametrize(("action", "state"), [("damp", WAITING), ("record", GRANTED)])
def test_a_stop_switch_with_a_mistyped_field_is_reported_before_it_sends_and_holds_the_grant(action, state):
    subject = authority({"human_stop": {"topic": "/stop", "field": "dta", "action": action}})
    problem = "/stop: dta: there is no field dta. The fields there are: data"
    assert subject.watch.meet("/stop", shipped_schema("std_msgs/Bool")) == [f"human_stop can't read {problem}"]
    subject.start_over(0)
    subject.update(0)
    assert (subject.state, subject.watch.states()["human_stop"][1]) == (state, problem)


def test_epochs_rise_across_a_restart_though_a_simulators_clock_is_not_yet_known():
    first, second = (Authority(profile({}), "sim", 0, host_ns) for host_ns in (5000 * MS, 6000 * MS))
    first.update(0)
    assert second.epoch > first.epoch


def test_a_simulator_that_starts_over_rearms_the_guards_but_keeps_a_revocation():
    subject = authority({"base_tilt": {}})
    after(subject, imu(5000), imu(5010, tilt=1.5))
    subject.start_over(0)
    assert after(subject, imu(10), imu(20, tilt=1.5)).events[-1].time_ns == 20 * MS
    assert subject.state == REVOKED


def test_naming_a_guard_switches_it_on_and_a_stored_profile_keeps_the_rest_off(tmp_path):
    (tmp_path / "p.yaml").write_text("guards:\n  base_tilt:\n  gyro: on\n  battery: off\n")
    typed = load_profile(tmp_path / "p.yaml")
    assert typed.guards.bits() == {"base_tilt": 5, "gyro": 11}
    assert parse_profile(typed.model_dump(mode="json"), "stored") == typed


def custom(**fields):
    return {"guards": {"custom": [{"name": "g", "topic": "/imu", "field": "x", "max": 1} | fields]}}


@pytest.mark.parametrize(
    ("document", "said"),
    [
        ({"guards": {"base_tlit": {}}}, "Did you mean base_tilt"),
        ({"guards": {"base_tilt": {"limit": float("nan")}}}, "finite"),
        ({"guards": {"base_tilt": {"limit": 45}}}, "radians"),
        ({"guards": {"base_tilt": {"action": "stop"}}}, "'record', 'baseline' or 'damp'"),
        ({"guards": {"base_tilt": {"hysteresis": 2}}}, "never clear"),
        ({"guards": {"human_stop": {"chord": "L3+B"}}}, "L2+B"),
        ({"guards": {"human_stop": {"field": "pressed"}}}, "needs the topic"),
        ({"guards": {"command_envelope": {"joints": {"a": [1, 0]}}}}, "least target first"),
        (
            {"robot": {"name": "g1_29dof"}, "guards": {"command_envelope": {"joints": {"left_knee": [0, 1]}}}},
            "left_knee_joint",
        ),
        (custom(max=None), "min, max or both"),
        (custom(name="base_tilt"), "is taken"),
        (custom(topic="/nowhere"), "not among the channels"),
        ({"authority": {"mode": "canary"}}, "needs an alpha"),
        ({"authority": {"mode": "active", "alpha": 0.2}}, "use mode: canary"),
    ],
)
def test_a_wrong_setting_is_refused_with_its_cause(document, said):
    with pytest.raises(ProfileError) as refusal:
        Authority(parse_profile(document, "p.yaml"), "sim", 0)
    assert said in str(refusal.value)
