"""What the rigid body shows: foot forces, outside forces, slip and offsets. docs/rigid-body.md gives the limits.

1. `frames` smooths all signals alike and takes them at 50 Hz. Gaps, frozen sensors and times when the body is on the
   floor are left out.
2. `balance` gets the forces that the motion needed from MuJoCo's inverse dynamics. The accelerometer supplies gravity
   and the base's acceleration together, so the base's velocity is not needed. The motors' torques are subtracted, and
   so is whatever the standing feet, the joints' stops and links that touch each other can have given. What is left
   should be zero.
3. `checks` adds more that should be zero: the tilt of a flat sole that stands, the difference in height between
   standing feet, the acceleration by the IMU less that by the legs, and the difference from the torso's IMU.
4. `fit` allows for what differs in any real robot: masses, torque constants, rotor inertia, gear friction, small
   offsets, the accelerometer's bias and place, and lags of a few milliseconds.
5. `search` lets every explanation compete for what is left, each with its best start. The best is taken, and the
   search is repeated. A slope is one of the competitors, and is no cause.
6. `feet` reads trips and slips last, from the feet's corrected forces and velocities. Legs that hit each other are no
   trip, as far as the model's shapes show the contact.

The least sizes follow the robot's weight and its motors' limits, and rise in a noisy recording.
"""
