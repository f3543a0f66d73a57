"""Parity on the actions that a trainer hands to the wrapper."""

import numpy as np
import pytest
from gymnasium import Env

from g1_flight_recorder.embedded import Policy
from g1_flight_recorder.embedded.gym import record_incidents
from g1_flight_recorder.replay import verify_with_parity
from g1_flight_recorder.replay.parity.sampled import is_sampled
from support.policies import SEEN, act, weights, write_policy

pytestmark = pytest.mark.slow

TICKS = 100


def observe(tick):
    return np.sin(0.1 * tick * np.arange(1, SEEN + 1)).astype(np.float32)


class Waves(Env):
    dt, tick = 0.02, 0

    def reset(self, *, seed=None, options=None):
        return observe(0), {}

    def step(self, action):
        self.tick += 1
        return observe(self.tick), 0.0, self.tick == TICKS, False, {}


def sample(mean, random):
    return mean + 0.5 * random.normal(size=mean.shape)


@pytest.mark.parametrize(
    ("seed", "change", "adds_it", "status"),
    [
        (0, lambda mean, _: mean, False, "pass"),
        (0, sample, False, "not_checked"),
        (0, lambda mean, _: mean.clip(-0.5, 0.5), False, "not_checked"),
        (0, lambda mean, random: sample(mean, random).clip(-1, 1), False, "not_checked"),
        (0, sample, True, "fail"),
        (0, lambda mean, _: 1.1 * mean, False, "fail"),
        (1, lambda mean, _: mean, False, "fail"),
        (1, sample, False, "fail"),
    ],
)
def test_a_sampled_action_is_not_checked_and_another_policy_still_fails(tmp_path, seed, change, adds_it, status):
    env = record_incidents(Waves(), tmp_path, policy=Policy(write_policy(tmp_path / "walk.onnx")))
    observation, random = env.reset()[0], np.random.default_rng(0)
    for _ in range(TICKS):
        action = change(act(weights(seed), observation)[0], random)
        if adds_it:
            env.recorder.add({"raw_action": action})
        observation = env.step(action)[0]
    gate = verify_with_parity(env.recorder.incidents[0].path).gates["offline_parity"]
    assert gate.status == status, gate.detail
    assert ("recorder.add" in gate.detail) == (status == "not_checked")


@pytest.mark.parametrize("shape", [(2, 1), (10, 12), (250, 29)])
@pytest.mark.parametrize("bound", [1, np.inf])
def test_noise_is_never_taken_for_a_fault(shape, bound):
    random = np.random.default_rng(1)
    for _ in range(100):
        computed = random.normal(size=shape).cumsum(axis=0) / 5
        recorded = sample(computed, random).clip(-bound, bound)
        assert is_sampled(recorded, computed, np.abs(recorded - computed) > 1e-5)
