"""`try-policy` on a wire-only bundle of the simulated lab, whose plant and controller share no code with ours."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import binomtest, fisher_exact

from g1_common.errors import G1Error
from g1_flight_recorder.analysis.proof import sweep, text
from g1_flight_recorder.analysis.proof.incident import AppliedCause, DiagnosedIncident
from g1_flight_recorder.analysis.proof.rows import Proof, prove
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.policy.deployments import load_deployment
from g1_flight_recorder.replay.physics import replay
from g1_flight_recorder.replay.trials.counts import FallCount
from g1_flight_recorder.replay.trials.given import added, changed, typed_cause
from g1_flight_recorder.replay.trials.run import Contender, Trial, TrialJob, TrialSettings, prepare
from g1_flight_recorder.replay.trials.start_states import causes_of
from g1_flight_recorder.replay.trials.suite import past_the_fall
from g1_flight_recorder.sim import disturbances as kinds
from g1_state_tools.lanes import read_start_state
from g1_state_tools.lanes.mujoco_backend import with_controller_state
from support.commands import cli, g1_incident
from support.lab import write_bundle
from support.late_commands import DELAY_S, FIX, RAN, late_commands


@pytest.fixture(scope="module")
def lab(test_data, tmp_path_factory):
    run, policies = late_commands(test_data / "policies"), test_data / "policies"
    bundle = open_bundle(write_bundle(run, tmp_path_factory.mktemp("late")))
    ran, fix = (Contender(name, load_deployment(policies / name, bundle.signals.robot)) for name in (RAN, FIX))
    incident = DiagnosedIncident(bundle, ran.deployment)
    return SimpleNamespace(run=run, path=bundle.path, policies=policies, ran=ran, fix=fix, incident=incident)


@pytest.mark.slow
def test_the_cause_is_confirmed_and_a_fix_holds(lab):
    deployments = ["--deploy", lab.policies / RAN, "--candidate", lab.policies / FIX]
    result = g1_incident("try-policy", lab.path, *deployments, "--trials", 3, "--workers", 1, "--json")
    found = result.json
    rows = [found["as_recorded"], found["without_cause"], *found["candidates"]]
    assert (result.exit_code, found["confirmed"], found["candidates"][0]["verdict"]) == (0, True, "holds")
    assert [(row["policy"]["name"], len(row["causes"]), row["fell"], row["trials"]) for row in rows] == [
        (RAN, 1, 3, 3),
        (RAN, 0, 0, 3),
        (FIX, 1, 0, 3),
    ]
    (delay,) = rows[0]["causes"][0]["disturbances"]
    assert (delay["kind"], delay["size"]) == ("actuator_latency", pytest.approx(DELAY_S + 0.005, abs=0.003))
    assert all(run["start_s"] < delay["start_s"] for run in rows[0]["runs"])


@pytest.mark.slow
def test_a_saved_trial_is_a_bundle_that_shows_the_same_fall_and_replays(lab, tmp_path):
    cli("start-state", lab.path, "--deploy", lab.policies / RAN, "--at", "-0.4", "--out", tmp_path / "suite/a.h5")
    options = ["--set", "kp_factor=0.1", "--trials", 1, "--workers", 1, "--save", tmp_path / "saved", "--json"]
    (state,) = cli("try-policy", tmp_path / "suite", "--deploy", lab.policies / RAN, *options, code=1).json["states"]
    assert (state["policy"]["name"], state["causes"][0]["kind"]) == (f"{RAN} kp_factor=0.1", "actuator_latency")
    saved = open_bundle(state["saved"])
    assert saved.signals.t0_ns / 1e9 == pytest.approx(state["trials"][0]["fell_after_s"], abs=0.021)
    assert saved.signals["commanded_kp"].values[-1] == pytest.approx(0.1 * lab.ran.deployment.kp)
    assert [loop.ok for loop in replay(saved, from_s=-0.06, until_s=0.2).loops] == [True, True]


@pytest.mark.slow
def test_a_start_is_the_true_state_with_the_controllers_memory_and_this_robots_traits(lab):
    start = lab.incident.state_at(lab.incident.start_times_s[0])
    world, controller = prepare(TrialJob(start, lab.ran))
    now_ms = lab.run.t0_ms + 1000 * start.provenance["time_s"]
    _, qpos, qvel = min(lab.run.base, key=lambda row: abs(row[0] - now_ms))
    assert world.data.qpos[2] == pytest.approx(qpos[2], abs=0.005)
    assert world.data.qvel[:3] == pytest.approx(qvel[:3], abs=0.07)
    _, observation, _, command = min(lab.run.ticks, key=lambda tick: abs(tick[0] - now_ms))
    assert controller.memory.last_action == pytest.approx(observation[-29:], abs=1e-4)
    assert controller.velocity == pytest.approx(command, abs=0.01)
    traits = {(each.kind, getattr(each, "joint", None)): each for each in lab.incident.traits}
    assert traits["actuator_latency", None].size == pytest.approx(0.005, abs=0.002)
    assert traits["motor_gains", "left_ankle_pitch_joint"].kd_share == pytest.approx(1.6, abs=0.25)


@pytest.mark.slow
def test_a_cause_that_did_not_matter_is_not_confirmed_beside_the_true_one(lab):
    incident = copy.copy(lab.incident)
    incident.causes = [*incident.causes, AppliedCause("push", (added(typed_cause("push size=40"), -1.0),), True)]
    proof = prove(incident, lab.ran, trials=3, workers=1)
    assert (proof.came_back, proof.confirmed, proof.ok) == (True, False, False)
    assert "falls without push too" in text.headline(proof)


@pytest.mark.slow
def test_a_fall_that_does_not_come_back_is_the_headline_and_makes_no_fix(lab):
    deployments = ["--deploy", lab.policies / RAN, "--candidate", lab.policies / FIX]
    options = ["--without-fault", "--trials", 1, "--duration", 1, "--workers", 1]
    output = " ".join(cli("try-policy", lab.path, *deployments, *options, code=1).stdout.split())
    assert output.startswith(f"{lab.path}: The fall does not come back") and "untested" in output
    assert output.endswith(
        f"{FIX} is untested: it fell in 0 of 1 trials, but the trials as recorded did not reproduce a fall."
    )


@pytest.mark.parametrize(
    ("before", "fell", "sentence"),
    [
        (16, 14, "v2 does not fix it: it fell in 14 of 16 trials."),
        (16, 6, "v2 helps, but does not fix it: it fell in 6 of 16 trials, against 16 as recorded."),
        (16, 1, "v2 fixes it in simulation: it fell in 1 of 16 trials."),
        (4, 2, "v2 is untested: it fell in 2 of 16 trials, but more --trials are needed to tell."),
    ],
)
def test_each_candidate_gets_a_sentence(before, fell, sentence):
    recorded, row = (
        SimpleNamespace(count=FallCount(n, 16), not_applied=[], contender=Contender("v2", None)) for n in (before, fell)
    )
    proof = Proof(SimpleNamespace(diagnosis=SimpleNamespace(fell=True)), recorded, recorded, [], [row])
    assert text.conclusion(proof, row) == sentence


@pytest.mark.slow
def test_a_sweep_finds_a_margin_below_the_delay_that_brought_it_down_and_a_push_that_it_survives(lab, monkeypatch):
    monkeypatch.setattr(sweep, "HALVINGS", 3)
    proof = prove(lab.incident, lab.ran, trials=1, settings=TrialSettings(0.1), to_the_end=False, workers=1)
    delay, push = sweep.margins(proof, ["delay", "push"], 1, None)
    assert (0.02 < delay.median < DELAY_S + 0.005, 100 < push.median < 700) == (True, True)
    assert f"{RAN} survives {push.median:.3g} N for 0.2 s" in " ".join(text.notes(proof, [push]))


@pytest.mark.slow
def test_a_fault_that_lasted_until_the_fall_goes_on_and_one_that_ended_before_does_not(lab):
    down_s, found = lab.incident.fell_at_s, lab.incident.diagnosis
    for end_s, duration_s in ((down_s, None), (down_s - 0.5, pytest.approx(1.5))):
        cause = replace(found.causes[0], time_s=down_s - 2, end_s=end_s)
        incident = DiagnosedIncident(lab.incident.bundle, lab.ran.deployment, diagnosis=replace(found, causes=(cause,)))
        assert [each.duration_s for each in incident.disturbances] == [duration_s]


@pytest.mark.slow
def test_a_fall_that_comes_back_now_and_then_gets_more_trials(lab, monkeypatch):
    def every_third(job):
        return Trial(job.number, 1.0 if causes_of(job.start) and job.number % 3 == 1 else None, 0.0)

    monkeypatch.setattr("g1_flight_recorder.analysis.proof.rows.run_trial", every_third)
    assert [row.count for row in prove(lab.incident, lab.ran, workers=1).rows] == [(11, 32), (0, 32)]
    assert prove(lab.incident, lab.ran, trials=16, workers=1).as_recorded.count == (5, 16)


@pytest.mark.slow
def test_a_candidate_keeps_the_velocity_commands_within_its_own_ranges(lab):
    start = with_controller_state(lab.incident.state_at(-1.0), velocities=np.array([[0, 0.5, 0.4, -0.9]]))
    own, other = (prepare(TrialJob(start, each))[1].track.at(0).tolist() for each in (lab.ran, lab.fix))
    assert (own, other) == ([0.5, 0.4, -0.9], [0.5, 0.3, -0.2])


@pytest.mark.slow
def test_a_suite_knows_that_its_fall_came_back_and_is_judged_by_the_candidate(lab, tmp_path):
    ran = ["--deploy", lab.policies / RAN]
    assert "The fall comes back under" in cli("start-state", lab.path, *ran, "--out", tmp_path / "a.h5").stdout
    options = ["--candidate", lab.policies / FIX, "--trials", 1, "--workers", 1, "--json"]
    states = cli("try-policy", tmp_path, *ran, *options).json["states"]
    assert [(state["fell"], state["came_back"]) for state in states] == [(1, True), (0, True)]
    slow = replace(start := read_start_state(tmp_path / "a.h5"), provenance=start.provenance | {"time_s": -9.0})
    assert past_the_fall(slow, TrialSettings()).seconds == pytest.approx(lab.incident.fell_at_s + 11, abs=0.05)


@pytest.mark.slow
def test_a_real_robots_bundle_never_runs_under_a_policy_that_was_not_named(lab):
    assert "Give the folder that you deployed, with --deploy" in cli("try-policy", lab.path, code=2).stderr


@pytest.mark.parametrize(
    ("fell", "counts", "confirmed", "verdicts"),
    [
        (True, (16, 0, 0, 2, 8, 14), True, ["holds", "holds", "helps", "falls"]),
        (True, (6, 0, 0, 3), True, ["holds", "falls"]),
        (True, (3, 0, 0), False, ["untested"]),
        (True, (5, 0, 1), True, ["untested"]),
        (True, (16, 9, 0), False, ["holds"]),
        (False, (16, 0, 0), False, ["untested"]),
    ],
)
def test_what_counts_of_16_allow(fell, counts, confirmed, verdicts):
    rows = [SimpleNamespace(count=FallCount(count, 16), not_applied=[]) for count in counts]
    proof = Proof(SimpleNamespace(diagnosis=SimpleNamespace(fell=fell)), *rows[:2], [], rows[2:])
    assert (proof.confirmed, list(map(proof.verdict, proof.candidates))) == (confirmed, verdicts)


def test_of_two_causes_only_that_which_mattered_is_confirmed():
    causes = [AppliedCause("weak_motor", ()), AppliedCause("payload", ())]
    counts = [(16, causes), (0, []), (1, causes[1:]), (15, causes[:1])]
    rows = [SimpleNamespace(count=FallCount(count, 16), causes=own) for count, own in counts]
    proof = Proof(SimpleNamespace(diagnosis=SimpleNamespace(fell=True)), *rows[:2], rows[2:], [])
    assert proof.confirmed_causes == ["weak_motor"]
    assert text.headline(proof).startswith("The cause is confirmed for weak_motor,")


def test_intervals_and_comparisons_are_scipys():
    for fell, others, trials in np.random.default_rng(0).integers([0, 0, 12], [12, 12, 20], (20, 3)).tolist():
        count = FallCount(fell, trials)
        assert count.interval == pytest.approx(binomtest(fell, trials).proportion_ci(method="wilson"), abs=0.001)
        chance = fisher_exact([[fell, trials - fell], [others, trials - others]], "less").pvalue
        assert count.is_below(FallCount(others, trials)) == (chance <= 0.05)


@pytest.mark.parametrize(
    "typed",
    [
        "push size=300 direction=1,0,0 start_s=-0.5",
        "push:size=3e2,direction=[1, 0, 0],start_s=-.5",
        "  push  size = +300, direction=1,0,0   start_s=-0.5 ",
    ],
)
def test_a_cause_is_read_however_it_is_typed(typed):
    push = kinds.OutsideForce(size=300, direction=(1, 0, 0), start_s=-0.5, duration_s=0.2, frame="heading")
    assert added(typed_cause(typed), 0.0) == push


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("shove size=3", "Choose from: push, tether"),
        ("push", "size: Field required"),
        ("push size=NaN", "finite"),
        ("push size=1,5", "size: Input should be a valid number"),
        ("push size=1 size=2", "size twice"),
        ("push force=3", "It takes: start_s"),
        ("actuator_latency size=60", "less than or equal to 2"),
    ],
)
def test_a_cause_that_is_none_is_refused_with_what_would_do(typed, message):
    with pytest.raises(G1Error, match=message):
        added(typed_cause(typed), 0.0)


def test_a_diagnosed_name_stands_for_what_it_does():
    assert added(typed_cause("motor_fault joint=knee"), 0.0) == kinds.TorqueShare(size=0, joint="knee", start_s=0)


def test_a_typed_cause_changes_only_that_of_its_kind_and_joint():
    hip, knee = (kinds.TorqueShare(size=0.1, joint=joint, start_s=-2) for joint in ("hip", "knee"))
    assert changed([hip, knee], typed_cause("weak_motor joint=knee size=0.5")) == [
        hip,
        knee.model_copy(update={"size": 0.5}),
    ]


@pytest.mark.slow
def test_a_candidate_that_falls_too_is_followed_by_how_to_remove_the_cause(lab):
    lines = text.notes(prove(lab.incident, lab.ran, [lab.ran], trials=3, workers=1), ())
    assert f"To remove the cause itself: {lab.incident.diagnosis.causes[0].advice}" in lines
