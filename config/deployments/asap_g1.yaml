# ASAP's walking policy for the G1, with stepping switched on. It sees every joint and drives the legs.
# Its terms are sorted by their names there, and the four frames before the newest sit in the middle, newest first.
robot: g1_29dof
period_s: 0.02
default_pose: [-0.1, 0, 0, 0.3, -0.2, 0, -0.1, 0, 0, 0.3, -0.2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]
action_joints: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
action_scale: 0.25
action_clip: 100
target_limits: [[-2.5307, 2.8798], [-0.5236, 2.9671], [-2.7576, 2.7576], [-0.087267, 2.8798], [-0.87267, 0.5236],
  [-0.2618, 0.2618], [-2.5307, 2.8798], [-2.9671, 0.5236], [-2.7576, 2.7576], [-0.087267, 2.8798],
  [-0.87267, 0.5236], [-0.2618, 0.2618]]
held: {12: 0, 13: 0, 14: 0, 15: 0, 16: 0.3, 17: 0, 18: 1.0, 19: 0, 20: 0, 21: 0,
  22: 0, 23: -0.3, 24: 0, 25: 1.0, 26: 0, 27: 0, 28: 0}
kp: [100, 100, 100, 200, 20, 20, 100, 100, 100, 200, 20, 20, 400, 400, 400,
  90, 60, 20, 60, 4, 4, 0, 90, 60, 20, 60, 4, 4, 4]
kd: [2.5, 2.5, 2.5, 5, 0.2, 0.1, 2.5, 2.5, 2.5, 5, 0.2, 0.1, 5, 5, 5,
  2, 1, 0.4, 1, 0.2, 0.2, 0.2, 2, 1, 0.4, 1, 0.2, 0.2, 0.2]
command_source: other
history_start: zeros
terms:
  - {name: last_action}
  - {name: base_ang_vel, scale: 0.25}
  - {name: velocity_commands, columns: [2]}
  - {name: constant, params: &height {values: [0.78]}, scale: 2}
  - {name: velocity_commands, columns: [0, 1]}
  - {name: constant, params: &stepping {values: [1]}}
  - {name: gait_phase, params: &gait {period_s: 0.9}, columns: [1]}
  - {name: joint_pos_rel}
  - {name: joint_vel_rel, scale: 0.05}

  - {name: last_action, lags: &before [1, 2, 3, 4]}
  - {name: base_ang_vel, scale: 0.25, lags: *before}
  - {name: velocity_commands, columns: [2], lags: *before}
  - {name: constant, params: *height, scale: 2, lags: *before}
  - {name: velocity_commands, columns: [0, 1], lags: *before}
  - {name: constant, params: *stepping, lags: *before}
  - {name: gait_phase, params: *gait, columns: [1], lags: *before}
  - {name: joint_pos_rel, lags: *before}
  - {name: joint_vel_rel, scale: 0.05, lags: *before}
  - {name: projected_gravity, lags: *before}
  - {name: constant, params: &upper {values: [0, 0, 0, 0, 0.3, 0, 1, 0, 0, 0, 0, -0.3, 0, 1, 0, 0, 0]}, lags: *before}
  - {name: gait_phase, params: *gait, columns: [0], lags: *before}

  - {name: projected_gravity}
  - {name: constant, params: *upper}
  - {name: gait_phase, params: *gait, columns: [0]}
