"""ROS messages to and from bytes, with no ROS."""
