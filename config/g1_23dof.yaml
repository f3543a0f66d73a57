# The real Unitree G1 with 23 joints. docs/real-robot.md explains this file. To change it, make a copy.
# Nothing is published to the robot. The guards only trigger recordings.
pre_window_s: 3.0
post_window_s: 2.0

robot: {name: g1_23dof, tap: true}

# Best effort throughout, so that a recorder that hangs can never hold one of the robot's publishers back.
channels:
  - topic: /lowstate
    type: unitree_hg/msg/LowState
    rate_hz: 1000        # Some robots send 500. `g1-incident doctor` measures it.
    max_bytes: 10.8 MB   # Enough for 1.25 kHz.
    best_effort: true
    frame: pelvis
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
    type: unitree_hg/msg/LowCmd
    max_bytes: 4.4 MB
    best_effort: true
    optional: true
    units: &command_units
      motor_cmd.q: rad
      motor_cmd.dq: rad/s
      motor_cmd.tau: N m
      motor_cmd.kp: N m/rad
      motor_cmd.kd: N m s/rad
  - {topic: /user_lowcmd, type: unitree_hg/msg/LowCmd, max_bytes: 4.4 MB, best_effort: true, optional: true, units: *command_units}
  - {topic: /arm_sdk, type: unitree_hg/msg/LowCmd, role: arm_command, max_rate_hz: 250, max_bytes: 1.2 MB, best_effort: true, optional: true, units: *command_units}

  - {topic: /secondary_imu, type: unitree_hg/msg/IMUState, frame: torso_link, max_bytes: 600 kB, best_effort: true, optional: true}
  - {topic: /lf/bmsstate, type: unitree_hg/msg/BmsState, pre_window_s: 60, max_rate_hz: 20, max_bytes: 400 kB, best_effort: true, optional: true, units: {soc: "%"}}
  # Sent only while the remote is in use. /lowstate has its buttons too.
  - {topic: /wirelesscontroller, type: unitree_go/msg/WirelessController, max_bytes: 400 kB, best_effort: true, optional: true}

  # These come from a tap in your controller, if it has one. See docs/controller.md.
  - {topic: /policy_step, type: g1_flight_recorder/msg/PolicyStep, max_bytes: 2 MB, optional: true}
  - {topic: /controller_event, type: g1_flight_recorder/msg/GuardEvent, max_bytes: 200 kB, optional: true}

  # Dex3 hands and a camera, where there are any. Their types are found from their publishers.
  - {topic: /dex3/left/state, max_rate_hz: 100, max_bytes: 700 kB, best_effort: true, optional: true}
  - {topic: /dex3/right/state, max_rate_hz: 100, max_bytes: 700 kB, best_effort: true, optional: true}
  - {topic: /dex3/left/cmd, max_rate_hz: 100, max_bytes: 200 kB, best_effort: true, optional: true}
  - {topic: /dex3/right/cmd, max_rate_hz: 100, max_bytes: 200 kB, best_effort: true, optional: true}
  - {topic: /camera/camera/color/image_raw/compressed, max_rate_hz: 5, max_bytes: 4 MB, best_effort: true, optional: true, sensitive: true}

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

  # The limits at which Unitree's SDK advises going passive.
  base_tilt: {limit: 1.0, hysteresis: 0.2}
  joint_speed: {limit: 10, hysteresis: 2}
  gyro: {limit: 6, hysteresis: 1}
  casing_temperature: {limit: 85, hysteresis: 5}
  winding_temperature: {limit: 120, hysteresis: 5}
  battery: {limit: 20, hysteresis: 3}
  motor_fault: {}
