"""Tensors, on the CPU. What would leave a GPU is counted by watching every call into PyTorch."""

import math

import numpy as np
import pytest

from g1_flight_recorder.embedded import Policy, Recorder, RecorderError
from g1_flight_recorder.embedded.gym import record_incidents
from g1_flight_recorder.replay import check_parity
from support.counting_env import ResetsInside, checked

torch = pytest.importorskip("torch")

from support.host_reads import HostReads  # noqa: E402

ENVS = 64
GUARDS = {"base_tilt": {"hysteresis": 0.1}, "base_height": {}, "joint_speed": {}, "command_envelope": {}}


def state():
    return {
        "observation": torch.rand(ENVS, 100, requires_grad=True),
        "applied_action": torch.zeros(ENVS, 29, dtype=torch.float64),
        "joint_velocity": torch.rand(ENVS, 29).bfloat16(),
        "orientation": torch.eye(4)[:1].repeat(ENVS, 1),
        "base_position": torch.ones(ENVS, 3),
        "scan": torch.full((ENVS, 4, 4), torch.finfo(torch.float32).max),
        "contact": torch.ones(ENVS, 2, dtype=torch.bool),
    }


def batch(directory, autoreset="same_step", **options):
    options |= {"robot": "g1_29dof", "quaternion_order": "wxyz", "profile": {"guards": GUARDS}}
    return Recorder(directory, period_s=0.02, num_envs=ENVS, autoreset=autoreset, **options)


@pytest.mark.parametrize("autoreset", ["disabled", "next_step", "same_step"])
def test_a_step_copies_only_its_flags_and_a_freeze_only_one_environment(tmp_path, autoreset):
    recorder, nobody = batch(tmp_path, autoreset), torch.zeros(ENVS, dtype=torch.bool)
    for step in range(5):
        signals, timed_out = state(), torch.arange(ENVS) == step + 10
        with HostReads() as reads:
            recorder.step(signals, nobody, timed_out, terminal=signals if autoreset == "same_step" else None)
        assert len(reads.sizes) == 1 and reads.sizes[0] <= 16 * ENVS
    with HostReads() as reads:
        (incident,) = recorder.step(signals, torch.arange(ENVS) == 3)
    assert max(reads.sizes[1:]) == 6 * 100 * 4  # The observations of six steps.
    assert checked(incident).signals["observation"].values[-1].tolist() == signals["observation"][3].tolist()


def test_tensors_with_no_data_on_the_host_get_as_far_as_the_one_copy(tmp_path):
    """The meta device refuses every read, and any mixing with the CPU's tensors, as a GPU would."""
    signals = {name: tensor.to("meta") for name, tensor in state().items()}
    with pytest.raises(NotImplementedError, match="meta tensor") as error:
        batch(tmp_path).step(signals, signals["contact"][:, 0], np.zeros(ENVS, bool), terminal=signals)
    assert error.traceback[-1].name == "gather"


@pytest.mark.parametrize(
    ("name", "value", "guard"),
    [
        ("observation", math.inf, "non_finite"),
        ("scan", -math.inf, "non_finite"),
        ("joint_velocity", math.nan, "non_finite"),
        ("applied_action", math.nan, "non_finite"),
        ("applied_action", 9, "command_envelope"),
        ("joint_velocity", -11, "joint_speed"),
        ("orientation", 0.7, "base_tilt"),
        ("base_position", 0.2, "base_height"),
    ],
)
def test_guards_trip_on_tensors(tmp_path, name, value, guard):
    with batch(tmp_path) as recorder:
        with torch.inference_mode():
            recorder.step(state())
        signals = {key: tensor.detach() for key, tensor in state().items()}
        signals[name][5, 2] = value
        recorder.step(signals)
    (incident,) = recorder.incidents
    assert (incident.env_id, incident.reasons[0]) == (5, guard)
    assert checked(incident).manifest.trigger.reasons[0].note


def test_the_wrapper_makes_one_copy_a_step_and_takes_the_terminal_snapshot(tmp_path):
    env = record_incidents(
        ResetsInside([4, 9], torch.from_numpy),
        tmp_path,
        signals=lambda env: {"joint_position": env.state, "on_host": np.zeros(2)},
        terminal=lambda env: {"joint_position": env.last_state, "on_host": np.ones(2)},
    )
    env.reset()
    for _ in range(4):
        env.step(torch.ones(2, 1))
    signals = checked(*env.recorder.incidents).signals
    assert signals["joint_position"].values[:, 1].tolist() == [1, 2, 3, 4]
    assert signals["on_host"].values.tolist() == [0, 0, 0, 1]
    env = record_incidents(ResetsInside([4, 9], torch.from_numpy), tmp_path, signals=lambda env: {"x": env.state})
    with HostReads() as reads:
        env.reset()
        for _ in range(3):
            env.step(torch.ones(2, 1))
    assert len(reads.sizes) == 3


def test_a_signal_that_changes_from_an_array_to_a_tensor_is_refused(tmp_path):
    recorder = Recorder(tmp_path, period_s=0.02)
    recorder.step({"x": np.zeros(2)})
    with pytest.raises(RecorderError, match="both as a tensor and as a NumPy array"):
        recorder.step({"x": torch.zeros(2)})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_parity_of_a_torchscript_lstm_whose_buffers_change_in_place(tmp_path, test_data):
    path, names = test_data / "policies/unitree_rl_gym/motion.pt", ["hidden_state", "cell_state"]
    model, seen = torch.jit.load(path), torch.randn(40, 1, 47, generator=torch.manual_seed(0)) / 5
    recorder = Recorder(
        tmp_path, period_s=0.02, policy=Policy(path, recurrent_names=names), profile={"pre_window_s": 0.2}
    )
    for step, observation in enumerate(seen):
        recorder.add({"recurrent_state": (model.hidden_state, model.cell_state)})
        recorder.step({"observation": observation, "raw_action": model(observation)}, step == 39)
    result = check_parity(recorder.incidents[0].path, policies=[path])
    assert result.ok and result.ticks == 9


def test_each_joint_trips_alone_and_w_may_come_last(tmp_path):
    profile = {"guards": {"joint_speed": {}, "base_tilt": {}}, "post_window_s": 0}
    options = {"robot_joints": ["hip", "knee"], "quaternion_order": "xyzw", "profile": profile}
    recorder = Recorder(tmp_path, period_s=0.02, num_envs=2, autoreset="disabled", **options)
    for speeds in ([11, 0], [11, 0], [11, math.nan]):
        turned = torch.tensor([[0, 0, 0.8, 0.6]] * 2)
        recorder.step({"joint_velocity": torch.tensor([[0.0, 0.0], speeds]), "orientation": turned})
    notes = [reason.note for each in recorder.incidents for reason in checked(each).manifest.trigger.reasons]
    assert notes == ["joint_velocity of hip is 11 rad/s, above 10", *["joint_velocity of knee is nan"] * 2]
