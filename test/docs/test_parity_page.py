"""parity.md, followed from top to bottom. support/reader.py says how."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from g1_flight_recorder.policy.normalizer import load_normalizer
from g1_flight_recorder.sim import assets
from support.lab import Case, Fault, simulate, write_bundle


def test_parity(reader, test_data):
    Path("walk").symlink_to(test_data / "policies/unitree_rl_mjlab")
    case = Case(
        "unitree_rl_mjlab", faults=(Fault("deployment_mismatch", form="imu_source"),), trigger_s=1.0, post_s=0.1
    )
    reader.bundle = write_bundle(simulate(case, test_data / "policies"), Path("wire"))
    reader.statuses = {"g1-incident parity": [1, 0, 1, 0]}
    reader.read(until="From a tap")

    reader.run("g1-incident demo")
    shutil.copy(assets.fetch(assets.OTHER_POLICY), "new.onnx")
    Path("normalizer.json").write_text(reader.take("json"))
    assert load_normalizer(Path("normalizer.json"))(np.array([0.61, 100.0])) == pytest.approx([1, 10])
    reader.read()
