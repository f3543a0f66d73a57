"""The `g1-state` program. Each public module here is one command."""

from g1_common.program import Program

HELP = """Fold recorded demos into start states, and check that they restore.

Exits with 0 if all is well, 1 if a check found something, and 2 for a bad call or unusable input.

\b
Examples:
  g1-state fold episode.hdf5 --seconds 4.5 --out start.hdf5
  g1-state inspect start.hdf5
"""

main = Program("g1-state", __name__, HELP)
