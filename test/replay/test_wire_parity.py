"""Parity from the wire, against controllers that share no code with the product."""

import csv
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.policy.observation import ObservationBuilder, Sensors
from g1_flight_recorder.replay import check_wire_parity, pack_with_policy, verify_with_parity
from g1_flight_recorder.replay.parity.ticks import find_ticks
from g1_flight_recorder.replay.parity.wire.inferred import inferred_signals
from g1_flight_recorder.sim import assets
from support import other_stacks
from support.commands import cli, g1_incident
from support.lab import Case, Fault, simulate, write_bag, write_bundle
from support.lab.cases import draw_case
from support.lab.plant import FIELDS
from support.lab.wire import time_ns

pytestmark = pytest.mark.slow

SHORT = {"trigger_s": 1.0, "post_s": 0.1}
STICKS = ((0.1, (0.5, 0.1, 0.1)), (1.0, (0.2, -0.2, -0.15)))


@pytest.fixture(scope="module")
def policies(test_data):
    return test_data / "policies"


@pytest.fixture(scope="module")
def walk(policies):
    return simulate(Case(sticks=STICKS, state_hz=1000, trigger_s=1.8, post_s=0.1), policies)


def mistaken(policy, kind):
    size = {"action_scale": 2.0, "gains": 0.5, "rate": 2.0, "default_pose": 0.3}.get(kind, -1.0)
    return Case(policy, faults=(Fault("deployment_mismatch", 0, size, form=kind),), **SHORT)


def test_a_faithful_controller_passes_and_tells_its_ages_commands_and_memory(walk, policies, tmp_path):
    result = check_wire_parity(write_bundle(walk, tmp_path), policies / "unitree_rl_lab")
    assert result.ok and result.mistake is None and result.max_abs_error < 1e-4 and result.ticks > 85
    assert result.period_s == pytest.approx(0.02, abs=1e-4)

    truth = np.searchsorted([time_ns(tick[0]) for tick in walk.ticks], result.time_ns, "right") - 1
    rows = np.flatnonzero(result.error_rad < 1e-4)
    assert result.commands[rows] == pytest.approx(walk.command[truth[rows]], abs=1e-3)
    assert result.observations[rows] == pytest.approx(np.array([walk.ticks[at][1] for at in truth[rows]]), abs=1e-3)
    # The age on the wire also holds the time that the policy and the publishing took.
    sending_s = (result.time_ns[rows] - [time_ns(walk.ticks[at][0]) for at in truth[rows]]) / 1e9
    assert result.sensor_ages_s[rows] - sending_s == pytest.approx(walk.sensor_age_s[truth[rows]], abs=0.0011)
    assert all(signal.inferred for signal in inferred_signals(result).values())

    row = rows[50]
    tick_ms, observation, age_s, command = walk.ticks[truth[row]]
    state = next(values for ms, values, *_ in walk.states if ms == round(tick_ms - 1000 * age_s))
    sensors = Sensors(*(state[FIELDS[name]] for name in ("quaternion", "gyro", "q", "dq")))
    seen = ObservationBuilder(result.as_run).observe(sensors, command, result.memory_at(result.time_ns[row]))
    assert seen == pytest.approx(observation, abs=1e-3)


@pytest.mark.parametrize(
    "case",
    [
        Case("unitree_rl_lab", command_hz=50, lost=0.03, keyboard=True, trigger_s=1.5, post_s=0.1),
        Case(
            "unitree_rl_mjlab",
            command_hz=500,
            lost=0.03,
            faults=(Fault("controller_stall", 0.4, 0.15, form="thread"),),
            **SHORT,
        ),
        Case("unitree_rl_mjlab", faults=(Fault("second_controller", 0.5, 200),), **SHORT),
        Case("holosoma", sticks=((0, (0.4, 0, 0)),), stand_s=1.0, **SHORT),
    ],
    ids=["keyboard and losses", "stall", "second controller", "gait phase"],
)
def test_a_faithful_controller_passes_on_a_rough_wire(policies, tmp_path, case):
    deploy = assets.fetch(assets.POLICY) if case.policy == "holosoma" else policies / case.policy
    result = check_wire_parity(write_bundle(simulate(case, policies), tmp_path), deploy)
    assert result.ok and result.max_abs_error < 2e-4 and result.ticks - result.approximate_ticks > 20, result.reason


@pytest.mark.parametrize(
    ("controller", "folder", "fitted", "timing"),
    [
        (other_stacks.BeyondMimicController, "mjlab_g1_spinkick", "within their rounding", {"every_ms": 2}),
        (other_stacks.MimicController, "cpp_deploy_g1_mimic", "reference motion was fitted", {"every_ms": 1}),
        (partial(other_stacks.MimicController, fps=60), "cpp_deploy_g1_mimic", "has 60 rows a second", {}),
        (other_stacks.GymController, "unitree_rl_gym", "warmed up", {"period_ms": 21}),
        (other_stacks.AsapController, "asap_g1_23dof", "phase was fitted", {}),
    ],
)
def test_other_stacks_pass_and_their_hidden_state_is_said_to_be_fitted(
    walk, policies, tmp_path, controller, folder, fitted, timing
):
    run = other_stacks.answered_by(walk, controller(policies), age_ms=lambda _, ms: 1 + ms % 3, **timing)
    result = check_wire_parity(write_bundle(run, tmp_path), policies / folder)
    assert result.ok and result.max_abs_error < 2e-4, result.reason
    assert fitted in " ".join(result.notes)


def test_old_states_and_terms_from_different_states_still_match(walk, policies, tmp_path):
    def age_ms(name, ms):
        return 2 + 190 * (ms > 1200) + (name == "gyro" and ms % 140 == 0)

    run = other_stacks.answered_by(walk, other_stacks.WalkingController(policies), age_ms=age_ms)
    result = check_wire_parity(write_bundle(run, tmp_path), policies / "unitree_rl_lab")
    assert result.ok and (result.max_approximate_error or 0) < 1e-3
    assert np.nanmedian(result.sensor_ages_s[-20:]) == pytest.approx(0.192, abs=0.002)


def test_a_command_with_the_wrong_sign_is_not_hidden_by_being_fitted(walk, policies, tmp_path):
    controller = other_stacks.WalkingController(
        policies, lambda frame: frame.update(command=frame["command"] * [1, 1, -1])
    )
    result = check_wire_parity(
        write_bundle(other_stacks.answered_by(walk, controller), tmp_path), policies / "unitree_rl_lab"
    )
    assert result.mistake[::2] == ("term_scale", {"term_scale_factor": {"velocity_commands": [1, 1, -1]}})


def test_commands_that_are_overwritten_fail_from_then_on(walk, policies, tmp_path):
    knee = np.eye(29)[3]
    chosen = {q.tobytes() for ms, q, *_ in walk.commands if 1510 <= ms < 1600}
    commands = [(ms, q + knee * (q.tobytes() in chosen), *gains) for ms, q, *gains in walk.commands]
    result = check_wire_parity(write_bundle(replace(walk, commands=commands), tmp_path), policies / "unitree_rl_lab")
    assert result.ok is False and "only at left_knee_joint" in result.reason
    assert result.mismatch_from_s == pytest.approx((1500 - walk.t0_ms) / 1000, abs=0.025)


def test_what_is_not_on_the_wire_cannot_be_checked_and_is_no_failure(walk, policies, tmp_path):
    result = g1_incident("parity", write_bundle(walk, tmp_path), "--deploy", policies / "mujoco_playground", "--json")
    assert (result.exit_code, result.json["ok"], result.json["mistake"]) == (2, None, None)
    assert "linear velocity" in result.json["not_checked"][0]
    assert "kp was" in " ".join(result.json["incidents"][0]["notes"])


def test_standing_up_and_damping_are_no_policy(walk, policies, tmp_path):
    _, pose, kp, kd = walk.commands[0]
    commands = [(ms, pose * min(ms / 1000, 1), kp, kd) for ms in range(1500)]
    commands += [(ms, values[FIELDS["q"]], 0 * kp, kd) for ms, values, *_ in walk.states if ms >= 1500]
    result = check_wire_parity(write_bundle(replace(walk, commands=commands), tmp_path), policies / "unitree_rl_lab")
    assert result.ok is None and [each.kind for each in result.stretches] == ["standing_up", "damping"]


def test_targets_that_run_away_along_a_line_are_not_standing_up(walk, tmp_path):
    _, pose, kp, kd = walk.commands[0]
    commands = [(ms, pose + 7 + 1.02 ** (ms / 20), kp, kd) for ms in range(0, 2000, 20)]
    ticks = find_ticks(open_bundle(write_bundle(replace(walk, commands=commands), tmp_path)).signals)
    assert [each.kind for each in ticks.stretches] == ["policy"]


def test_a_kept_deployment_needs_no_flag_also_after_packing(policies, tmp_path):
    bag = write_bag(simulate(mistaken("unitree_rl_mjlab", "gains"), policies), tmp_path / "bag")
    cli("cut", bag, "--at", 1.1, "--out", tmp_path / "out", "--deploy", policies / "unitree_rl_mjlab")
    (bundle,) = (tmp_path / "out").glob("[0-9]*")
    packed = pack_with_policy(bundle, tmp_path / "packed") / bundle.name
    result = g1_incident("parity", packed, "--json", "--out", tmp_path / "pairs.csv")
    assert (result.exit_code, result.json["ok"], result.json["mistake"]["kind"]) == (1, False, "gains")
    assert 0 < result.json["sensor_age_s"] < 0.01 and result.json["max_abs_error"] < 1e-4
    with (tmp_path / "pairs.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 29 * result.json["ticks"]
    assert verify_with_parity(open_bundle(packed)).gates["offline_parity"].status == "fail"


def test_a_wire_with_no_deployment_asks_for_one(walk, tmp_path):
    assert "--deploy" in cli("parity", write_bundle(walk, tmp_path), code=2).output


def test_a_robot_that_stands_still_has_no_sensor_age_unless_its_targets_match(policies, tmp_path):
    """Half a second of standing, before a NaN. Readings of 200 ms ago give nearly the same targets as the true ones."""
    case, _ = draw_case(100056)
    result = check_wire_parity(write_bundle(simulate(case, policies), tmp_path), policies / case.policy)
    assert result.ok is not False and not (result.sensor_ages_s > 0.02).any()
