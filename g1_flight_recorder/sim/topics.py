"""The topics of the simulated system. None is a topic of the real G1."""

from g1_flight_recorder.cdr.encode import type_name

FROM_SIMULATOR = {
    "/imu": "sensor_msgs/Imu",
    "/joint_states": "sensor_msgs/JointState",
    "/odom": "nav_msgs/Odometry",
    "/foot_contacts": "FootContacts",
    "/stop_button": "std_msgs/Bool",
    "/actuator_ack": "ActuatorAck",
    "/keyframe": "Keyframe",
}
FROM_CONTROLLER = {
    "/joint_command": "JointCommand",
    "/policy_step": "PolicyStep",
    "/controller_event": "GuardEvent",
    "/run_identity": "RunIdentity",
}
FROM_AUTHORITY = {"/authority": "Authority", "/guard_event": "GuardEvent"}

TYPES = {topic: type_name(name) for topic, name in (FROM_SIMULATOR | FROM_CONTROLLER | FROM_AUTHORITY).items()}
