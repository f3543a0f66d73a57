"""The batch's latches against the authority's, and its numbers against an array."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from g1_flight_recorder.embedded.env_masks import EnvCounts, as_set, members
from g1_flight_recorder.embedded.latches import GuardLatches
from g1_flight_recorder.message_codes import TRIPPED
from g1_flight_recorder.profile.safety import GuardSettings
from g1_flight_recorder.safety.latch import ChangeDetail, Latch

pytestmark = pytest.mark.slow

ENVS, PERIOD_NS = 9, 20_000_000
waits_s = st.sampled_from([0, 0.02, 0.03, 0.06])


@given(waits_s, waits_s, st.booleans(), st.integers(0, 1000))
def test_each_environment_follows_the_authoritys_latch(debounce_s, clear_s, at_once, seed):
    settings, random = GuardSettings(debounce_s=debounce_s, clear_s=clear_s), np.random.default_rng(seed)
    batch = GuardLatches(settings, at_once, PERIOD_NS, 1)
    singles = [Latch("x", settings, [], at_once, 10**12) for _ in range(ENVS)]
    for step in range(60):
        level = random.choice(3, ENVS, p=[0.45, 0.1, 0.45])  # Healthy, inside the hysteresis, or bad.
        before = [latch.state for latch in singles]
        trips = batch.judge(step, (1 << ENVS) - 1, {"": as_set(level == 2)}, {"": as_set(level > 0)})
        for latch, own in zip(singles, level, strict=True):
            latch.judge([step * PERIOD_NS], [own == 2], lambda _: ChangeDetail(), [own == 0])
        assert [batch.state(step, env).state for env in range(ENVS)] == [latch.state for latch in singles]
        assert members(trips).tolist() == [env for env in range(ENVS) if singles[env].state == TRIPPED != before[env]]
        ended = random.random(ENVS) < 0.05
        batch.restart(as_set(ended))
        for env in np.flatnonzero(ended):
            singles[env].disarm(step * PERIOD_NS, "")


@given(st.lists(st.tuples(st.integers(0, (1 << ENVS) - 1), st.none() | st.integers(0, 1 << 40))))
def test_numbers_behave_as_an_array(changes):
    numbers, expected = EnvCounts(), np.zeros(ENVS, np.int64)
    for envs, value in changes:
        if value is None:
            numbers.increment(envs)
            expected[members(envs)] += 1
        else:
            numbers.assign(envs, value)
            expected[members(envs)] = value
    assert [numbers[env] for env in range(ENVS)] == expected.tolist()
