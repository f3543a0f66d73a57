"""The ranges that training should cover."""

import json

import numpy as np
import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.analysis.summary.ranges import read_trained, seen_ranges
from support.bundles import identity, scripted
from support.findings import entry


def ranges_of(entries, **trained):
    return {each.quantity.key: each for each in seen_ranges(entries, trained)}


def test_what_was_seen_is_set_beside_training_and_the_advice_covers_both():
    entries = [entry(of_the_robot={"actuator_delay_s": s}, pushes_m_s=[]) for s in np.linspace(0.004, 0.012, 41)]
    entries.append(entry(cause="push", pushes_m_s=[1.4]))
    found = ranges_of(entries, actuator_delay_s=(0, 0.005), push_m_s=(0, 2), kp_share=(0.9, 1.1))
    delay, push, kp = found["actuator_delay_s"], found["push_m_s"], found["kp_share"]
    assert (delay.seen, delay.advised, delay.covered) == ((0.0042, 0.0118), (0, 0.013), False)
    assert (push.seen, push.advised, push.covered) == ((0, 1.4), (0, 2), True)
    assert (kp.seen, kp.advised, kp.covered) == (None, None, None)


def test_one_odd_joint_widens_the_range_and_a_failed_motor_does_not():
    shares = {"knee": 1.0, "hip": 1.0, "ankle": 0.5}
    failed = entry(cause="weak_motor", joint="knee", by_joint={"kd_share": shares | {"knee": 0.1}})
    found = ranges_of([entry(by_joint={"kd_share": shares}), failed])["kd_share"]
    assert (found.seen, found.faulty, found.by_joint) == ((0.5, 1), 1, shares)


def test_trainings_ranges_come_from_its_folder_or_its_bundles(tmp_path):
    text = json.dumps({"kp_share": [0.9, 1.1]})
    bundle = scripted(tmp_path, extra=[identity(extra=[{"key": "randomization", "value": text}])])
    assert read_trained(tmp_path) == read_trained(bundle) == {"kp_share": (0.9, 1.1)}
    (tmp_path / "randomization.json").write_text('{"kd_share": [1, 1]}', encoding="utf-8-sig")
    assert read_trained(tmp_path) == {"kd_share": (1, 1)}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[1]", "an object"),
        ('{"a": [2, 1]}', "above"),
        ('{"a": [0, NaN]}', "two numbers"),
        ('{"a": 1, "a": 1}', "2 times"),
    ],
)
def test_ranges_that_are_wrong_are_refused(text, said, tmp_path):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(G1Error, match=said):
        read_trained(tmp_path / "r.json")
