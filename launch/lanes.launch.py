"""Starts the fold node and N lanes, in the namespaces lane_0 to lane_<N-1> under `namespace`."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

PACKAGE = "g1_flight_recorder"
MAX_LANES = 64

# name: (default, type, description). Each is a parameter of every lane.
LANE_PARAMETERS = {
    "scene": ("g1_flight_recorder.replay.lane:g1", str, "The simulator that each lane runs. See docs/lanes.md."),
    "controller": ("", str, "MODULE:FUNCTION that makes a MuJoCo model's controller."),
    "deploy": ("", str, "The deployment that each lane's robot runs. Empty is the demo's."),
    "start_state": ("", str, "A start-state file that each lane loads at once."),
    "start_index": ("0", int, "Which state of that file."),
}


def lanes(context):
    count = LaunchConfiguration("lanes").perform(context)
    if not count.isdecimal() or not 1 <= int(count) <= MAX_LANES:
        raise ValueError(f"lanes is {count!r}. Give a whole number from 1 to {MAX_LANES}.")
    parameters = {
        name: ParameterValue(LaunchConfiguration(name), value_type=kind)
        for name, (_, kind, _) in LANE_PARAMETERS.items()
    }
    namespaces = (Path(LaunchConfiguration("namespace").perform(context), f"lane_{k}") for k in range(int(count)))
    return [
        Node(package=PACKAGE, executable="lane", namespace=str(namespace), parameters=[parameters], output="screen")
        for namespace in namespaces
    ]


def generate_launch_description():
    return LaunchDescription(
        [
            DeclareLaunchArgument("lanes", default_value="2", description="How many lanes to start."),
            DeclareLaunchArgument("namespace", default_value="", description="For the fold node and the lanes."),
            *(
                DeclareLaunchArgument(name, default_value=default, description=description)
                for name, (default, _, description) in LANE_PARAMETERS.items()
            ),
            OpaqueFunction(function=lanes),
            Node(package=PACKAGE, executable="fold", namespace=LaunchConfiguration("namespace"), output="screen"),
        ]
    )
