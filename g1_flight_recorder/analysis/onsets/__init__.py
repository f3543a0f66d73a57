"""The timeline: the first time that each signal left its range, in order."""
