# The G1's joystick policy of MuJoCo Playground. It needs the base's linear velocity, so it runs only in simulation.
robot: g1_29dof
period_s: 0.02
default_pose: [-0.312, 0, 0, 0.669, -0.363, 0, -0.312, 0, 0, 0.669, -0.363, 0, 0, 0, 0.073,
  0.2, 0.2, 0, 0.6, 0, 0, 0, 0.2, -0.2, 0, 0.6, 0, 0, 0]
action_scale: 0.5
kp: [75, 75, 75, 75, 20, 2, 75, 75, 75, 75, 20, 2, 75, 75, 75, 75, 75, 75, 75, 2, 2, 2, 75, 75, 75, 75, 2, 2, 2]
kd: [2, 2, 2, 2, 1, 0.2, 2, 2, 2, 2, 1, 0.2, 2, 2, 2, 2, 2, 2, 2, 0.2, 0.2, 0.2, 2, 2, 2, 2, 0.2, 0.2, 0.2]
command_source: other
terms:
  - {name: base_lin_vel}
  - {name: base_ang_vel}
  - {name: projected_gravity}
  - {name: velocity_commands}
  - {name: joint_pos_rel}
  - {name: joint_vel_rel}
  - {name: last_action}
  - {name: gait_phase, params: {period_s: 0.6666666666666666, offsets: [0, 0.5]}, columns: [2, 3, 0, 1]}
