"""The controller's and the motors' causes, each in the several ways in which it can show."""

import copy
from functools import cache

import numpy as np
import pytest

from g1_flight_recorder.analysis.diagnosis.result import diagnose, disturbances_of
from support.motor_bench import KD, KP, POSE, Wire, run_bench, slot

pytestmark = pytest.mark.slow

KNEE, ANKLE = "left_knee_joint", "right_ankle_pitch_joint"
_healthy = cache(run_bench)


def healthy(**options):
    return copy.deepcopy(_healthy(**options))


@pytest.fixture
def causes_of(tmp_path):
    def causes_of(wire):
        found = diagnose(wire.bundle(tmp_path))
        for cause in found.causes:
            assert cause.plot or cause.name == "second_controller"
            disturbances_of(cause)
        causes_of.diagnosis = found
        return found.causes

    return causes_of


def motor_with(joint, torque, from_s=-1.0):
    def motor(time_s, spring, damper):
        given, column = spring + damper, slot(joint)
        if time_s >= from_s:
            given[column] = torque(time_s, spring[column], damper[column])
        return given

    return motor


def changed(command, joint, **fields):
    command = {key: values.copy() for key, values in command.items()}
    for key, value in fields.items():
        command[key][slot(joint)] = value
    return command


def test_healthy_motors_get_no_cause_and_are_measured(causes_of):
    assert causes_of(run_bench(state_steps=1, command_steps=1)) == ()
    found = causes_of.diagnosis
    assert found.measurements["actuator_delay_s"] == pytest.approx(0.004, abs=0.0015)
    assert found.measurements["policy_rate_hz"] == pytest.approx(50, rel=0.02)
    assert found.measurements["shaking"] is None
    ankle, knee = (found.measurements["joints"][joint] for joint in (ANKLE, KNEE))
    assert (ankle["kp_share"], ankle["kd_share"], knee["kd_share"]) == pytest.approx((1, 1.6, 1), abs=0.05)
    assert {"weak_motor", "actuator_latency", "overheat"} <= set(found.ruled_out)
    assert {"low_battery", "sensor_latency"} <= set(found.not_checked) - set(found.ruled_out)


def test_a_motor_whose_torque_lags_and_a_jittery_link_are_healthy(causes_of):
    random, given = np.random.default_rng(1), np.zeros(29)

    def lagging(_, spring, damper):
        given[:] += 0.5 * (spring + damper - given)
        return given

    assert causes_of(run_bench(motor=lagging, delay_s=lambda _: random.uniform(0.002, 0.008), state_steps=1)) == ()


@pytest.mark.parametrize(
    ("joint", "torque", "from_s", "size", "unit"),
    [
        (KNEE, lambda _, p, d: 0.6 * (p + d), -1.0, 0.6, "share"),
        (ANKLE, lambda _, p, d: 0.3 * (p + d), -9.0, 0.3, "share"),
        (KNEE, lambda _, p, d: 0.2 * p + d, -1.0, 0.2, "share"),
        (KNEE, lambda t, p, d: max(0.25, -t) * (p + d), -1.0, 0.25, "share"),
        (KNEE, lambda _, p, d: np.clip(p + d, -4, 4), -1.0, 4, "N m"),
    ],
    ids=["share", "throughout", "stiffness", "ramp", "cap"],
)
def test_a_weak_motor_is_named_with_its_size(causes_of, joint, torque, from_s, size, unit):
    (cause,) = causes_of(run_bench(motor=motor_with(joint, torque, from_s)))
    assert (cause.name, cause.joint, cause.unit, cause.confidence) == ("weak_motor", joint, unit, "high")
    assert cause.size == pytest.approx(size, rel=0.15)
    assert cause.time_s is None if from_s < -2 else from_s <= cause.time_s < from_s + 0.55
    assert disturbances_of(cause)[0].joint == joint


def test_an_angle_that_is_reported_wrongly_is_no_weak_motor(causes_of):
    wire = healthy()
    for state in wire.states:
        state["q"][slot(KNEE)] += 0.2
    (cause,) = causes_of(wire)
    assert (cause.name, cause.joint, cause.size) == ("encoder_offset", KNEE, pytest.approx(0.2, rel=0.05))


def test_heat_and_a_fault_code_each_explain_their_own_weak_motor(causes_of):
    def motor(time_s, spring, damper):
        shares = np.ones(29)
        shares[[slot(KNEE), slot(ANKLE)]] = (0.3 if time_s > -1.5 else 1), (0 if time_s > -0.7 else 1)
        return shares * (spring + damper)

    wire = run_bench(motor=motor).set("states", "winding", 110, joint=KNEE)
    hot, faulty = causes_of(wire.set("states", "motorstate", 0x4000, -0.7, joint=ANKLE))
    assert [(c.name, c.joint) for c in (hot, faulty)] == [("overheat", KNEE), ("motor_fault", ANKLE)]
    assert [[(c.name, c.joint) for c in root.consequences] for root in (hot, faulty)] == [
        [("weak_motor", KNEE)],
        [("weak_motor", ANKLE)],
    ]
    assert "unexpected reset" in faulty.summary


def test_a_warm_motor_that_works_and_a_warning_bit_are_no_cause(causes_of):
    assert causes_of(healthy().set("states", "winding", 110, joint=KNEE).set("states", "motorstate", 0x20000)) == ()


def test_all_motors_weak_blames_no_single_one(causes_of):
    (cause,) = causes_of(run_bench(motor=lambda t, p, d: (0.4 if t > -1 else 1) * (p + d)))
    assert (cause.name, cause.joint, cause.confidence) == ("weak_motor", None, "medium")
    assert "battery" in cause.advice


@pytest.mark.parametrize(
    ("delay_s", "options", "time_s"),
    [
        (lambda _: 0.04, {"command_steps": 10}, None),
        (lambda t: 0.04 if t > -1 else 0.004, {}, -1),
        (lambda t: float(np.interp(t, [-1.3, -0.7], [0.004, 0.04])), {}, -1),
        (lambda t: 0.04 + 0.012 * np.sin(97 * round(t * 50)), {"command_steps": 10}, None),
    ],
    ids=["throughout", "step", "ramp", "jitter"],
)
def test_late_commands_are_measured(causes_of, delay_s, options, time_s):
    (cause,) = causes_of(run_bench(delay_s=delay_s, **options))
    assert (cause.name, cause.size) == ("actuator_latency", pytest.approx(0.04, rel=0.2))
    assert cause.time_s == (time_s and pytest.approx(time_s, abs=0.2))


def test_commands_whose_clock_is_behind_are_not_late_and_their_motors_are_still_checked(causes_of):
    wire = healthy()
    for command in wire.commands:
        command["time_s"] += 0.046
    assert causes_of(wire) == ()
    assert "clocks disagree" in causes_of.diagnosis.not_checked["actuator_latency"]
    assert "weak_motor" in causes_of.diagnosis.ruled_out


@pytest.mark.parametrize("late_s", [0.06, 0.15])
def test_states_that_begin_to_come_late_are_old_readings_and_not_late_commands(causes_of, late_s):
    wire = healthy(fall_s=0.1)
    for state in wire.between("states", -1):
        state["time_s"] += late_s
    (cause,) = causes_of(wire)
    assert (cause.name, cause.size) == ("sensor_latency", pytest.approx(late_s, rel=0.1))


def holding(start_s, end_s, *, silent):
    held = []

    def controller(time_s, due):
        if not start_s <= time_s < end_s:
            held[:] = [due]
        return [] if silent and start_s <= time_s < end_s else held

    return controller


@pytest.mark.parametrize(("end_s", "silent"), [(-0.8, True), (-0.8, False), (9, True)])
def test_a_stall_is_found_whether_or_not_the_last_command_is_repeated(causes_of, end_s, silent):
    (cause,) = causes_of(run_bench(controller=holding(-1, end_s, silent=silent)))
    assert (cause.name, cause.confidence) == ("controller_stall", "high")
    assert (cause.time_s, cause.end_s) == pytest.approx((-1, end_s if end_s < 0 else None), abs=0.03)


def test_a_policy_that_slows_down_is_a_stall(causes_of):
    held = []

    def controller(time_s, due):
        if time_s < -1 or round(time_s * 500) % 30 == 0:
            held[:] = [due]
        return held

    (cause,) = causes_of(run_bench(controller=controller))
    assert (cause.name, cause.details) == ("controller_stall", {"period_s": pytest.approx(0.06)})


def test_messages_that_only_the_recorder_lost_are_no_cause(causes_of):
    wire = healthy().lose("commands", -1.6, -1.3).lose("states", -1, -0.8)
    assert causes_of(wire.lose("states", -0.4, -0.1).lose("commands", -0.4, -0.1)) == ()
    assert "sensor_dropout" in causes_of.diagnosis.not_checked


def test_states_that_stop_for_good_are_a_dropout_and_leave_the_fall_unknown(causes_of):
    assert [cause.name for cause in causes_of(healthy().lose("states", -0.5))] == ["sensor_dropout"]
    assert causes_of.diagnosis.fell is None


def test_a_few_messages_rule_nothing_out(causes_of):
    causes_of(healthy().lose("states", -1.9).lose("commands", -1.9))
    assert causes_of.diagnosis.ruled_out == ()
    causes_of(healthy().lose("commands", -1.9))
    assert {"second_controller", "non_finite", "command_out_of_range"} <= set(causes_of.diagnosis.not_checked)


def test_states_of_another_moment_as_from_a_recorder_that_was_held_up_blame_no_motor(causes_of):
    wire = Wire(run_bench(seed=3).states, healthy().commands)
    for command in wire.commands:
        command["q"] = command["q"] + 0.5
    assert causes_of(wire) == ()
    assert "weak_motor" in causes_of.diagnosis.not_checked
    causes_of(wire.lose("states", -np.inf, 0))
    assert (causes_of.diagnosis.fell, causes_of.diagnosis.ruled_out) == (None, ())


def test_a_recording_that_is_thinned_is_no_slow_policy(causes_of):
    assert [cause.name for cause in causes_of(run_bench(state_steps=50, command_steps=50, fall_s=-0.2))] == ["unknown"]


def test_lost_commands_are_no_stall_even_before_a_fall(causes_of):
    (cause,) = causes_of(healthy(fall_s=0.1).lose("commands", -0.6, -0.3))
    assert cause.name == "unknown"
    assert "controller_stall" in causes_of.diagnosis.ruled_out


@pytest.mark.parametrize(
    ("every", "rival", "command_steps"),
    [
        (1, lambda _: {"q": POSE, "kp": KP / 2, "kd": KD}, 1),
        (50, lambda _: {"q": POSE, "kp": KP, "kd": KD}, 10),
        (10, lambda t: {"q": POSE + 0.1 * np.sin(5 * t + np.arange(29)), "kp": KP, "kd": KD}, 10),
        (5, lambda _: {"q": 0 * POSE, "kp": 0 * KP, "kd": KD}, 1),
        (1, lambda t: {"q": POSE + 0.02 * np.sin(t), "kp": KP / 2, "kd": KD}, 20),
    ],
    ids=["other gains", "a slow script", "another policy", "damping", "twenty times as fast, and moving"],
)
def test_a_second_controller_is_found_by_its_commands(causes_of, every, rival, command_steps):
    def controller(time_s, due):
        step = round(time_s * 500)
        return [due] * (step % command_steps == 0) + [rival(time_s)] * (time_s > -1 and (step + 3) % every == 0)

    (cause,) = causes_of(run_bench(controller=controller, command_steps=1))
    assert (cause.name, cause.confidence, cause.time_s) == ("second_controller", "high", pytest.approx(-1, abs=0.11))
    (again,) = disturbances_of(cause)
    assert again.kp[KNEE] == rival(0)["kp"][slot(KNEE)]


@pytest.mark.parametrize(
    ("rival", "found"),
    [
        (lambda due: due | {"q": due["q"] + 0.002, "publisher": 2}, [("high", "publisher 1 and publisher 2")]),
        (lambda due: due | {"publisher": 2}, []),
        (lambda _: {"q": POSE, "kp": KP / 2, "kd": KD, "publisher": 1}, [("medium", "two threads")]),
    ],
    ids=["a rival that is too alike to show otherwise", "a bridge that repeats", "one program"],
)
def test_the_publisher_of_each_command_settles_a_second_controller(causes_of, rival, found):
    causes = causes_of(run_bench(controller=lambda t, due: [due | {"publisher": 1}, *[rival(due)] * (t > -1)]))
    assert [(cause.name, cause.confidence) for cause in causes] == [("second_controller", each[0]) for each in found]
    assert all(each[1] in cause.evidence for cause, each in zip(causes, found, strict=True))


def test_a_second_controller_that_was_not_recorded_shows_in_the_torques(causes_of):
    def motor(time_s, spring, damper):
        return spring + damper + KP * 0.3 * (time_s > -1 and round(time_s * 500) % 7 < 3)

    assert causes_of(run_bench(motor=motor, fall_s=0.1))[0].name == "second_controller"


def test_a_policy_that_chatters_is_shaking_and_no_second_controller(causes_of):
    def controller(time_s, due):
        return [changed(due, KNEE, q=due["q"][slot(KNEE)] + 0.45 * (-1) ** round(time_s * 50))]

    assert causes_of(run_bench(controller=controller, command_steps=10)) == ()
    shaking = causes_of.diagnosis.measurements["shaking"]
    assert (shaking["joints"], shaking["frequency_hz"], shaking["in_targets"]) == ([KNEE], 25, True)
    assert shaking["source"] is None  # Without the deployment, old readings can't be ruled out.


@pytest.mark.parametrize(("joints", "source"), [([KNEE], "wear"), ([KNEE, "right_knee_joint"], "gains")])
def test_shaking_under_calm_targets_is_wear_on_one_side_and_the_gains_on_both(causes_of, joints, source):
    def load(time_s):
        return 60 * np.sin(2 * np.pi * 18 * time_s) * np.isin(range(29), list(map(slot, joints)))

    assert causes_of(run_bench(load=load)) == ()
    shaking = causes_of.diagnosis.measurements["shaking"]
    assert (sorted(shaking["joints"]), shaking["frequency_hz"], shaking["source"]) == (joints, 18, source)


@pytest.mark.parametrize("source", ["delay", "second_controller"])
def test_shaking_is_put_down_to_the_cause_that_was_found(causes_of, source):
    def controller(time_s, due):
        away = changed(due, KNEE, q=due["q"][slot(KNEE)] + 0.45 * (-1) ** (int(time_s * 50 + 999.01) // 2))
        rival = [{"q": POSE, "kp": KP / 2, "kd": KD}] * (source == "second_controller" and round(time_s * 250) % 2)
        return [away, *rival]

    causes_of(run_bench(controller=controller, delay_s=lambda _: 0.04 if source == "delay" else 0.004))
    assert causes_of.diagnosis.measurements["shaking"]["source"] == source


def test_one_late_motor_is_named_and_is_not_weak(causes_of):
    wire = healthy()
    for command in wire.commands:
        command["q"] = command["q"].copy()
    for command, later in zip(wire.commands, wire.commands[10:], strict=False):
        command["q"][slot(KNEE)] = later["q"][slot(KNEE)]
    (cause,) = causes_of(wire)
    assert (cause.name, cause.joint, cause.size) == ("actuator_latency", KNEE, pytest.approx(0.044, abs=0.004))


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"q": np.nan}, "non_finite"),
        ({"q": np.inf}, "non_finite"),
        ({"q": 9.0}, "command_out_of_range"),
        ({"q": -0.9}, "command_out_of_range"),
        ({"kd": -1.0}, "command_out_of_range"),
    ],
)
def test_a_bad_value_in_a_command_names_its_joint(causes_of, fields, name):
    wire = run_bench(controller=lambda t, due: [changed(due, KNEE, **fields) if -1 <= t < -0.9 else due])
    (cause,) = causes_of(wire)
    assert (cause.name, cause.joint, cause.confidence) == (name, KNEE, "high")
    assert (cause.time_s, cause.end_s) == pytest.approx((-1, -0.9), abs=0.01)


@pytest.mark.parametrize(
    ("fields", "joint", "zero"),
    [
        (("q", "dq", "tau_est", "quaternion", "gyroscope", "tick"), None, False),
        (("quaternion", "gyroscope"), None, False),
        (("gyroscope",), None, True),
        (("q", "dq"), KNEE, False),
        (("q",), KNEE, False),
    ],
    ids=["the whole state", "the IMU", "zeros", "one encoder", "one angle"],
)
def test_a_reading_that_stands_still_is_a_dropout(causes_of, fields, joint, zero):
    wire = healthy()
    last = wire.between("states", -1)[0]
    for field in fields:
        wire.set("states", field, 0 if zero else last[field][slot(joint)] if joint else last[field], -1, -0.6, joint)
    (cause,) = causes_of(wire)
    assert (cause.name, cause.joint, cause.confidence) == ("sensor_dropout", joint, "high")
    assert (cause.time_s, cause.size) == pytest.approx((-1, 0.4), abs=0.02)


@pytest.mark.parametrize(("earlier", "starts_s"), [(KNEE, [-1.6, -1]), (ANKLE, [-1])])
def test_only_dropouts_of_the_same_encoder_are_repeats(causes_of, earlier, starts_s):
    wire = healthy()
    for joint, from_s, to_s in ((earlier, -1.6, -1.35), (KNEE, -1, -0.6)):
        wire.set("states", "q", POSE[slot(joint)] + 0.3, from_s, to_s, joint)
    (cause,) = (each for each in causes_of(wire) if each.name == "sensor_dropout")
    assert (cause.joint, "It happened 2 times" in cause.evidence) == (KNEE, earlier == KNEE)
    assert [each.start_s for each in disturbances_of(cause)] == pytest.approx(starts_s, abs=0.02)


def test_a_locked_waist_is_no_dropout_and_no_weak_motor(causes_of):
    wire = healthy()
    for joint in ("waist_roll_joint", "waist_pitch_joint"):
        for field in ("q", "dq", "tau_est"):
            wire.set("states", field, 0, joint=joint)
    assert causes_of(wire) == ()


@pytest.mark.parametrize("ramp_s", [0, 1])
def test_full_gains_on_a_far_target_are_a_bad_start_and_a_ramp_is_not(causes_of, ramp_s):
    def controller(time_s, due):
        share = min((time_s + 1.5) / ramp_s, 1) if ramp_s else 1
        far = changed(due | {"q": POSE}, KNEE, q=POSE[slot(KNEE)] + 1.4 * share)
        return [far if time_s >= -1.5 else due | {"kp": 0 * KP}]

    found = causes_of(run_bench(controller=controller))
    assert [(cause.name, round(cause.time_s, 1)) for cause in found] == ([] if ramp_s else [("bad_start", -1.5)])


def test_two_causes_are_both_given_and_what_began_in_the_fall_is_no_cause(causes_of):
    wire = run_bench(motor=motor_with(KNEE, lambda *_: 0), delay_s=lambda _: 0.05, fall_s=-0.2)
    late, weak = causes_of(wire.set("states", "motorstate", 1, 0.3, joint=ANKLE))
    assert (late.name, late.time_s, weak.name) == ("actuator_latency", None, "weak_motor")
    assert [(each.name, each.joint) for each in late.consequences] == [("motor_fault", ANKLE)]
    assert causes_of.diagnosis.fell
