"""How a tap's observations were built. The demo's run is checked against descriptions that it doesn't follow."""

import pytest
import yaml

from g1_flight_recorder.policy.deployments import load_deployment
from g1_flight_recorder.sim import assets
from support.commands import g1_incident
from support.demos import demo_bundle

pytestmark = pytest.mark.slow

LEFT_KNEE, LEFT_ANKLE = "left_knee_joint", "left_ankle_pitch_joint"


def parity(tmp_path_factory, changes):
    policy, path = assets.fetch(assets.POLICY), tmp_path_factory.mktemp("described") / "walk.yaml"
    path.write_text(yaml.safe_dump(load_deployment(policy).changed(changes).description() | {"policy": str(policy)}))
    return g1_incident("parity", demo_bundle(tmp_path_factory), "--deploy", path, "--json")


def test_every_term_but_the_command_is_shown_to_be_built_as_described(tmp_path_factory):
    result = parity(tmp_path_factory, {})
    assert (result.exit_code, result.json["mistake"]) == (0, None)
    (incident,) = result.json["incidents"]
    assert [each["term"] for each in incident["terms"] if each["status"] != "pass"] == ["velocity_commands"]
    assert "velocity_commands" in result.json["not_checked"][0] and 0 <= result.json["sensor_age_s"] < 0.03


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"term_scale_factor": {"base_ang_vel": 0.8}}, "term_scale"),
        ({"observed_pose_shift.left_knee_joint": 0.1}, "default_pose"),
        ({"imu": "torso"}, "imu_source"),
        ({"quaternion_order": "xyzw"}, "quaternion_order"),
        ({"term_order": ["joint_vel_rel", "joint_pos_rel"]}, "term_order"),
        ({"observed_joint_order": {LEFT_KNEE: LEFT_ANKLE, LEFT_ANKLE: LEFT_KNEE}}, "joint_order"),
        ({"phase_rate_factor": 2}, "rate"),
        ({"action_scale": 0.5}, "action_scale"),
        ({"kp_factor": 2}, "gains"),
    ],
)
def test_a_run_that_is_not_as_described_fails_with_the_mistake(tmp_path_factory, changes, kind):
    result = parity(tmp_path_factory, changes)
    assert (result.exit_code, result.json["mistake"]["kind"]) == (1, kind), result.json["mistake"]
