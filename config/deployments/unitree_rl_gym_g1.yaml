# unitree_rl_gym's deploy_real.py on the G1. The policy drives the legs and has an LSTM; waist and arms are held.
robot: g1_29dof
period_s: 0.02
paced: false
joints: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
default_pose: [-0.1, 0, 0, 0.3, -0.2, 0, -0.1, 0, 0, 0.3, -0.2, 0]
action_scale: 0.25
held: {12: 0, 13: 0, 14: 0, 15: 0, 16: 0, 17: 0, 18: 0, 19: 0, 20: 0, 21: 0,
  22: 0, 23: 0, 24: 0, 25: 0, 26: 0, 27: 0, 28: 0}
kp: {0: 100, 1: 100, 2: 100, 3: 150, 4: 40, 5: 40, 6: 100, 7: 100, 8: 100, 9: 150, 10: 40, 11: 40,
  12: 300, 13: 300, 14: 300, 15: 100, 16: 100, 17: 50, 18: 50, 19: 20, 20: 20, 21: 20,
  22: 100, 23: 100, 24: 50, 25: 50, 26: 20, 27: 20, 28: 20}
kd: {0: 2, 1: 2, 2: 2, 3: 4, 4: 2, 5: 2, 6: 2, 7: 2, 8: 2, 9: 4, 10: 2, 11: 2,
  12: 3, 13: 3, 14: 3, 15: 2, 16: 2, 17: 2, 18: 2, 19: 1, 20: 1, 21: 1,
  22: 2, 23: 2, 24: 2, 25: 2, 26: 1, 27: 1, 28: 1}
stick_scale: [0.8, 0.5, 1.57]
command_ranges: [[-0.8, 0.8], [-0.5, 0.5], [-1.57, 1.57]]
terms:
  - {name: base_ang_vel, scale: 0.25}
  - {name: projected_gravity}
  - {name: velocity_commands, scale: [2.0, 2.0, 0.25]}
  - {name: joint_pos_rel}
  - {name: joint_vel_rel, scale: 0.05}
  - {name: last_action}
  - {name: gait_phase, params: {period_s: 0.8, first_tick: 1}}
