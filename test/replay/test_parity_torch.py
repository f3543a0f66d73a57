"""TorchScript policies. .ci/torch.sh runs these."""

import numpy as np
import pytest

from g1_flight_recorder.policy.base import PolicyError
from g1_flight_recorder.policy.loading import load_policy
from g1_flight_recorder.replay import check_parity
from support.commands import g1_incident
from support.policies import JOINTS, SEEN
from support.policy_runs import edited, policy_bundle
from support.public_policies import ONNX, TORCHSCRIPT, walk

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


class InBuffer(torch.nn.Module):
    """Its normaliser is a buffer too, and its state is replaced rather than changed in place."""

    def __init__(self):
        super().__init__()
        self.cell = torch.nn.GRUCell(SEEN, len(JOINTS))
        self.register_buffer("mean", torch.full((SEEN,), 0.5))
        self.register_buffer("hidden", torch.zeros(1, len(JOINTS)))

    def forward(self, x):
        self.hidden = self.cell(x - self.mean, self.hidden)
        return self.hidden


class InArguments(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = torch.nn.LSTM(SEEN, len(JOINTS), num_layers=2)

    def forward(self, x, state: tuple[torch.Tensor, torch.Tensor]):
        out, state = self.memory(x[None], state)
        return out[0], state


def scripted(module, path):
    torch.jit.script(module).save(str(path))
    return path


def steps_of(act):
    steps = []
    for tick, observation in enumerate(np.random.default_rng(0).normal(size=(30, SEEN)).astype(np.float32)):
        with torch.no_grad():
            action, state = act(torch.from_numpy(observation)[None])
        fields = {"observation": observation, "raw_action": action.numpy(), "recurrent_state": state.numpy()}
        steps.append({"tick": tick, "episode_step": tick, **fields})
    return steps


@pytest.fixture
def in_buffer(tmp_path):
    torch.manual_seed(0)
    module = InBuffer()
    path = scripted(module, tmp_path / "walk.pt")

    def act(observation):
        before = module.hidden.clone()
        return module(observation), before

    return path, steps_of(act)


@pytest.mark.parametrize("names", [(), ("hidden",)])
def test_state_in_a_buffer_is_restored_whether_it_is_named_or_not(tmp_path, in_buffer, names):
    path, steps = in_buffer
    result = check_parity(policy_bundle(tmp_path, path, steps[9:15] + steps[18:], recurrent_names=names), [path])
    assert (result.ok, result.ticks, result.remarks) == (True, 18, [])
    from_the_start = policy_bundle(tmp_path, path, edited(steps, recurrent_state=lambda _: []), recurrent_names=names)
    assert (check_parity(from_the_start, [path]).ok, check_parity(from_the_start, [path]).ticks) == (True, 30)


def test_state_in_arguments_is_restored(tmp_path):
    module, state = InArguments(), [(torch.zeros(2, 1, 3), torch.zeros(2, 1, 3))]

    def act(observation):
        action, after = module(observation, state[-1])
        state.append(after)
        return action, torch.cat(state[-2])

    path = scripted(module, tmp_path / "walk.pt")
    result = check_parity(policy_bundle(tmp_path, path, steps_of(act)[9:]), [path])
    assert (result.ok, result.ticks, result.remarks) == (True, 21, [])


def test_a_stored_file_runs_only_once_the_user_names_it(tmp_path, in_buffer):
    bundle = policy_bundle(tmp_path / "out", *in_buffer)
    (kept,) = (tmp_path / "out").glob(".policies/*/walk.pt")
    refused = g1_incident("parity", bundle)
    assert (refused.exit_code, f"--policy {kept}" in refused.stderr) == (2, True)
    assert g1_incident("parity", bundle, "--policy", kept).exit_code == 0


def test_files_that_do_not_fit_are_refused_with_the_cause(tmp_path, in_buffer):
    torch.save(InBuffer().state_dict(), tmp_path / "training.pt")
    with pytest.raises(PolicyError, match="a training checkpoint won't do"):
        load_policy(tmp_path / "training.pt")
    with pytest.raises(PolicyError, match=r"no buffer 'h'\. Its buffers are: mean, hidden"):
        load_policy(in_buffer[0], ["h"])


def test_a_torchscript_policy_closes_the_loop_of_a_replay(tmp_path):
    from g1_flight_recorder.bundle import open_bundle
    from g1_flight_recorder.replay.physics import replay
    from support.real_g1 import real_bundle

    still = torch.nn.Linear(100, 29)
    torch.nn.init.zeros_(still.weight)
    path = scripted(still, tmp_path / "still.pt")
    result = replay(real_bundle(tmp_path / "real"), policy=path, from_s=-1.0, until_s=-0.8, out=tmp_path / "what-if")
    assert open_bundle(result.saved).manifest.identity.candidate.format == "torchscript"
    assert check_parity(result.saved, [path]).ok


@pytest.fixture
def lstm(test_data):
    path = test_data / "policies" / TORCHSCRIPT.file
    module = torch.jit.load(str(path))

    def act(observation):
        before = torch.cat([module.hidden_state, module.cell_state]).detach().numpy().ravel().copy()
        return module(torch.from_numpy(observation)[None]).detach().numpy()[0], before

    return path, walk(TORCHSCRIPT, act)


@pytest.mark.parametrize("named", [True, False])
def test_the_public_lstm_passes_from_a_window_that_starts_in_mid_run(tmp_path, lstm, named):
    path, steps = lstm
    identity = TORCHSCRIPT.identity | ({} if named else {"recurrent_names": ()})
    result = check_parity(policy_bundle(tmp_path, path, steps[:20] + steps[23:], **identity), [path])
    assert (result.ok, result.ticks, result.remarks) == (True, 47, [])


def test_the_public_lstm_gives_the_same_actions_in_its_other_form(tmp_path, test_data, lstm):
    bundle = policy_bundle(tmp_path, *lstm, **TORCHSCRIPT.identity)
    result = check_parity(bundle, [test_data / "policies" / ONNX["rl_gym"].file])
    assert (result.mismatch, [cause.kind for cause in result.causes]) == (None, ["checkpoint"])


def test_a_changed_weight_in_the_public_lstm_fails_as_the_checkpoint(tmp_path, lstm):
    module = torch.jit.load(str(lstm[0]))
    with torch.no_grad():
        dict(module.named_parameters())["actor.2.weight"][3, 0] += 0.5
    module.save(str(tmp_path / "changed.pt"))
    result = check_parity(policy_bundle(tmp_path, *lstm, **TORCHSCRIPT.identity), [tmp_path / "changed.pt"])
    assert [cause.kind for cause in result.causes] == ["checkpoint"]
    assert [difference.joint for difference in result.mismatch.joints] == ["left_knee_joint"]


def test_many_rows_at_once_give_what_each_gives_alone(test_data):
    policy, random = load_policy(test_data / "policies/unitree_rl_gym/motion.pt"), np.random.default_rng(1)
    seen, states = random.normal(size=(5, 47)), random.normal(size=(5, 128))
    actions, after = policy.step_many(seen, states)
    assert policy._takes_batches
    assert np.hstack([actions[3], after[3]]) == pytest.approx(np.hstack(policy.step(seen[3], states[3])), abs=1e-4)
