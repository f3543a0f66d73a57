"""The recorder and, as processes of their own where the profile asks for them, the authority and the tap's relay."""

import time
from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from g1_common.errors import G1Error
from g1_common.program import UNUSABLE
from g1_flight_recorder.cli._launcher import RESTART_DELAY_S, START_S
from g1_flight_recorder.policy.deployments.kept import keep_with_profile
from g1_flight_recorder.profile import load_profile
from g1_flight_recorder.safety.guards import build_guards


def typed(name, kind):
    return ParameterValue(LaunchConfiguration(name), value_type=kind)


def stop_if_refused_at_start():
    """A handler for the nodes' ends. A node that refuses its settings would otherwise be started again for ever."""
    starting_until_s = time.monotonic() + START_S

    def on_exit(event, _context):
        nonlocal starting_until_s
        if event.returncode == UNUSABLE and time.monotonic() < starting_until_s:
            raise G1Error(f"{event.process_name} could not start. Its own message above says why.")
        starting_until_s = 0

    return on_exit


def nodes(context):
    profile = load_profile(LaunchConfiguration("profile").perform(context))
    build_guards(profile)  # A wrong guard stops the launch. Later, it would end the authority alone.
    output_dir = Path(LaunchConfiguration("output_dir").perform(context)).expanduser()
    profile = keep_with_profile(profile, output_dir, LaunchConfiguration("deploy").perform(context))
    parameters = {
        "deploy": typed("deploy", str),
        "deploy_sha256": ParameterValue(profile.deploy_sha256 or "", value_type=str),
        "profile": typed("profile", str),
        "output_dir": typed("output_dir", str),
        "use_sim_time": typed("use_sim_time", bool),
        "all": typed("all", bool),
        "exclude": typed("exclude", str),
        "max_memory": typed("max_memory", str),
    }
    on_exit = stop_if_refused_at_start()
    return [
        Node(
            package="g1_flight_recorder",
            executable=executable,
            namespace=LaunchConfiguration("namespace"),
            parameters=[parameters],
            output="screen",
            respawn=True,  # A recorder salvages its rings, and an authority remembers a revocation.
            respawn_delay=RESTART_DELAY_S,
            on_exit=on_exit,
            sigterm_timeout="30",  # Time to commit an open incident.
        )
        for executable in profile.nodes
    ]


def generate_launch_description():
    return LaunchDescription(
        [
            DeclareLaunchArgument("profile", default_value="", description="A profile file, or a shipped one's name."),
            DeclareLaunchArgument("output_dir", default_value="incidents", description="Where the bundles go."),
            DeclareLaunchArgument("deploy", default_value="", description="The policy to keep beside the bundles."),
            DeclareLaunchArgument("all", default_value="false", description="Also record every other topic."),
            DeclareLaunchArgument("exclude", default_value="", description="Patterns of topics, with spaces between."),
            DeclareLaunchArgument("max_memory", default_value="", description="For what `all` and patterns take."),
            DeclareLaunchArgument("use_sim_time", default_value="false", description="Follow /clock."),
            DeclareLaunchArgument("namespace", default_value="", description="For the nodes and the profile's topics."),
            OpaqueFunction(function=nodes),
        ]
    )
