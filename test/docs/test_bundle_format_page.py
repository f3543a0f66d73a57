"""bundle-format.md, followed from top to bottom. support/reader.py says how."""

import re
from pathlib import Path

from g1_flight_recorder.bundle.control_time import CONTROL_DIR
from g1_flight_recorder.bundle.labels import LABEL_DIR
from g1_flight_recorder.bundle.policy_store import DEPLOYMENT_DIR


def test_bundle_format(reader):
    reader.run("g1-incident demo")
    reader.run("g1-incident pin BUNDLE")
    listed = re.findall(r"^ +(\S+) +\w", reader.take(""), re.MULTILINE)
    found = [path.name for path in reader.bundle.iterdir()] + [".policies/<sha256>/", ".pins/<id>"]
    found += [f"{LABEL_DIR}/<id>.json", f"{CONTROL_DIR}/", f"{DEPLOYMENT_DIR}/"]
    assert sorted(listed) == sorted(found)
    assert Path("incidents/.pins", reader.bundle.name).exists() and list(Path("incidents/.policies").glob("?" * 64))
    reader.read()
    assert reader.names["tilt"].unit == "rad"
