"""bundle-format.md, followed from top to bottom. support/reader.py says how."""

import re
from pathlib import Path


def test_bundle_format(reader):
    reader.run("g1-incident demo")
    reader.run("g1-incident pin BUNDLE")
    listed = re.findall(r"^ +(\S+) +\w", reader.take(""), re.MULTILINE)
    found = [path.name for path in reader.bundle.iterdir()] + [".policies/<sha256>/", ".pins/<id>"]
    assert sorted(listed) == sorted(found)
    assert Path("incidents/.pins", reader.bundle.name).exists() and list(Path("incidents/.policies").glob("?" * 64))
    reader.read()
    assert reader.names["tilt"].unit == "rad"
