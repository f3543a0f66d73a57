"""ROS shells around the fold and the lanes, and the start-up that every node of both packages shares."""
