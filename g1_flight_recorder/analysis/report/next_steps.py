"""The commands that are worth running next. Each works as it stands, in the directory where `report` ran."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from g1_common.errors import G1Error, MissingExtraError, require
from g1_flight_recorder.analysis.diagnosis.result import Diagnosis, disturbances_of
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.analysis.report.paths import shell_word
from g1_flight_recorder.analysis.report.words import is_unsound
from g1_flight_recorder.bundle import Bundle
from g1_flight_recorder.bundle.archive import archive_of
from g1_flight_recorder.bundle.files import bundles_in_zip
from g1_flight_recorder.bundle.verdict import Verdict


class NextStep(NamedTuple):
    """Why to run a command. With no command, it is something to do by hand."""

    why: str
    command: str = ""


def next_steps(
    bundle: Bundle,
    verdict: Verdict,
    reading: Reading | None,
    diagnosis: Diagnosis | None,
    deploy: str | Path | None,
    terms: Sequence[Path],
) -> list[NextStep]:
    """`reading` is None if the messages can't be read. `deploy` and `terms` are as the user gave them."""
    path, given = bundle.path.resolve(), _arguments(bundle, deploy, terms)

    def step(why: str, name: str, *options: str) -> NextStep:
        return NextStep(why, " ".join(["g1-incident", name, *given, *map(shlex.quote, options)]))

    steps = [step("See what is wrong with the bundle.", "verify")] if is_unsound(verdict) else []
    if not reading:
        return steps
    if not diagnosis:
        steps.append(step("See why the diagnosis failed.", "diagnose"))
    elif diagnosis.causes:
        if any(cause.name == "deployment_mismatch" for cause in diagnosis.causes):
            steps.append(step("See how the commands differ from the deployment's.", "parity"))
        if obstacle := _obstacle_to_trials(reading, "Write this report"):
            steps.append(NextStep(obstacle))
        else:
            steps.append(step(_why_trials(diagnosis), "try-policy"))
            why = "Save the moment before the incident, to test later policies or to train from it."
            steps.append(step(why, "start-state", "--out", f"./{path.name}.h5"))
    elif "deployment_mismatch" in diagnosis.not_checked and not reading.deployment:
        steps.append(NextStep("To check the policy too, write this report again with --deploy and its folder."))
    return [*steps, step("Open the incident in Foxglove or Lichtblick.", "view", "--out", f"./{path.name}.mcap")]


def step_after_diagnose(
    reading: Reading, diagnosis: Diagnosis, deploy: str | Path | None, terms: Sequence[Path]
) -> NextStep | None:
    """The `try-policy` command, or what stands in its way. None if no cause was found that can be simulated."""
    if not any(map(disturbances_of, diagnosis.causes)):
        return None
    if obstacle := _obstacle_to_trials(reading, "Run diagnose"):
        return NextStep(obstacle)
    command = " ".join(["g1-incident try-policy", *_arguments(reading.bundle, deploy, terms)])
    return NextStep(_why_trials(diagnosis), command)


def _why_trials(diagnosis: Diagnosis) -> str:
    if diagnosis.fell:
        return "Simulate the incident with the cause and without it. To test a fix, add --candidate PATH."
    return "No fall was seen, but a simulation can show how often this cause would bring the robot down."


def _arguments(bundle: Bundle, deploy: str | Path | None, terms: Sequence[Path]) -> list[str]:
    archive = archive_of(bundle.path)
    given = [shell_word(archive if archive and len(bundles_in_zip(archive)) == 1 else bundle.path)]
    given += ["--deploy", shell_word(deploy)] if deploy else []
    return given + [word for file in terms for word in ("--terms", shell_word(file))]


def _obstacle_to_trials(reading: Reading, repeat: str) -> str:
    """Why `try-policy` can't run on this bundle here, or nothing."""
    try:
        require("mujoco", extra="sim")
        from g1_flight_recorder.replay.moment import Moments
        from g1_flight_recorder.replay.trials.start_states import require_unchanged
        from g1_flight_recorder.sim import assets

        require_unchanged(reading.bundle)
        # `try-policy` fetches the demo's policies by itself. Writing a page must not.
        policies = reading.manifest.identity.policies[:1] if reading.manifest.identity else []
        of_demo = any(each.checkpoint_sha256 in (assets.POLICY.sha256, assets.OTHER_POLICY.sha256) for each in policies)
        if not (reading.deployment or (of_demo and not reading.bundle.deploy_sha256)):
            return (
                f"{repeat} again with --deploy and the folder that you deployed. That checks the policy too, "
                "and gives the commands that test a cause and a fix in simulation."
            )
        Moments(reading.bundle, reading.deployment, reading.wire).span_ns  # noqa: B018 - It raises if there is no state.
    except MissingExtraError as error:
        return f"A cause and a fix can be tested in simulation, with try-policy. {error}"
    except G1Error as error:
        return f"This incident can't be simulated. {error}"
    return ""
