# The walking policies of holosoma for the G1, one of which the demo runs. Its terms are sorted by their names there.
# Gains in the model's metadata replace these.
robot: g1_29dof
period_s: 0.02
default_pose: [-0.312, 0, 0, 0.669, -0.363, 0, -0.312, 0, 0, 0.669, -0.363, 0, 0, 0, 0,
  0.2, 0.2, 0, 0.6, 0, 0, 0, 0.2, -0.2, 0, 0.6, 0, 0, 0]
action_scale: 0.25
kp: [40.179238471, 99.098427777, 40.179238471, 99.098427777, 28.501246196, 28.501246196,
  40.179238471, 99.098427777, 40.179238471, 99.098427777, 28.501246196, 28.501246196,
  40.179238471, 28.501246196, 28.501246196,
  14.250623098, 14.250623098, 14.250623098, 14.250623098, 14.250623098, 16.778327481, 16.778327481,
  14.250623098, 14.250623098, 14.250623098, 14.250623098, 14.250623098, 16.778327481, 16.778327481]
kd: [2.557889765, 6.308801854, 2.557889765, 6.308801854, 1.814445687, 1.814445687,
  2.557889765, 6.308801854, 2.557889765, 6.308801854, 1.814445687, 1.814445687,
  2.557889765, 1.814445687, 1.814445687,
  0.907222843, 0.907222843, 0.907222843, 0.907222843, 0.907222843, 1.068141502, 1.068141502,
  0.907222843, 0.907222843, 0.907222843, 0.907222843, 0.907222843, 1.068141502, 1.068141502]
command_source: other
terms:
  - {name: last_action}
  - {name: base_ang_vel, scale: 0.25}
  - {name: velocity_commands, columns: [2, 0, 1]}
  # A phase for each foot. Both feet are in stance while the command is zero.
  - name: gait_phase
    params: &gait {period_s: 1.0, offsets: [0, 0.5], standing_below: 0.01, standing_phase: 0.5}
    columns: [2, 3]
  - {name: joint_pos_rel}
  - {name: joint_vel_rel, scale: 0.05}
  - {name: projected_gravity}
  - {name: gait_phase, params: *gait, columns: [0, 1]}
