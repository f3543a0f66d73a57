"""ROS shells around the fold and the lanes."""
