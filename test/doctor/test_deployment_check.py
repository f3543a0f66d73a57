"""`doctor --deploy`: parity on what came over the wire."""

import pytest

from g1_flight_recorder.bundle.incident import ChannelFacts
from g1_flight_recorder.doctor.channel_stats import ChannelStats
from g1_flight_recorder.doctor.deployment import check_deployment, received_signals
from g1_flight_recorder.policy.deployments import load_deployment
from g1_flight_recorder.profile import load_profile
from support.lab import Case, Fault, simulate
from support.lab.wire import messages
from support.unitree_types import definition

pytestmark = pytest.mark.slow


def check(test_data, faults=(), topics=("/lowstate", "/lowcmd")):
    profile = load_profile("g1_29dof")
    received = messages(
        simulate(Case("unitree_rl_lab", faults=faults, trigger_s=1.0, post_s=0), test_data / "policies")
    )
    channels = []
    for channel in (channel for channel in profile.channels if channel.topic in topics):
        channels.append(ChannelStats(channel, ChannelFacts(type=channel.type, definition=definition(channel.type))))
        channels[-1].add(
            [(payload, time_ns, 0, 0, 0) for topic, payload, time_ns in received if topic == channel.topic]
        )
    deployment = load_deployment(test_data / "policies/unitree_rl_lab", profile.robot.resolve())
    return check_deployment(received_signals(profile, channels, 0), deployment)


def test_the_controller_that_was_deployed_is_ok(test_data):
    found = check(test_data)
    assert (found.status, found.facts["ok"], found.facts["ticks"] > 30) == ("ok", True, True)


def test_a_mistake_is_a_problem_and_is_named(test_data):
    found = check(test_data, (Fault("deployment_mismatch", size=0.8, form="action_scale"),))
    assert (found.status, found.facts["mistake"]["kind"]) == ("problem", "action_scale")


@pytest.mark.parametrize("topics", [(), ("/lowstate",)])
def test_without_commands_there_is_no_all_clear(test_data, topics):
    found = check(test_data, topics=topics)
    assert (found.status, found.summary, found.facts["ok"]) == ("warning", "not checked", None)
