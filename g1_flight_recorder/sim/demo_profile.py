"""The demo's profile, fitted to another deployment and its robot."""

from __future__ import annotations

from pathlib import Path

import yaml

from g1_flight_recorder.policy.deployment import Deployment
from g1_flight_recorder.policy.deployments.kept import keep_deployment
from g1_flight_recorder.resources import share_dir
from g1_flight_recorder.sim.demo import demo_deployment
from g1_flight_recorder.sim.world import World

# How many bytes a policy step takes for each value of the observation, its history in the controller's state included.
BYTES_A_VALUE = 32


def demo_profile(world: World, deployment: Deployment, out: Path) -> str:
    """The profile as YAML. A deployment other than the demo's is kept in `out`, where the bundle will look for it."""
    text = (share_dir("config") / "demo.yaml").read_text("utf-8")
    if deployment is demo_deployment():
        return text
    profile = yaml.safe_load(text)
    guards, faster = profile["guards"], demo_deployment().period_ns / world.period_ns
    profile |= {"robot": {"name": world.robot.name}, "deploy_sha256": keep_deployment(out, deployment)}
    guards["base_height"] = {"limit": world.fallen_height_m, "hysteresis": world.fallen_height_m / 4}
    guards["deadline_miss"]["limit_s"] /= min(faster, 1)
    del guards["command_envelope"]["joints"]
    window_s = profile["pre_window_s"] + profile["slack_s"]
    step_bytes = (deployment.observation_size + 500) * BYTES_A_VALUE
    for channel in profile["channels"]:
        if channel["topic"] not in ("/imu", "/joint_states"):
            channel["max_bytes"] = round(window_s * 1e9 / world.period_ns * step_bytes)
            if "rate_hz" in channel:
                channel["rate_hz"] *= faster
    return yaml.safe_dump(profile)
