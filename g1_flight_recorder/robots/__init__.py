"""What is known of each robot."""
