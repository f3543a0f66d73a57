"""The recorder as a library: bundles from any Python loop, with no ROS. docs/library.md shows its use.

The wrapper for environments is `record_incidents` in `gym`, and the reset event is `reset_to_start_states` in `resets`.
"""

from g1_flight_recorder.embedded.names import RecorderError
from g1_flight_recorder.embedded.output import SavedIncident
from g1_flight_recorder.embedded.recorder import Recorder
from g1_flight_recorder.embedded.sampling import Sampling
from g1_flight_recorder.safety.tap.identity import Policy

__all__ = ["Policy", "Recorder", "RecorderError", "Sampling", "SavedIncident"]
