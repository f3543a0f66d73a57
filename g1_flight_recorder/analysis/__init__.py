"""From a bundle to what went wrong first, and why. docs/analysis.md and docs/diagnose.md say what is public.

for onset in timeline("incidents/20261225T201608.123Z-7f3a").onsets:
    print(onset.time_s, onset.signal)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from g1_flight_recorder.analysis.onsets.onset import Onset
from g1_flight_recorder.analysis.onsets.order import Timeline, timeline

if TYPE_CHECKING:
    from g1_flight_recorder.analysis.diagnosis.cause import Cause
    from g1_flight_recorder.analysis.diagnosis.result import Diagnosis, diagnose

__all__ = ["Cause", "Diagnosis", "Onset", "Timeline", "diagnose", "timeline"]


def __getattr__(name: str) -> Any:
    """Diagnosis is imported when it is asked for: it brings in policies and simulation, which a timeline can spare."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.diagnosis.result"), name)
