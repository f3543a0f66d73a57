"""A commit and a check hold no copy of the messages on Python's heap."""

import tracemalloc

import numpy as np
import pytest

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.cdr.encode import encode
from support.recorder_services import ServiceRig
from support.rig import channel

pytestmark = pytest.mark.slow

CAMERA = {"topic": "/camera", "type": "sensor_msgs/CompressedImage", "rate_hz": 50, "max_bytes": "32 MB"}


def test_committing_and_verifying_allocate_a_fraction_of_the_incident(tmp_path):
    rig = ServiceRig(tmp_path, sim=False, channels=[CAMERA], post_window_s=0.1)
    frame = encode(CAMERA["type"], data=np.random.default_rng(0).integers(0, 256, 200_000))
    rig.run(3.2, lambda: rig.publish("/camera", frame))
    rig.freeze("fall")
    rig.run(0.1, lambda: rig.publish("/camera", frame))
    assert rig.service.durable
    tracemalloc.start()
    try:
        bundle = rig.finish()
        assert verify(bundle).ok
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert channel(bundle, "/camera").count == 155
    assert peak_bytes < 155 * len(frame) / 3
