"""bags.md, followed from top to bottom. support/reader.py says how."""

from pathlib import Path

from g1_flight_recorder.bundle import list_bundles
from support.bags import write_mcap
from support.bundles import WALL_NS, wire_messages


def test_bags(reader):
    types = {"/lowstate": "unitree_hg/msg/LowState", "/lowcmd": "unitree_hg/msg/LowCmd"}
    write_mcap(
        Path("rosbag2_2026_12_25/run_0.mcap"), wire_messages(5, rate_hz=100, fall_from_s=3.2, start_ns=WALL_NS), types
    )
    write_mcap(Path("walk.mcap"), wire_messages(90, rate_hz=2, start_ns=WALL_NS), types)
    reader.read()
    assert [bundle.manifest.trigger.first_reason for bundle in list_bundles("incidents")[0]] == ["base_tilt", "manual"]
    assert [bundle.existed for bundle in reader.names["result"].bundles] == [True]
