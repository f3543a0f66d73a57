"""A real change from day to day, told from noise."""

from itertools import chain

import numpy as np
import pytest
from scipy.stats import linregress

from g1_flight_recorder.analysis.summary import words
from g1_flight_recorder.analysis.summary.collect import Collection
from g1_flight_recorder.analysis.summary.findings import SeenPolicy
from g1_flight_recorder.analysis.summary.joints import all_series
from g1_flight_recorder.analysis.summary.result import summarise
from g1_flight_recorder.analysis.summary.trends import fit_trend, holm
from support.findings import entry, walks, wearing_knee

KNEE = 3


def summary_of(*robots):
    return summarise(Collection(entries=sorted(chain(*robots), key=lambda each: each.findings.moment_s)))


def changes(change, **options):
    found = summary_of(walks(np.random.default_rng(0), change=change, **options)).changes
    return [(each.joint, each.measure.key, each.verdict) for each in found]


def test_of_three_robots_only_the_knee_that_loses_3_per_cent_a_day_is_named():
    random = np.random.default_rng(1)
    summary = summary_of(walks(random, "ada"), walks(random, "bob", change=wearing_knee), walks(random, "cy"))
    (found,) = summary.changes
    assert (found.robot, found.joint, found.verdict) == ("bob", "left_knee_joint", "worse")
    assert found.trend.fitted[[0, -1]] == pytest.approx([1, 0.73], abs=0.025)
    assert [(each["robot"], each["worse"]) for each in summary.as_json()["joints"] if each["worse"]] == [
        ("bob", ["torque_share"])
    ]


def test_a_line_agrees_with_scipy():
    days, values = np.array([0.0, 1, 2, 5, 6]), np.array([1, 0.96, 0.95, 0.84, 0.83])
    ours, theirs = fit_trend(days, values, np.zeros((5, 0)), 0), linregress(days, values)
    assert (ours.change, ours.error) == pytest.approx((6 * theirs.slope, 6 * theirs.stderr))
    assert ours.chance == pytest.approx(2 * theirs.pvalue)  # A line has half of the chance that is allowed.
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.slow
def test_noise_alone_fits_some_shape_no_more_often_than_the_chance_says():
    random, days = np.random.default_rng(0), np.arange(10.0)
    chances = [fit_trend(days, random.standard_t(3, 10), np.zeros((10, 0)), 0).chance for _ in range(1500)]
    assert 0.01 < np.mean(np.less(chances, 0.05)) < 0.06


@pytest.mark.slow
@pytest.mark.parametrize(
    ("days", "lost", "verdicts"),
    [
        pytest.param(10, lambda day: 0.2 * (day >= 6), ["worse"], id="a step"),
        pytest.param(30, lambda day: 0.03 * max(day - 22, 0), ["worse"], id="only of late"),
        pytest.param(10, lambda day: 0.03 * day + 0.6 * (day == 4), ["worse"], id="with a bad day"),
        pytest.param(10, lambda day: 0.3 * (day < 5), ["better"], id="repaired"),
        pytest.param(30, lambda day: 0.8 * (day == 29), [], id="one bad day"),
        pytest.param(30, lambda day: 0.001 * day, [], id="too small to matter"),
    ],
)
def test_shapes(days, lost, verdicts):
    def change(day, values):
        values["torque_share"][KNEE] -= lost(day)

    assert changes(change, days=days, each_day=1) == [("left_knee_joint", "torque_share", each) for each in verdicts]


def test_heat_counts_only_beyond_the_load_and_the_room():
    def change(day, values):
        values["temperature_c"] += 2 * day
        values["load_nm"][KNEE] += day
        values["temperature_c"][KNEE] += 0.15 * values["load_nm"][KNEE] ** 2
        values["temperature_c"][9] += 4 * day

    assert changes(change) == [("right_knee_joint", "temperature_c", "worse")]


def test_a_slower_network_is_said_once_and_a_new_gait_is_no_wear():
    def change(day, values):
        values["delay_s"] += 0.001 * day
        values["friction_nm"][KNEE] += 3 * (day >= 5)

    assert changes(change, policy=lambda day: SeenPolicy(str(day >= 5), "walk")) == [
        (None, "actuator_delay_s", "worse")
    ]


def test_three_days_give_no_all_clear():
    summary = summary_of(walks(np.random.default_rng(0), days=3, each_day=20, change=wearing_knee))
    assert {each.verdict for each in summary.series} == {"too_few_days"}
    assert "can't be told" in words.joints_answer(summary)[0]


def test_the_latest_value_is_the_median_of_the_bundles_and_no_mean_of_the_policies():
    first, second = SeenPolicy("a", "a"), SeenPolicy("b", "b")
    entries = [
        entry(0.1 * at, "ada", of_the_robot={"sensor_age_s": age_s}, policy=policy)
        for at, (age_s, policy) in enumerate([(0.004, first), (0.004, second), (0.074, second)])
    ]
    assert [series.latest for series in all_series(entries)] == [0.004]
