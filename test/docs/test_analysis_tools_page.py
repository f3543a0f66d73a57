"""analysis-tools.md, followed from top to bottom. support/reader.py says how."""

import shutil
from pathlib import Path

from rosbags.rosbag2 import StoragePlugin, Writer

from g1_flight_recorder.bundle import list_bundles
from support.bundles import WALL_NS, definition, wire_messages


def test_analysis_tools(reader):
    reader.run("g1-incident demo")
    types = {"/lowstate": "unitree_hg/msg/LowState", "/lowcmd": "unitree_hg/msg/LowCmd"}
    bags = {
        "rosbag2_2026_12_25": wire_messages(5, rate_hz=100, fall_from_s=3.2, start_ns=WALL_NS),
        "walk": wire_messages(90, rate_hz=2, start_ns=WALL_NS),
    }
    for name, messages in bags.items():
        with Writer(name, version=8, storage_plugin=StoragePlugin.MCAP) as bag:
            connections = {
                topic: bag.add_connection(topic, kind, msgdef=definition(kind), rihs01="RIHS01_" + "0" * 64)
                for topic, kind in types.items()
            }
            for topic, payload, time_ns in messages:
                bag.write(connections[topic], time_ns, payload)
    shutil.move("walk/walk.mcap", ".")
    reader.read()
    assert reader.names["joints"].values.shape[1] == len(reader.names["joints"].labels) == 29
    assert Path("ticks.parquet").exists() and Path("tables/onsets.csv").exists()
    cut = [bundle.manifest for bundle in list_bundles("incidents")[0] if bundle.manifest.origin.kind == "cut"]
    assert sorted(manifest.trigger.first_reason for manifest in cut) == ["base_tilt", "manual"]
