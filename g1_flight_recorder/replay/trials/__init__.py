"""Start states from an incident, and trials of a policy from them."""
