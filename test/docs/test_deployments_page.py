"""deployments.md, followed from top to bottom. support/reader.py says how."""

from pathlib import Path

import onnx
import yaml

from g1_flight_recorder.policy.changes import KEYS
from g1_flight_recorder.policy.deployments import load_deployment
from g1_flight_recorder.policy.deployments.description import Description, TermDescription
from support.pages import text_of


def test_deployments(reader, test_data):
    Path("walk").symlink_to(test_data / "policies/unitree_rl_mjlab")
    # mjlab gives every G1 policy the same action scale, so this export has training's.
    stored = onnx.load(test_data / "policies/mjlab_g1_spinkick/spinkick_safe.onnx").metadata_props
    scale = next(each.value for each in stored if each.key == "action_scale")
    Path("training.yaml").write_text(f"extends: walk\naction_scale: [{scale}]\n")
    reader.statuses = {"g1-incident compare": [1]}

    Path("own.yaml").write_text(text := reader.take("yaml"))
    own = load_deployment("own.yaml", policy="walk/policy.onnx")
    assert [term.name for term in own.terms] == [term["name"] for term in yaml.safe_load(text)["terms"]]
    reader.read()
    assert reader.names["softer"].action_scale[12] == 0.548


def test_the_page_of_deployments_has_every_key():
    keys = [*Description.model_fields, *TermDescription.model_fields, *KEYS]
    assert [key for key in keys if f"`{key}" not in text_of("deployments.md") and key != "terms"] == []
