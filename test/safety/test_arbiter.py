import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from g1_common.errors import G1Error
from g1_flight_recorder.message_codes import (
    GRANTED,
    REVOKED,
    SOURCE_BASELINE,
    SOURCE_CANDIDATE,
    SOURCE_DAMPING,
    WAITING,
)
from g1_flight_recorder.safety.arbiter import Arbiter, Grant

LEASE = 100
BASELINE, CANDIDATE = [0.0, 0.5], [1.0, -0.5]


def grant(epoch=1, state=GRANTED, alpha=1.0, fallback="", at=0, owner=""):
    return Grant(epoch, state, alpha, fallback, LEASE, at, owner)


def granted(**fields):
    arbiter = Arbiter([-1, -1], [1, 1], ("hip", "knee"), "walker")
    arbiter.update(grant(**fields))
    return arbiter


def test_the_baseline_runs_until_the_authority_is_heard():
    decision = Arbiter([-1, -1], [1, 1]).decide(10**12, BASELINE, CANDIDATE)
    assert (decision.source, decision.target.tolist(), decision.violation) == (SOURCE_BASELINE, BASELINE, None)


@pytest.mark.parametrize(("alpha", "target"), [(0.25, [0.25, 0.25]), (1.0, CANDIDATE)])
def test_alpha_is_the_candidates_share(alpha, target):
    decision = granted(alpha=alpha).decide(0, BASELINE, CANDIDATE)
    assert (decision.source, decision.alpha, decision.target.tolist()) == (SOURCE_CANDIDATE, alpha, target)


def test_a_canary_with_no_baseline_is_damped_and_told_why():
    decision = granted(alpha=0.25).decide(0, None, CANDIDATE)
    assert (decision.target, decision.violation.action) == (None, "damp")
    assert "canary mode blends the candidate with a baseline" in decision.violation.detail


def test_at_alpha_zero_the_candidate_is_never_touched():
    class Untouchable:
        def __array__(self, *args, **kwargs):
            raise AssertionError

    for candidate in ([np.nan, np.inf], Untouchable()):
        decision = granted(alpha=0.0).decide(0, BASELINE, candidate)
        assert (decision.target.tolist(), decision.violation) == (BASELINE, None)


@pytest.mark.parametrize(
    ("candidate", "guard", "joint"),
    [
        ([0, np.nan], "non_finite", "knee"),
        ([np.inf, 0], "non_finite", "hip"),
        ([0, 0, 0], "non_finite", "hip"),
        ("text", "non_finite", "hip"),
        ([0, -30], "command_envelope", "knee"),
    ],
)
@pytest.mark.parametrize("alpha", [0.1, 1.0])
def test_a_bad_candidate_falls_back_in_the_same_tick(candidate, guard, joint, alpha):
    decision = granted(alpha=alpha).decide(0, BASELINE, candidate)
    assert (decision.source, decision.target.tolist()) == (SOURCE_BASELINE, BASELINE)
    assert decision.violation[:3] == (guard, "baseline", joint)


def test_infinity_is_refused_by_an_envelope_with_no_limits():
    arbiter = Arbiter([-np.inf], [np.inf])
    assert arbiter.decide(0, [np.inf], None).source == SOURCE_DAMPING


def test_a_fallback_is_reported_until_it_is_answered_and_lasts_until_a_new_grant():
    arbiter = granted()
    arbiter.decide(0, BASELINE, [np.nan, 0])
    arbiter.update(grant(at=1))
    assert arbiter.decide(1, BASELINE, CANDIDATE).violation.guard == "non_finite"
    arbiter.update(grant(2, REVOKED, 0, "baseline", at=2))
    assert arbiter.decide(2, BASELINE, CANDIDATE)[::4] == (SOURCE_BASELINE, None)
    arbiter.update(grant(3, at=3))
    assert arbiter.decide(3, BASELINE, CANDIDATE).source == SOURCE_CANDIDATE


def test_a_lease_that_ran_out_is_not_mended_by_a_renewal():
    arbiter = granted()
    assert arbiter.decide(LEASE, BASELINE, CANDIDATE).source == SOURCE_CANDIDATE
    assert arbiter.decide(LEASE + 1, BASELINE, CANDIDATE).violation.guard == "lease_expired"
    arbiter.update(grant(at=LEASE + 2))
    assert arbiter.decide(LEASE + 2, BASELINE, CANDIDATE).source == SOURCE_BASELINE


def test_restarting_the_authority_does_not_undo_a_revocation():
    arbiter = granted(state=REVOKED, fallback="damp")
    arbiter.decide(5 * LEASE, BASELINE, CANDIDATE)
    arbiter.update(grant(900, at=6 * LEASE))
    decision = arbiter.decide(6 * LEASE, BASELINE, CANDIDATE)
    assert (decision.source, decision.violation.action) == (SOURCE_DAMPING, "damp")


def test_a_bad_or_missing_baseline_means_damping():
    assert granted().decide(0, None, [np.nan, 0])[:2] == (SOURCE_DAMPING, None)
    arbiter = granted(alpha=0.0)
    assert arbiter.decide(0, [9, 0], CANDIDATE).violation[:2] == ("command_envelope", "damp")
    assert arbiter.decide(1, BASELINE, CANDIDATE).source == SOURCE_DAMPING


@pytest.mark.parametrize("fields", [{"owner": "other"}, {"alpha": np.nan}, {"alpha": 1.5}, {"state": WAITING}])
def test_a_grant_that_is_not_ours_or_makes_no_sense_gives_no_share(fields):
    assert granted(**fields).decide(0, BASELINE, CANDIDATE).source == SOURCE_BASELINE


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 300), st.floats(), st.floats()), max_size=30))
def test_after_a_revocation_no_earlier_grant_lets_the_candidate_pass(ticks):
    arbiter = granted(epoch=5, state=REVOKED, fallback="baseline")
    for epoch, now, *candidate in ticks:
        arbiter.update(grant(epoch, at=now))
        assert arbiter.decide(now, BASELINE, candidate).source == SOURCE_BASELINE


@given(st.floats(0, 1), st.lists(st.floats(), min_size=4, max_size=4))
def test_whatever_passes_is_inside_the_envelope(alpha, values):
    target = granted(alpha=alpha).decide(0, values[:2], values[2:]).target
    assert target is None or (np.abs(target) <= 1).all()


def test_an_envelope_that_is_upside_down_is_refused():
    with pytest.raises(G1Error, match="lower <= upper"):
        Arbiter([1.0], [0.0])


def test_it_loads_with_numpy_alone():
    code = "import sys, g1_flight_recorder.safety.arbiter; print(*{m.partition('.')[0] for m in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded
    assert not {"pydantic", "yaml", "rclpy", "rosbags"} & set(loaded)
