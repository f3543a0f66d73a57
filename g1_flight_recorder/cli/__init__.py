"""The `g1-incident` program. Each public module here is one command."""

from g1_common.program import Program

HELP = """Record a legged robot's falls, say why they happened, and test a fix.

The exit status is 0 if all is well, 1 if a check found something, and 2 for a bad call or unusable input.

\b
Examples:
  g1-incident diagnose my_bag --deploy my_policy
  g1-incident record --profile g1_29dof
  g1-incident demo
"""

JOBS = {
    "Explain a fall, and test a fix": ("diagnose", "try-policy", "report", "timeline", "replay", "demo"),
    "Check what was deployed": ("parity", "compare"),
    "Record": ("record", "doctor", "freeze", "rearm", "cut"),
    "Look after many incidents": ("summary", "ls", "label", "pin", "verify"),
    "Take incidents to other tools and to training": ("view", "export", "catalog", "start-state", "ranges"),
}

main = Program("g1-incident", __name__, HELP, JOBS)
