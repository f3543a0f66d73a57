"""real-robot.md, followed from top to bottom. support/reader.py says how."""

import configparser
import shutil
import subprocess
from pathlib import Path

from support.not_run import launch_arguments


def test_real_robot(reader):
    reader.statuses = {"g1-incident doctor": [1]}
    unit = configparser.ConfigParser()
    unit.read_string(text := reader.take("ini"))
    assert "/lowstate" in reader.outputs["g1-incident doctor --profile g1_29dof"]
    # Nothing installs the service. It can write only to its state directory.
    out = Path(launch_arguments(unit["Service"]["ExecStart"])["output_dir"])
    assert out.parent == Path("/var/lib", unit["Service"]["StateDirectory"])
    if shutil.which("systemd-analyze"):
        Path("g1.service").write_text(text)
        said = subprocess.run(["systemd-analyze", "verify", "./g1.service"], capture_output=True, text=True, check=True)
        assert "g1.service" not in said.stderr
    reader.read()
