# The simulated G1 of `g1-incident demo`.
pre_window_s: 3.0
post_window_s: 2.0
slack_s: 2.0   # The simulator doesn't wait for a recorder that a busy machine holds up.

robot: {name: g1_29dof, hardware_revision: mujoco}

channels:
  - {topic: /imu, type: sensor_msgs/msg/Imu, rate_hz: 500, max_bytes: 1.5 MB}
  - {topic: /joint_states, type: sensor_msgs/msg/JointState, rate_hz: 500, max_bytes: 5 MB}
  - {topic: /odom, type: nav_msgs/msg/Odometry, rate_hz: 50, max_bytes: 300 kB}
  - {topic: /foot_contacts, type: g1_flight_recorder/msg/FootContacts, rate_hz: 50, max_bytes: 100 kB}
  - {topic: /stop_button, type: std_msgs/msg/Bool, max_bytes: 100 kB}
  - {topic: /policy_step, type: g1_flight_recorder/msg/PolicyStep, rate_hz: 50, max_bytes: 800 kB}
  # No rate: a second controller may add its own commands.
  - {topic: /joint_command, type: g1_flight_recorder/msg/JointCommand, max_bytes: 800 kB}
  - {topic: /actuator_ack, type: g1_flight_recorder/msg/ActuatorAck, rate_hz: 50, max_bytes: 800 kB}
  - {topic: /controller_event, type: g1_flight_recorder/msg/GuardEvent, max_bytes: 200 kB}
  - {topic: /keyframe, type: g1_flight_recorder/msg/Keyframe, rate_hz: 10, max_bytes: 500 kB}

authority: {mode: active, owner: g1_walk, lease_s: 0.2}

guards:
  stale_sensor: {limit_s: 0.2, topics: [/imu, /joint_states, /odom]}
  deadline_miss: {limit_s: 0.07}
  non_finite: {}
  command_envelope:
    margin_rad: 1.5   # A policy aims past a joint's limit to get torque there.
    joints:
      left_shoulder_pitch_joint: [-0.8, 1.2]
      right_shoulder_pitch_joint: [-0.8, 1.2]
  base_height: {limit: 0.45, hysteresis: 0.1}
  base_tilt: {limit: 0.785, hysteresis: 0.2}
  lateral_velocity: {limit: 1.5, hysteresis: 0.5, debounce_s: 0.2}
  ownership_conflict: {}
  lease_expired: {}
  human_stop: {topic: /stop_button}
