"""The whole simulated system: simulator, controller, authority and recorder. It ends when the simulator does."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, SetEnvironmentVariable, Shutdown, UnsetEnvironmentVariable
from launch.conditions import IfCondition
from launch.substitutions import EnvironmentVariable, LaunchConfiguration, PythonExpression
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from g1_flight_recorder.loopback import DOMAINS, OUTWARD_SETTINGS
from g1_flight_recorder.sim.faults import FAULTS

ON_HUMBLE = PythonExpression(["'", EnvironmentVariable("ROS_DISTRO", default_value=""), "' == 'humble'"])


def text(name):
    return ParameterValue(LaunchConfiguration(name), value_type=str)


def node(executable, **parameters):
    return Node(
        package="g1_flight_recorder",
        executable=executable,
        namespace=LaunchConfiguration("namespace"),
        remappings=[("/clock", "clock")],  # Each simulator has its own time.
        parameters=[{"profile": text("profile"), **parameters}],
        output="screen",
        on_exit=Shutdown(),
    )


def generate_launch_description():
    return LaunchDescription(
        [
            DeclareLaunchArgument("fault", default_value="push", choices=list(FAULTS), description="What goes wrong."),
            DeclareLaunchArgument("deploy", default_value="", description="The deployment. Empty is the demo's."),
            DeclareLaunchArgument("output_dir", default_value="incidents", description="Where the bundle goes."),
            DeclareLaunchArgument(
                "profile", default_value="demo", description="The demo's profile, or an edited copy."
            ),
            DeclareLaunchArgument("namespace", default_value="", description="For the nodes, their topics and clock."),
            DeclareLaunchArgument(
                "domain",
                default_value="42",
                choices=[str(domain) for domain in DOMAINS],
                description="The DDS domain, on this machine only. Give each demo its own, or a namespace.",
            ),
            *(UnsetEnvironmentVariable(name) for name in OUTWARD_SETTINGS),
            SetEnvironmentVariable("ROS_DOMAIN_ID", LaunchConfiguration("domain")),
            SetEnvironmentVariable("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST"),
            # Humble knows only this one, and later distributions warn of it.
            SetEnvironmentVariable("ROS_LOCALHOST_ONLY", "1", condition=IfCondition(ON_HUMBLE)),
            node("recorder", output_dir=text("output_dir"), use_sim_time=True),
            node("authority", lockstep=True),
            node("controller", fault=text("fault"), deploy=text("deploy")),
            node("simulator", fault=text("fault"), deploy=text("deploy")),
        ]
    )
