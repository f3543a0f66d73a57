"""Falls per minute, and what is counted once."""

import json

import pytest
from scipy.stats import binomtest

from g1_flight_recorder.analysis.summary import words
from g1_flight_recorder.analysis.summary.collect import Collection
from g1_flight_recorder.analysis.summary.entries import without_repeats
from g1_flight_recorder.analysis.summary.findings import GivenPolicy, SeenPolicy
from g1_flight_recorder.analysis.summary.result import summarise
from support.findings import entry

A, B = SeenPolicy("a" * 64, "a"), SeenPolicy("b" * 64, "b")
MINUTE_NS = 60 * 10**9


class Lab:
    def __init__(self, folder, kp_of_b=60):
        self.folder = folder
        self.found = Collection(given=[GivenPolicy(A, "a", (40,)), GivenPolicy(B, "b", (kp_of_b,))])

    def run(self, minutes, policy=None, *, falls=0, kp=40, hour=None, deleted=False, label=None, marks=(), **log):
        """A run with a bundle for each fall, and a sample if `policy` is given."""
        number = len(self.found.control_logs)
        start_ns, noted = (number if hour is None else hour) * 600 * MINUTE_NS, []
        for place in range(falls + 1 if policy else 0):
            made = entry(number + place / 100, policy=policy, fell=place > 0, routine=not place, label=place and label)
            time_ns = start_ns + place * 10**10
            noted.append({"incident_id": made.findings.incident_id, "time_ns": time_ns, "fell": place > 0})
            self.found.entries += [] if deleted and place else [made]
        span = {"start_ns": start_ns, "end_ns": start_ns + minutes * MINUTE_NS, "kp": [kp] * 3, "marks": dict(marks)}
        (path := self.folder / ".control" / f"{number}.json").parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"kind": "cut", "run_id": str(number), "spans": [span], "incidents": noted} | log))
        self.found.control_logs.append(path)
        return self

    def result(self):
        return summarise(self.found).as_json()

    def rates(self):
        return [each["falls_per_minute"] for each in self.result()["policies"]]


def test_the_interval_is_garwoods_and_the_comparison_an_exact_binomial_test(tmp_path):
    result = Lab(tmp_path).run(100, A, falls=3).run(50, B, falls=10, kp=60).result()
    assert result["policies"][0]["interval"] == pytest.approx([0.00619, 0.08767], abs=1e-5)
    chance = pytest.approx(2 * binomtest(3, 13, 2 / 3, alternative="less").pvalue)
    assert result["comparisons"] == [{"fewer_falls": "a", "more_falls": "b", "p": chance, "clear": True}]


def test_one_fall_against_three_is_no_difference_and_no_fall_is_no_proof(tmp_path):
    assert not Lab(tmp_path).run(10, A, falls=1).run(10, B, falls=3, kp=60).result()["comparisons"][0]["clear"]
    assert Lab(tmp_path).run(10, A).result()["policies"][0]["interval"] == pytest.approx([0, 0.3689], abs=1e-4)


def test_falls_without_minutes_have_no_rate_and_do_not_raise_one(tmp_path):
    lab = Lab(tmp_path).run(10, A, falls=1)
    lab.found.entries += [entry(9, policy=A, fell=True), entry(10, policy=B, fell=True)]
    assert ([each["falls"] for each in lab.result()["policies"]], lab.rates()) == ([2, 1], [0.1, None])


def test_a_deleted_bundles_fall_still_counts_and_a_label_can_take_one_back(tmp_path):
    lab = Lab(tmp_path).run(10, A, falls=2, deleted=True).run(10, B, falls=2, kp=60, label={"fell": False})
    assert lab.rates() == [0.2, 0]


def test_a_run_without_a_bundle_counts_only_if_its_policy_can_be_told(tmp_path):
    assert Lab(tmp_path).run(10, A, falls=2).run(30).rates() == [0.05, None]
    assert Lab(tmp_path, kp_of_b=40).run(10, A, falls=2).run(30).rates() == [None, None]
    assert Lab(tmp_path, kp_of_b=40).run(10, A, falls=2).run(30, deploy_sha256=A.key).rates() == [0.05, None]
    other = Lab(tmp_path).run(10, A, falls=2).run(30, kp=99, deploy_sha256=A.key)
    assert (other.rates(), other.result()["unrecognised"]["minutes"]) == ([0.2, None], 30)


@pytest.mark.parametrize(("checksum", "minutes", "falls"), [(7, 20, 1), (8, 30, 2)])
def test_two_bags_of_one_run_count_once_and_two_robots_at_one_time_twice(checksum, minutes, falls, tmp_path):
    lab = Lab(tmp_path).run(10, A, falls=1, hour=0, marks={5: 7}).run(20, A, falls=1, hour=0, marks={5: checksum})
    assert [lab.result()["policies"][0][key] for key in ("minutes", "counted_falls")] == [minutes, falls]


def test_a_damaged_log_is_listed(tmp_path):
    lab = Lab(tmp_path).run(10, A, falls=1)
    lab.found.control_logs[0].write_text("{")
    assert (len(lab.result()["problems"]), lab.rates()) == (1, [None, None])


def test_two_cuts_of_a_fall_are_one_incident_with_the_label_of_either():
    first, second = entry(marks=[1, 2], fell=True), entry(marks=[2, 3], fell=True, label={"cause": "trip"})
    other_robot, next_day = entry(marks=[4], fell=True), entry(1, marks=[1, 2], fell=True)
    assert set(without_repeats([first, other_robot, second, next_day])) == {second, other_robot, next_day}
    assert second.repeats == [first]


@pytest.mark.parametrize(("began_s", "runs", "occasions"), [(None, 1, 1), (10.1, 1, 1), (19, 1, 2), (None, 2, 2)])
def test_a_cause_that_goes_on_through_one_run_does_not_recur(began_s, runs, occasions, tmp_path):
    lab = Lab(tmp_path).run(1, A, falls=2) if runs == 1 else Lab(tmp_path).run(1, A).run(1, A)
    for each, start_s in zip(lab.found.entries[-2:], (10, began_s), strict=True):
        found = {"cause": "payload", "began_s": start_s, "fell": False, "routine": False}
        each.findings = each.findings.model_copy(update=found)
    assert [(each["count"], each["occasions"]) for each in lab.result()["causes"]] == [(2, occasions)]
    assert ("more than once" in words.causes_answer(summarise(lab.found))[0]) == (occasions == 2)


def test_a_sample_with_a_cause_is_no_incident_and_no_good_walk_but_is_named(tmp_path):
    sample = entry(routine=True, cause="payload")
    sample.path = tmp_path / ".control" / sample.path
    summary = summarise(Collection(entries=[sample]))
    assert words.headline(summary).startswith("0 incidents with 0 falls, and 0 good walks")
    assert "payload in 1 sample" in words.causes_answer(summary)[-1]
    assert [each["cause"] for each in summary.as_json()["samples"]] == ["payload"]
