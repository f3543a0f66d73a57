"""The six rollback results, from synthetic post-windows."""

import math

import pytest

from g1_flight_recorder.cdr.encode import encode, header
from support.rig import IMU, TICK_NS, Rig, S

pytestmark = pytest.mark.slow

COMMANDS = {"topic": "/joint_command", "type": "g1_flight_recorder/JointCommand"}
ACKS = {"topic": "/actuator_ack", "type": "g1_flight_recorder/ActuatorAck"}
STIFF, LIMP = [40.0] * 4, [0.0] * 4


def result(tmp_path, tilt, *, revoke=True, acked_kp=LIMP, sent_kp=LIMP, channels=(IMU, COMMANDS, ACKS)):
    rig = Rig(tmp_path, channels=channels, pre_window_s=0.5)
    t0_ns = rig.now_ns + S

    def tick():
        after = rig.now_ns > t0_ns
        half = tilt((rig.now_ns - t0_ns) / S) / 2 if after else 0
        known = {"header": header(rig.now_ns), "tick": rig.now_ns // TICK_NS, "kd": [3.0] * 4}
        rig.publish(
            "/imu",
            encode("sensor_msgs/Imu", header=known["header"], orientation={"x": math.sin(half), "w": math.cos(half)}),
        )
        rig.publish(
            "/joint_command", encode("JointCommand", **known, source=3 if after else 2, kp=sent_kp if after else STIFF)
        )
        if ACKS in channels and (acked_kp or not after):
            rig.publish("/actuator_ack", encode("ActuatorAck", **known, kp=acked_kp if after else STIFF))

    rig.run(1, tick)
    if revoke:
        rig.publish(
            "/authority", encode("Authority", header=header(t0_ns), changed_ns=t0_ns, epoch=2, state=2, fallback="damp")
        )
    rig.freeze()
    rollback = rig.finish(tick).manifest.rollback
    return rollback.result, rollback.inferred


@pytest.mark.parametrize(
    ("expected", "tilt", "options"),
    [
        ("settled_upright", lambda s: 0.1 + 0.05 * math.sin(6 * s), {}),
        ("settled_fallen", lambda s: min(2 * s, 1.55), {}),
        ("still_diverging", lambda s: 0.6 * s, {}),
        ("still_diverging", lambda s: max(s - 1.5, 0) * 0.8, {}),
        ("not_followed", lambda s: 0.1, {"acked_kp": STIFF}),
        ("no_ack", lambda s: 0.1, {"acked_kp": None}),
        ("not_attempted", lambda s: 1.55, {"revoke": False, "sent_kp": STIFF, "acked_kp": STIFF}),
    ],
)
def test_the_post_window_tells_the_results_apart(tmp_path, expected, tilt, options):
    assert result(tmp_path, tilt, **options) == (expected, False)


def test_damping_by_a_controller_that_knows_nothing_of_us_is_inferred(tmp_path):
    assert result(tmp_path, lambda s: 1.55, revoke=False, channels=(IMU, COMMANDS)) == ("settled_fallen", True)
