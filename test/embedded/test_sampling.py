"""Sampling and quotas."""

import math
import shutil
from collections import Counter

import numpy as np
import pytest

from g1_flight_recorder.bundle import list_bundles
from g1_flight_recorder.embedded import Recorder, RecorderError, Sampling
from g1_flight_recorder.embedded.sampling import Sampler

ENVS = 4096
ALL = (1 << ENVS) - 1


def batch(directory, **options):
    return Recorder(directory, period_s=0.02, num_envs=ENVS, autoreset="disabled", **options)


def test_4096_falls_at_once_give_a_few_bundles_and_do_not_crowd_out_a_nan(tmp_path):
    recorder, values = batch(tmp_path, sampling=Sampling(burst=3, per_minute=0)), np.zeros(ENVS)
    for _ in range(5):
        recorder.step({"x": values}, np.ones(ENVS))
    values[4000] = math.nan
    (rare,) = recorder.step({"x": values}, np.ones(ENVS))
    assert (rare.env_id, rare.episode_id, rare.reasons) == (4000, 5, ("non_finite", "terminated"))
    assert len(list_bundles(tmp_path)[0]) == 4
    summary = recorder.summary()
    assert summary["triggers"] == {"terminated": 6 * ENVS, "non_finite": 1}
    assert summary["skipped"] == {"per_minute": 6 * ENVS - 4}


def test_the_default_allowance_comes_back_with_time_up_to_the_burst():
    now_s = 0
    sampler, counts = Sampler(Sampling(), lambda: now_s), []
    for now_s in (0, 5, 10, 70, 86_400):  # noqa: B007
        counts.append(len(sampler.choose("terminated", ALL)))
    assert counts == [64, 0, 1, 6, 64]


def test_a_share_is_seeded_spread_over_the_environments_and_spares_non_finite():
    samplers = [Sampler(Sampling(share=0.25, burst=ENVS), lambda: 0) for _ in range(2)]
    first, second = (sampler.choose("terminated", ALL) for sampler in samplers)
    assert first == second
    assert all(200 < count < 312 for count in Counter(env // 1024 for env in first).values())
    assert len(samplers[0].choose("non_finite", ALL)) == ENVS


def test_max_incidents_counts_all_reasons():
    sampler = Sampler(Sampling(max_incidents=5), lambda: 0)
    assert [len(sampler.choose(reason, 0b111)) for reason in "abc"] == [3, 2, 0]
    assert sampler.skipped == {"max_incidents": 4}


def test_only_the_first_environments_get_a_window_and_memory_is_bounded(tmp_path):
    signals = {"x": np.zeros((ENVS, 10), np.float32)}
    with pytest.raises(RecorderError, match=r"With x, the windows need 24739840 bytes.*Sampling\(envs"):
        batch(tmp_path, sampling=Sampling(max_memory_bytes=20_000)).step(signals)
    recorder = batch(tmp_path, sampling=Sampling(max_memory_bytes=20_000, envs=2))
    assert [each.env_id for each in recorder.step(signals, np.ones(ENVS, bool))] == [0, 1]


def test_the_stores_quota_deletes_the_oldest_and_the_list_follows(tmp_path):
    recorder = Recorder(tmp_path, period_s=0.02, profile={"store": {"max_bytes": "60 kB"}})
    for _ in range(8):
        recorder.step({"x": 0}, True)
    kept = [each.episode_id for each in recorder.incidents]
    assert 0 < len(kept) < 8 and kept == list(range(8 - len(kept), 8))
    assert sum(file.stat().st_size for file in tmp_path.glob("2*/*")) <= 60_000


def test_common_falls_do_not_evict_a_rare_nan(tmp_path):
    recorder = Recorder(tmp_path, period_s=0.02, profile={"store": {"max_bytes": "100 kB"}})
    for episode in range(12):
        recorder.step({"x": math.nan if episode == 1 else 0}, True)
    kept = [each.episode_id for each in recorder.incidents]
    assert kept[0] == 1 and kept[-1] == 11 and len(kept) < 10


def test_a_full_or_broken_disk_is_logged_and_the_loop_goes_on(tmp_path, caplog):
    full = Recorder(tmp_path, period_s=0.02, profile={"store": {"min_free_bytes": "1000 TB"}})
    broken = Recorder(tmp_path / "gone", period_s=0.02)
    shutil.rmtree(tmp_path / "gone")
    (tmp_path / "gone").touch()
    for recorder in (full, broken):
        assert recorder.step({"x": 0}, True) == recorder.step({"x": 0}, True) == []
        assert recorder.summary()["skipped"] == {"disk": 2}
    assert caplog.text.count("min_free_bytes") == caplog.text.count("could not be written") == 1
    with pytest.raises(RecorderError, match="Can't write incidents to"):
        Recorder(tmp_path / "gone", period_s=0.02)


@pytest.mark.parametrize("wrong", [{"share": 10}, {"per_minute": math.nan}, {"burst": None}, {"envs": 0.5}])
def test_a_wrong_limit_is_named(wrong):
    with pytest.raises(RecorderError, match=f"Sampling.{next(iter(wrong))} is"):
        Sampling(**wrong)
