"""Reads ordinary recordings: whatever rosbag2 or another MCAP writer left behind, without changing it."""
