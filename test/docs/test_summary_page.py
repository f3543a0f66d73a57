"""summary.md, followed from top to bottom. support/reader.py says how."""

import json
import re
from pathlib import Path

from g1_flight_recorder.analysis.summary.joints import OF_A_JOINT, OF_THE_ROBOT
from g1_flight_recorder.analysis.summary.ranges import QUANTITIES
from support.bundles import wire_bundle
from support.pages import blocks_of, text_of


def test_summary(reader, test_data):
    reader.bundle = wire_bundle(Path("incidents"))
    Path("policies").mkdir()
    for name, policy in (("walk_a", "unitree_rl_lab"), ("walk_b", "unitree_rl_mjlab")):
        Path("policies", name).symlink_to(test_data / "policies" / policy)
    Path("randomization.json").write_text(blocks_of("summary.md")[-1].text)
    assert list(json.loads(reader.take("json"))) == [each.key for each in QUANTITIES]
    _, summary, _, ranges = reader.outputs.values()
    assert re.search(r"weak_motor at left_knee_joint +1 +1 +ada", summary)
    assert re.search(r"effective kp .* 0.9 to 1.1", ranges)
    assert Path("week-reports", f"{reader.bundle.name}.html").is_file()


def test_the_page_has_each_measures_least_change():
    for each in (*OF_A_JOINT, *OF_THE_ROBOT):
        least = f"{each.least_change * each.scale:g} {each.unit.replace('%', 'points')}"
        assert re.search(rf"`{each.key}`.*\| {least} \|", text_of("summary.md"))
