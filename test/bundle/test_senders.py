"""What the manifest says of messages that came late."""

import pytest

from g1_flight_recorder.bundle.incident import Sender
from g1_flight_recorder.cdr.encode import encode
from support.rig import IMU, MS, Rig, imu

CAMERA = {"topic": "/camera", "type": "std_msgs/String", "max_bytes": "1 MB"}
LATE = "Of the messages of /imu, 1 came up to 0.30 s late."


@pytest.mark.parametrize(
    ("delay_ns", "cameras_process", "expected"),
    [(50 * MS, "imu", []), (300 * MS, "other", [(LATE, False)]), (300 * MS, "imu", [(LATE, True)])],
)
def test_a_late_message_is_remarked_on_with_a_camera_of_its_own_process(tmp_path, delay_ns, cameras_process, expected):
    rig = Rig(tmp_path, sim=False, channels=[IMU, CAMERA], pre_window_s=0.2, post_window_s=0.1)
    for topic, process in (("/imu", "imu"), ("/camera", cameras_process)):
        rig.capture.run.channels[topic].senders = (Sender(number=1, participant=process),)
    rig.run(0.4)
    rig.publish("/camera", encode("std_msgs/String", data="x" * 200_000))
    rig.publish("/imu", imu(rig.now_ns))
    payload, receive_ns, send_ns, *numbers = rig.batches[0].pop()
    rig.batches[0].append((payload, receive_ns, send_ns - delay_ns, *numbers))
    rig.drain()
    rig.freeze()
    remarks = rig.finish().manifest.remarks
    assert [(text[: len(LATE)], "The same process publishes /camera" in text) for text in remarks] == expected
