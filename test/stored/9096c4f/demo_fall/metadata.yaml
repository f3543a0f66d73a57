rosbag2_bagfile_information:
  version: 5
  storage_identifier: mcap
  starting_time:
    nanoseconds_since_epoch: 4354000001
  duration:
    nanoseconds: 1205999999
  message_count: 1619
  topics_with_message_count:
  - topic_metadata:
      name: /recorded/imu
      type: sensor_msgs/msg/Imu
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 2\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 603
  - topic_metadata:
      name: /recorded/joint_states
      type: sensor_msgs/msg/JointState
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 2\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 603
  - topic_metadata:
      name: /recorded/odom
      type: nav_msgs/msg/Odometry
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 2\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 61
  - topic_metadata:
      name: /recorded/foot_contacts
      type: g1_flight_recorder/msg/FootContacts
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 2\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 61
  - topic_metadata:
      name: /recorded/stop_button
      type: std_msgs/msg/Bool
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 2\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 61
  - topic_metadata:
      name: /recorded/policy_step
      type: g1_flight_recorder/msg/PolicyStep
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 2\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 61
  - topic_metadata:
      name: /recorded/joint_command
      type: g1_flight_recorder/msg/JointCommand
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 2\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 61
  - topic_metadata:
      name: /recorded/actuator_ack
      type: g1_flight_recorder/msg/ActuatorAck
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 2\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 61
  - topic_metadata:
      name: /recorded/controller_event
      type: g1_flight_recorder/msg/GuardEvent
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 2\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 0
  - topic_metadata:
      name: /recorded/keyframe
      type: g1_flight_recorder/msg/Keyframe
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 2\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 12
  - topic_metadata:
      name: /recorded/guard_event
      type: g1_flight_recorder/msg/GuardEvent
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 2\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 2
  - topic_metadata:
      name: /recorded/authority
      type: g1_flight_recorder/msg/Authority
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 1\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 32
  - topic_metadata:
      name: /recorded/run_identity
      type: g1_flight_recorder/msg/RunIdentity
      serialization_format: cdr
      offered_qos_profiles: "- history: 3\n  depth: 0\n  reliability: 1\n  durability:\
        \ 1\n  deadline: {sec: 9223372036, nsec: 854775807}\n  lifespan: {sec: 9223372036,\
        \ nsec: 854775807}\n  liveliness: 1\n  liveliness_lease_duration: {sec: 9223372036,\
        \ nsec: 854775807}\n  avoid_ros_namespace_conventions: false"
    message_count: 1
  compression_format: ''
  compression_mode: ''
  relative_file_paths:
  - incident.mcap
  files:
  - path: incident.mcap
    starting_time:
      nanoseconds_since_epoch: 4354000001
    duration:
      nanoseconds: 1205999999
    message_count: 1619
