"""The diagnosis is never told the demo's fault."""

import pytest

from g1_flight_recorder.analysis import diagnose
from g1_flight_recorder.analysis.diagnosis.text import describe
from g1_flight_recorder.sim.faults import FAULTS
from support.demos import computed_bundle

CAUSES = {
    "push": ("push", None),
    "weak-knee": ("weak_motor", "left_knee_joint"),
    "sensor-delay": ("sensor_latency", None),
    "sensor-dropout": ("sensor_dropout", None),
    "policy-stall": ("controller_stall", None),
    "nan-action": ("non_finite", None),
    "arm-runaway": ("command_out_of_range", "left_shoulder_pitch_joint"),
    "second-controller": ("second_controller", None),
}
# Nothing is wrong with these robots, so the diagnosis can only say what stopped them.
GUARDS = {"link-loss": ([], "lease_expired"), "stop-button": (["unknown"], "human_stop")}


@pytest.mark.parametrize("fault", [name for name in FAULTS if name != "none"])
def test_each_fault_is_the_only_cause(fault, tmp_path_factory):
    found = diagnose(computed_bundle(tmp_path_factory, fault))
    if fault in CAUSES:
        assert [(cause.name, cause.joint) for cause in found.causes] == [CAUSES[fault]]
    else:
        assert [cause.name for cause in found.causes] == GUARDS[fault][0]
        assert GUARDS[fault][1] in " ".join(describe(found))
