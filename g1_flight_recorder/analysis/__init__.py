"""From a bundle to what went wrong first, and why. docs/analysis.md and docs/diagnose.md say what is public.

for onset in timeline("incidents/20261225T201608.123Z-7f3a").onsets:
    print(onset.time_s, onset.signal)
"""

from g1_flight_recorder.analysis.diagnosis.cause import Cause
from g1_flight_recorder.analysis.diagnosis.result import Diagnosis, diagnose
from g1_flight_recorder.analysis.onsets.onset import Onset
from g1_flight_recorder.analysis.onsets.order import Timeline, timeline

__all__ = ["Cause", "Diagnosis", "Onset", "Timeline", "diagnose", "timeline"]
