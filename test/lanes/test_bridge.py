"""From an incident to start states, and from those to who stays up."""

import json
import shutil

import pytest

from g1_common.files import sha256_file
from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.cdr.encode import encode, header
from g1_flight_recorder.replay.lane import g1
from g1_flight_recorder.replay.moment import Moments
from g1_flight_recorder.replay.trials.run import Contender, TrialJob, TrialSettings, run_trial
from g1_flight_recorder.replay.trials.start_states import start_state, with_causes
from g1_flight_recorder.sim import assets
from g1_flight_recorder.sim.demo import demo_deployment, deployment_named
from g1_flight_recorder.sim.faults import Fault
from g1_state_tools.lanes import Lane, open_backend, read_start_state
from g1_state_tools.lanes.mujoco_backend import with_controller_state
from g1_state_tools.store.lane_files import fold_lane_file
from support.commands import g1_incident
from support.demos import demo_bundle
from support.g1 import G1
from support.g1_run import g1_run
from support.policies import write_nan_when_walking
from support.rig import IMU, Rig
from support.toy_lane import run, toy


def start_states(bundle, times_s):
    moments = Moments(bundle, demo_deployment())
    return [start_state(moments, time_s) for time_s in times_s]


def tried(start, number=0, policy=None, **settings):
    contender = Contender("", deployment_named(None, policy=policy))
    return run_trial(TrialJob(start, contender, number, TrialSettings(**settings)))


@pytest.fixture(scope="module")
def weak_knee(tmp_path_factory):
    return demo_bundle(tmp_path_factory, "weak-knee")


@pytest.fixture(scope="module")
def moments(weak_knee, tmp_path_factory):
    """Before the knee weakens, while the robot stumbles, and as it passes 45 degrees."""
    out = tmp_path_factory.mktemp("bridge") / "moments.h5"
    result = g1_incident("start-state", weak_knee, "--at", "-1.2:0:0.6", "--out", out)
    assert result.exit_code == 0, result.output
    return out


def test_a_start_state_names_its_incident_and_falls_as_it_did(weak_knee, moments):
    start, bundle = read_start_state(moments), open_bundle(weak_knee)
    source = start.provenance
    assert (source["incident_id"], source["incident_sha256"]) == (
        weak_knee.name,
        sha256_file(weak_knee / "incident.mcap"),
    )
    assert (source["estimated"], source["fault"], source["assumptions"]) == (False, "weak-knee", [])
    assert -1.22 < source["time_s"] <= -1.2
    assert tried(start).fell_after_s == pytest.approx(-source["time_s"], abs=0.021)

    lane = Lane(g1())
    lane.load(start)
    joints = bundle.signals["joint_position"]
    recorded = joints.values[abs(joints.time_s - source["time_s"] - 1.2).argmin()]
    assert run(lane, 60)[-1]["qpos"][7:].tolist() == recorded.tolist()


@pytest.mark.parametrize("at_s", [-1.0, -0.1], ids=["before it goes out", "while it is out"])
def test_a_lane_repeats_a_run_on_the_last_reading_of_a_sensor_that_is_out(tmp_path_factory, at_s):
    bundle = open_bundle(demo_bundle(tmp_path_factory, "sensor-dropout"))
    start, end, long_out = start_states(bundle, [at_s, 0.0, 0.1])
    lane = Lane(g1())
    lane.load(start)
    assert run(lane, round(-at_s * 50))[-1]["qpos"].tolist() == end.entries["qpos"].tolist()
    assert long_out.entries["controller.imu"][-1].tolist() == end.entries["controller.imu"][-1].tolist()


def test_without_the_fault_an_earlier_state_walks_on(weak_knee, tmp_path):
    g1_incident("start-state", weak_knee, "--at", "-2.5", "--without-fault", "--out", tmp_path / "start.h5")
    lane = Lane(g1())
    lane.load(tmp_path / "start.h5")
    first, *_, last = (state["qpos"] for state in run(lane, 250))
    assert last[2] > 0.7 and last[0] - first[0] > 1.5
    assert read_start_state(tmp_path / "start.h5").provenance["fault"] == "none"


def test_try_policy_finds_the_last_moment_at_which_the_fall_was_avoidable(weak_knee, moments):
    result = g1_incident(
        "try-policy", moments, "--without-fault", "--trials", 2, "--duration", 2, "--workers", 2, "--json"
    )
    document = json.loads(result.stdout)
    assert (result.exit_code, document["ok"]) == (1, False)
    assert [(state["stayed_up"], state["same_policy"]) for state in document["states"]] == [
        (2, True),
        (2, True),
        (0, True),
    ]
    last = document["states"][1]["time_s"]
    assert document["last_avoidable"] == {weak_knee.name: {"every_trial_s": last, "any_trial_s": last}}


def test_a_lane_under_another_deployment_takes_over_and_walks_on(moments, test_data):
    lane = Lane(open_backend("g1_flight_recorder.replay.lane:g1", deploy=test_data / "policies/unitree_rl_lab"))
    report = lane.load(with_causes(read_start_state(moments), []))
    assert report.ok and "The memory of unitree_rl_lab was rebuilt" in str(report)
    first, *_, last = (state["qpos"] for state in run(lane, 75))
    assert last[2] > 0.7 and last[0] - first[0] > 0.5


def test_a_policy_that_gives_nan_fails_though_the_baseline_would_hold_the_robot_up(weak_knee, tmp_path):
    g1_incident("start-state", weak_knee, "--at", "-2", "--out", tmp_path / "start.h5")
    broken = write_nan_when_walking(tmp_path / "broken.onnx")
    result = g1_incident(
        "try-policy", tmp_path / "start.h5", "--policy", broken, "--trials", 1, "--duration", 0.1, "--workers", 1
    )
    assert result.exit_code == 1
    assert "0 of 1" in result.stdout and "In 1 trial(s) the policy's action was not finite" in result.stdout


def test_the_nan_of_the_simulated_fault_is_not_held_against_the_policy(weak_knee):
    (start,) = start_states(open_bundle(weak_knee), [-2.0])
    faulty = with_controller_state(start, fault=Fault("nan-action", start_s=0).to_json())
    assert tried(faulty, seconds=0.1).fell_after_s is None


def test_perturbations_follow_the_seed_and_spare_the_first_trial(moments):
    def tilt(trial, **setup):
        return tried(read_start_state(moments), trial, seconds=0.3, **setup).max_tilt_deg

    assert tilt(1) == tilt(1) and tilt(0) == tilt(0, seed=1) == tilt(1, noise=0)
    assert len({tilt(0), tilt(1), tilt(2), tilt(1, seed=1), tilt(0, policy=assets.fetch(assets.OTHER_POLICY))}) == 5


def test_a_real_robots_state_is_marked_as_estimated_wherever_it_goes(tmp_path):
    rig = Rig(tmp_path, sim=False, channels=(IMU, {"topic": "/joint_states", "type": "sensor_msgs/JointState"}))
    samples = zip(g1_run()["imu"][::10], g1_run()["joints"][::10], strict=True)

    def measure():
        imu, joints = next(samples, (g1_run()["imu"][-1], g1_run()["joints"][-1]))
        stamp = header(rig.now_ns)
        turning = {"orientation": dict(zip("wxyz", imu, strict=False))}
        turning["angular_velocity"] = dict(zip("xyz", imu[4:], strict=False))
        rig.publish("/imu", encode("sensor_msgs/Imu", header=stamp, **turning))
        fields = {"name": list(G1.joint_names), "position": joints[0], "velocity": joints[1]}
        rig.publish("/joint_states", encode("sensor_msgs/JointState", header=stamp, **fields))

    made = g1_incident("start-state", rig.incident(measure).path, "--at", "-2.5", "--out", tmp_path / "start.h5")
    assert "estimated" in made.stdout and "linear velocity was not measured" in made.stdout
    lane = Lane(g1())
    report = lane.load(tmp_path / "start.h5")
    assert report.ok and "an estimate" in str(report)
    assert lane.state()["qpos"][7:].tolist() == g1_run()["joints"][740, 0].tolist()
    lane.step()
    lane.save_trajectory(tmp_path / "run.h5")
    fold_lane_file(tmp_path / "run.h5", tmp_path / "later.h5", frames=[1])
    refused = g1_incident("try-policy", tmp_path / "start.h5")
    assert refused.exit_code == 2 and "For the demo's policy, give --deploy demo" in refused.stderr
    asked = g1_incident(
        "try-policy", tmp_path / "later.h5", "--deploy", "demo", "--trials", 1, "--duration", 1, "--workers", 1
    )
    assert asked.exit_code == 0 and "1 of 1" in asked.stdout and "(estimated)" in asked.stdout


@pytest.mark.parametrize(
    ("at", "cause"),
    [
        ("-9", "Choose a time from -2.9"),
        ("soon", "neither seconds"),
        ("nan", "neither seconds"),
        ("-1,5", "Write -1.5 for one, or -1,+5 for two"),
        ("0:-1:0.1", "earlier to a later"),
        ("-1:0:0", "steps above 0"),
        ("-1:0:1e-320", "at most 500"),
    ],
)
def test_an_unusable_time_leaves_nothing_behind(weak_knee, tmp_path, at, cause):
    result = g1_incident("start-state", weak_knee, "--at", "-1", "--at", at, "--out", tmp_path / "start.h5")
    assert result.exit_code == 2 and cause in result.stderr
    assert not list(tmp_path.iterdir())


def test_times_may_be_listed_with_commas(weak_knee, tmp_path):
    made = g1_incident("start-state", weak_knee, "--at=-1,-0.5, -0.2:0:0.2,", "--out", tmp_path / "a.h5", "--json")
    assert [state["time_s"] for state in made.json["states"]] == pytest.approx([-1, -0.5, -0.2, 0], abs=0.021)


def test_the_bundle_is_neither_written_to_nor_trusted_once_changed(weak_knee, moments, tmp_path):
    copy = shutil.copytree(weak_knee, tmp_path / "copy")
    assert "inside the bundle" in g1_incident("start-state", copy, "--out", copy / "start.h5").stderr
    assert "add --overwrite" in g1_incident("start-state", copy, "--out", moments).stderr
    (copy / "metadata.yaml").chmod(0o600)
    (copy / "metadata.yaml").write_text("changed")
    assert "not as it was recorded" in g1_incident("start-state", copy, "--out", tmp_path / "start.h5").stderr


def test_try_policy_refuses_another_model_and_a_policy_that_is_none(moments, tmp_path):
    Lane(toy()).save_start_state(tmp_path / "toy.h5")
    for arguments, cause in [([tmp_path / "toy.h5"], "another scene (toy)"), (["--policy", moments], "moments.h5")]:
        result = g1_incident("try-policy", moments, *arguments)
        assert result.exit_code == 2 and cause in result.stderr
