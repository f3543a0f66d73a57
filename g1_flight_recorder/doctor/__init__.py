"""The check before a run: what `g1-incident doctor` makes of what it has received. Nothing here is public."""
