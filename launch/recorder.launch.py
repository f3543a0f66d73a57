"""The recorder and, as processes of their own where the profile asks for them, the authority and the tap's relay."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from g1_flight_recorder.policy.deployments.kept import keep_with_profile
from g1_flight_recorder.profile import load_profile
from g1_flight_recorder.safety.guards import build_guards


def typed(name, kind):
    return ParameterValue(LaunchConfiguration(name), value_type=kind)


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
    }
    return [
        Node(
            package="g1_flight_recorder",
            executable=executable,
            namespace=LaunchConfiguration("namespace"),
            parameters=[parameters],
            output="screen",
            respawn=True,  # A recorder salvages its rings, and an authority remembers a revocation.
            respawn_delay=1.0,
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
            DeclareLaunchArgument("use_sim_time", default_value="false", description="Follow /clock."),
            DeclareLaunchArgument("namespace", default_value="", description="For the nodes and the profile's topics."),
            OpaqueFunction(function=nodes),
        ]
    )
