"""Drawn cases on disk, each with its bundle and the truth, so that a benchmark simulates a case once."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import yaml

from g1_flight_recorder.sim import assets
from support.lab.cases import Case, draw_case
from support.lab.controllers import read_deploy_yaml
from support.lab.run import simulate
from support.lab.wire import write_bundle

TUNING_SEEDS, HELD_OUT_SEEDS = 0, 300_000


class StoredCase(NamedTuple):
    """`causes` is empty for a healthy run. `deploy` is what the lab would hand in, if anything."""

    case: Case
    causes: list[str]
    bundle: Path
    deploy: Path | None
    fell: bool
    stumbled: bool
    policy_start_s: float  # From the trigger, as times in a diagnosis are.


def deployed_folder(case, policies, scratch):
    """What the lab believes that it ran."""
    if case.policy == "holosoma":
        return assets.fetch(assets.POLICY)
    if case.softness == 1:
        return policies / case.policy
    folder = scratch / f"soft_{case.policy}"
    if not folder.exists():
        folder.mkdir(parents=True)
        for file in (policies / case.policy).glob("policy.onnx*"):
            shutil.copyfile(file, folder / file.name)
        config = read_deploy_yaml(policies / case.policy)
        config["stiffness"] = [case.softness * each for each in config["stiffness"]]
        (folder / "deploy.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return folder


def stored_case(seed, policies, cache):
    (case, causes), folder = draw_case(seed), cache / str(seed)
    if not (file := folder / "truth.json").exists():
        run = simulate(case, policies)
        truth = {"bundle": write_bundle(run, folder).name, "fell": run.fell_s is not None, "stumbled": run.stumbled}
        file.write_text(json.dumps(truth | {"policy_start_s": (run.start_ms - run.t0_ms) / 1000}))
    truth = json.loads(file.read_text())
    # Of two faults, the first may bring the robot down before the second begins.
    too_late = {fault.cause for fault in case.faults if truth["policy_start_s"] + fault.start_s > -0.3}
    if len(causes) == 2:
        causes = [cause for cause in causes if cause not in too_late] or causes
    deploy = None if causes == ["unknown"] else deployed_folder(case, policies, folder)
    return StoredCase(case, causes, folder / truth.pop("bundle"), deploy, **truth)
