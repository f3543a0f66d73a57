"""The recorder and its writer run all day beside a controller, so they load and hold only what they need."""

import subprocess
import sys
import tracemalloc

import pytest

from g1_flight_recorder import bundle
from g1_flight_recorder.nodes._doubles import Doubles
from g1_flight_recorder.recorder.history import History

LIBRARIES = "scipy rosbags h5py rich click jinja2 matplotlib pyarrow mujoco onnx onnxruntime torch rclpy cyclonedds"
OURS = "analysis cli convert doctor embedded policy replay sim"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("modules", "also_unwanted"),
    [
        (["nodes.recorder", "nodes.authority", "nodes.transport.dds"], ["mcap", "g1_flight_recorder.bundle.gates"]),
        (["recorder.writer_process"], ["g1_flight_recorder.nodes"]),
    ],
)
def test_what_is_not_imported(modules, also_unwanted):
    code = "".join(f"import g1_flight_recorder.{module}\n" for module in modules)
    code += "import sys, g1_flight_recorder.profile as p; p.load_profile('g1_29dof'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    unwanted = {*LIBRARIES.split(), *(f"g1_flight_recorder.{name}" for name in OURS.split()), *also_unwanted}
    assert "numpy" in loaded
    assert not unwanted & set(loaded)


def test_the_bundle_package_still_gives_its_names():
    assert [getattr(bundle, name).__name__ for name in bundle.__all__] == bundle.__all__
    assert not hasattr(bundle, "read_manifest")


def test_the_history_and_the_check_for_doubles_hold_no_object_for_each_message():
    history, doubles, count = History(1 << 30), Doubles(10_000), 10_000
    tracemalloc.start()
    try:
        for first in range(0, count, 50):
            times_ns = range(10**15 + first, 10**15 + first + 50)
            history.append(first, [(0, time_ns) for time_ns in times_ns], bytes(5000))
            doubles.drop([(b"", time_ns, time_ns, time_ns, 0) for time_ns in times_ns])
        held_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert history.span_ns() == count - 1
    assert held_bytes < 50 * count


def test_a_double_of_a_message_from_before_the_second_subscription_is_dropped():
    doubles, samples = Doubles(4), [(b"", number, number, number, 0) for number in range(1, 13)]
    assert [doubles.drop([sample]) for sample in samples[:10]] == [[sample] for sample in samples[:10]]
    doubles.expect()
    assert doubles.drop(samples[6:]) == samples[10:]
    doubles.expect()
    assert doubles.drop(samples[8:]) == []
