# The real Unitree H1. docs/robots.md explains this file. To change it, make a copy.
# Nothing is published to the robot. The guards only trigger recordings.
pre_window_s: 3.0
post_window_s: 2.0

robot: {name: h1, tap: true}

# Best effort throughout, so that a recorder that hangs can never hold one of the robot's publishers back.
channels:
  - topic: /lowstate
    type: unitree_go/msg/LowState
    rate_hz: 500
    max_bytes: 7 MB      # Enough for 1.25 kHz, since Unitree's simulator sends at 1 kHz.
    best_effort: true
    units:
      tick: ms
      imu_state.gyroscope: rad/s
      imu_state.accelerometer: m/s^2
      motor_state.q: rad
      motor_state.dq: rad/s
      motor_state.tau_est: N m
      motor_state.temperature: degC

  # Commands have no rate here: controllers send at anything from 50 Hz to 1 kHz, and only while they run.
  - topic: /lowcmd
    type: unitree_go/msg/LowCmd
    max_bytes: 4.5 MB
    best_effort: true
    optional: true
    units:
      motor_cmd.q: rad
      motor_cmd.dq: rad/s
      motor_cmd.tau: N m
      motor_cmd.kp: N m/rad
      motor_cmd.kd: N m s/rad

  # Sent only while the remote is in use. /lowstate has its buttons too.
  - {topic: /wirelesscontroller, type: unitree_go/msg/WirelessController, max_bytes: 400 kB, best_effort: true, optional: true}

  # These come from a tap in your controller, if it has one. See docs/controller.md.
  - {topic: /policy_step, type: g1_flight_recorder/msg/PolicyStep, max_bytes: 2 MB, optional: true}
  - {topic: /controller_event, type: g1_flight_recorder/msg/GuardEvent, max_bytes: 200 kB, optional: true}

# In shadow mode a guard that trips only saves an incident, and never stops a policy.
authority: {mode: shadow}

guards:
  stale_sensor: {limit_s: 0.2}
  deadline_miss: {limit_s: 0.1}
  non_finite: {}
  command_envelope: {margin_rad: 1.5}   # A policy aims past a joint's limit to get torque there.
  ownership_conflict: {max_publishers: 1}
  lease_expired: {}

  # Odometry stops when the built-in controller is released, so these two are always shown as unavailable.
  base_height: {lacks_input: true}
  lateral_velocity: {lacks_input: true}

  # Set this to the buttons that stop your controller. unitree_rl_gym uses select.
  human_stop: {chord: L2+B}
  # Saves the last seconds. Choose buttons that neither the firmware nor your controller uses.
  save_button: {chord: F1}

  # Unitree advises limits only for the G1, so these are the G1's. joint_speed is the fastest motor's rating.
  base_tilt: {limit: 1.0, hysteresis: 0.2}
  joint_speed: {limit: 23, hysteresis: 2}
  gyro: {limit: 6, hysteresis: 1}
  casing_temperature: {limit: 85, hysteresis: 5}
