"""The `g1-incident` program. Each public module here is one command."""

from g1_common.program import Program

HELP = """Record, verify and understand a legged robot's incidents.

Exits with 0 if all is well, 1 if a check found something, and 2 for a bad call or unusable input.

\b
Examples:
  g1-incident demo
  g1-incident timeline incidents
"""

main = Program("g1-incident", __name__, HELP)
