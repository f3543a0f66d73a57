"""An installed copy with no ROS records a G1's fall on plain DDS and diagnoses it, for .ci/install.sh and onboard.sh.

    scripts/in-env env --chdir test python -m support.installed_dds FOLDER PROGRAM...

PROGRAM is the words that start that copy's g1-incident. It works in FOLDER, and sees nothing of this environment.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import yaml

from g1_flight_recorder.bundle import list_bundles
from g1_flight_recorder.loopback import claim_domain
from g1_flight_recorder.resources import share_dir
from support import cyclone
from support.g1_run import g1_run

PATIENCE_S = 1200  # Under emulation, a program is some twenty times slower.
ON_LO = ("--interface", "lo")


def start(*arguments, **options):
    environment = {"PATH": os.defpath, "HOME": os.getcwd(), "ROS_DOMAIN_ID": os.environ["ROS_DOMAIN_ID"]}
    return subprocess.Popen([*sys.argv[2:], *map(str, arguments)], env=environment, text=True, **options)


def result(*arguments, statuses=(0,)):
    with start(*arguments, "--json", stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
    assert process.returncode in statuses, f"{arguments} gave {process.returncode}:\n{output}"
    return json.loads(output)


def wait_for(recorder, condition):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert recorder.poll() is None and time.monotonic() < deadline_s, Path("log").read_text()
        time.sleep(0.2)
    return found


def record_a_fall():
    """Only the tilt is guarded, since a slow computer would trip the guards on timing."""
    profile = yaml.safe_load((share_dir("config") / "g1_29dof.yaml").read_text())
    profile |= {"pre_window_s": 2, "post_window_s": 0.3, "guards": {"base_tilt": {"limit": 1.0}}}
    profile["channels"][0]["max_bytes"] = "60 MB"
    Path("lab.yaml").write_text(yaml.safe_dump(profile))
    Path("incidents").mkdir()
    np.savez("run.npz", **g1_run())
    with (
        Path("log").open("w") as log,
        cyclone.start("robot", "run.npz") as robot,
        start("record", "--profile", "lab.yaml", *ON_LO, stdout=log, stderr=log) as recorder,
    ):
        try:
            for ready in ("To freeze", "Granted"):
                wait_for(recorder, lambda ready=ready: ready in Path("log").read_text())
            robot.ask(fall=True)
            (bundle,) = wait_for(recorder, lambda: list_bundles("incidents")[0])
            assert robot.ask()["held_back"] == 0
        finally:
            recorder.terminate()
    assert recorder.returncode == 0, Path("log").read_text()
    return bundle


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    with claim_domain() as domain:
        os.environ["ROS_DOMAIN_ID"] = str(domain)
        bundle = record_a_fall()
        counts = {channel.topic: channel.count for channel in bundle.manifest.channels if channel.count}
        assert counts.keys() >= {"/lowstate", "/lowcmd"} and bundle.manifest.trigger.reasons[0].reason == "base_tilt"
        print(f"recorded: {counts}", flush=True)
        assert result("diagnose", bundle.path.resolve(), statuses=(0, 1))["ruled_out"]  # The causes depend on timing.
    print("plain DDS: passed")
