"""Our build of Unitree's types stands in for the user's, and never takes their place."""

import json
import os
import subprocess
import sys

from support import unitree_types

ASK = """
import json, sys
from rclpy.serialization import serialize_message
from g1_flight_recorder.cdr.definitions import installed_definition
from g1_flight_recorder.nodes.transport.ros import message_class
kinds = {name: message_class(name) for name in ("unitree_hg/msg/LowState", "unitree_go/msg/LowState")}
found = [(sys.modules[kind.__module__].__file__, installed_definition(name).text) for name, kind in kinds.items()]
print(json.dumps([found, [len(serialize_message(kind())) for kind in kinds.values()]]))
"""


def ask(environment, folder):
    return json.loads(subprocess.check_output([sys.executable, "-c", ASK], env=environment, cwd=folder))


def test_ours_are_used_only_where_the_user_has_built_none(tmp_path):
    (tmp_path / "unitree_hg/msg").mkdir(parents=True)  # Sources, which Python takes for an empty package.
    ours, our_sizes = ask(os.environ, tmp_path)
    theirs, their_sizes = ask(unitree_types.with_types(os.environ), tmp_path)
    assert all("/lib/g1_flight_recorder/unitree_" in file and "#" not in text for file, text in ours)
    for (file, text), prefix in zip(theirs, unitree_types.prefixes(), strict=True):
        assert file.startswith(str(prefix)) and text.startswith("#")
    assert our_sizes == their_sizes
