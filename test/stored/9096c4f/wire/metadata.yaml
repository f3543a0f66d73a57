rosbag2_bagfile_information:
  version: 5
  storage_identifier: mcap
  starting_time:
    nanoseconds_since_epoch: 1798000009800031590
  duration:
    nanoseconds: 298268410
  message_count: 225
  topics_with_message_count:
  - topic_metadata:
      name: /recorded/lowstate
      type: unitree_hg/msg/LowState
      serialization_format: cdr
      offered_qos_profiles: ''
    message_count: 150
  - topic_metadata:
      name: /recorded/lowcmd
      type: unitree_hg/msg/LowCmd
      serialization_format: cdr
      offered_qos_profiles: ''
    message_count: 75
  - topic_metadata:
      name: /recorded/user_lowcmd
      type: unitree_hg/msg/LowCmd
      serialization_format: cdr
      offered_qos_profiles: ''
    message_count: 0
  - topic_metadata:
      name: /recorded/arm_sdk
      type: unitree_hg/msg/LowCmd
      serialization_format: cdr
      offered_qos_profiles: ''
    message_count: 0
  - topic_metadata:
      name: /recorded/secondary_imu
      type: unitree_hg/msg/IMUState
      serialization_format: cdr
      offered_qos_profiles: ''
    message_count: 0
  - topic_metadata:
      name: /recorded/lf/bmsstate
      type: unitree_hg/msg/BmsState
      serialization_format: cdr
      offered_qos_profiles: ''
    message_count: 0
  - topic_metadata:
      name: /recorded/wirelesscontroller
      type: unitree_go/msg/WirelessController
      serialization_format: cdr
      offered_qos_profiles: ''
    message_count: 0
  - topic_metadata:
      name: /recorded/policy_step
      type: g1_flight_recorder/msg/PolicyStep
      serialization_format: cdr
      offered_qos_profiles: ''
    message_count: 0
  - topic_metadata:
      name: /recorded/controller_event
      type: g1_flight_recorder/msg/GuardEvent
      serialization_format: cdr
      offered_qos_profiles: ''
    message_count: 0
  - topic_metadata:
      name: /recorded/guard_event
      type: g1_flight_recorder/msg/GuardEvent
      serialization_format: cdr
      offered_qos_profiles: ''
    message_count: 0
  - topic_metadata:
      name: /recorded/authority
      type: g1_flight_recorder/msg/Authority
      serialization_format: cdr
      offered_qos_profiles: ''
    message_count: 0
  - topic_metadata:
      name: /recorded/run_identity
      type: g1_flight_recorder/msg/RunIdentity
      serialization_format: cdr
      offered_qos_profiles: ''
    message_count: 0
  compression_format: ''
  compression_mode: ''
  relative_file_paths:
  - incident.mcap
  files:
  - path: incident.mcap
    starting_time:
      nanoseconds_since_epoch: 1798000009800031590
    duration:
      nanoseconds: 298268410
    message_count: 225
