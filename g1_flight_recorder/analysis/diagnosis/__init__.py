"""Why a robot fell: the view of an incident that every cause shares, the ranking, and the result."""
