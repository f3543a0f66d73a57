"""`g1-incident demo`."""

from __future__ import annotations

import importlib.util
import signal
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from g1_common.errors import G1Error, MissingExtraError
from g1_common.program import CHECK_FAILED, complete_path, json_option, print_json
from g1_common.terminal import progress, say
from g1_flight_recorder.cli._options import bundles_out_option
from g1_flight_recorder.sim.faults import FAULTS

if TYPE_CHECKING:
    from g1_flight_recorder.bundle import Bundle
    from g1_flight_recorder.policy.deployment import Deployment


@click.command()
@click.option(
    "--fault",
    type=click.Choice(list(FAULTS)),
    default="push",
    metavar="NAME",
    help=f"What goes wrong: {', '.join(FAULTS)}. Default: push.",
)
@click.option(
    "--deploy",
    metavar="PATH",
    shell_complete=complete_path,
    help="Run this deployment, on its own robot. Default: the demo's G1.",
)
@bundles_out_option
@json_option
def command(fault: str, deploy: str | None, out: Path, as_json: bool) -> None:
    """Run a simulated robot with the real nodes, record its incident and diagnose it.

    It stays on this machine, and publishes no topic of a real robot. The policy goes into .policies/ beside the bundle,
    and the report into .reports/.

    \b
    Example:
      g1-incident demo --fault weak-knee --out incidents
    """
    from g1_flight_recorder.bundle.policy_store import keep_policy, policy_dir
    from g1_flight_recorder.cli._demo_processes import running_demo

    _require_parts()
    out = out.expanduser().resolve()
    deployment, profile = _prepared(deploy, fault, out)
    source = Path(deployment.policy_path or "")
    keep_policy(out, source, deployment.policy_sha256)
    policy, robot = (
        policy_dir(out, deployment.policy_sha256) / source.name,
        deployment.robot.name.partition("_")[0].capitalize(),
    )
    for number in (signal.SIGINT, signal.SIGTERM):  # A shell starts a background job with SIGINT ignored.
        signal.signal(number, signal.default_int_handler)
    with running_demo(fault, out, profile, deploy or "") as news:
        outcome = _follow(news, fault, robot)
    if not outcome.get("over") or ("guard" in outcome and "path" not in outcome):
        raise G1Error("The demo's simulator was stopped before the end.")
    incidents = [_examine(Path(outcome["path"]), deployment, show=not as_json)] if "path" in outcome else []
    if as_json:
        print_json({"fault": fault, "simulated_s": outcome["time_s"], "policy": str(policy), "incidents": incidents})
    elif not incidents:
        click.echo(f"The {robot} walked for {outcome['end_s']:g} s. No guard tripped, so there is no bundle.")
    if not all(incident["ok"] for incident in incidents):
        raise SystemExit(CHECK_FAILED)


def _require_parts() -> None:
    for module in ("mujoco", "onnxruntime"):
        if not importlib.util.find_spec(module):
            raise MissingExtraError(module, "sim")
    if not (importlib.util.find_spec("rclpy") and importlib.util.find_spec("g1_flight_recorder.msg")):
        raise G1Error("The demo needs ROS 2 and this package's messages. In a checkout, `make demo` sets both up.")


def _prepared(deploy: str | None, fault: str, out: Path) -> tuple[Deployment, str]:
    """The deployment and its profile. Downloads and refusals happen here, where the user sees them."""
    from g1_flight_recorder.sim.demo import deployment_named
    from g1_flight_recorder.sim.demo_profile import demo_profile
    from g1_flight_recorder.sim.world import World

    deployment = deployment_named(deploy)
    return deployment, demo_profile(World(FAULTS[fault], deployment=deployment), deployment, out)


def _follow(news: Iterator[dict[str, Any]], fault: str, robot: str) -> dict[str, Any]:
    """Show progress, and give the last value of everything that the simulator has said."""
    say(f"Starting the simulator, controller, authority and recorder, with the fault {fault}.")
    outcome: dict[str, Any] = {}
    with progress("Simulating") as update:
        for item in news:
            if "guard" in item:
                say(f"{item['at_s']:6.2f} s  {item['guard']} -> {item['action']}: {item['detail']}")
            elif "time_s" in item:
                if not outcome:
                    say(f"{0:6.2f} s  the {robot} walks")
                if fault != "none" and outcome.get("time_s", 0) < FAULTS[fault].start_s <= item["time_s"]:
                    say(f"{FAULTS[fault].start_s:6.2f} s  the fault {fault} begins")
                if item["over"] and "guard" in outcome:
                    say(f"{item['time_s']:6.2f} s  the incident is over; saving its bundle")
                update(item["time_s"], item["end_s"])
            outcome |= item
    return outcome


def _examine(path: Path, deployment: Deployment, *, show: bool) -> dict[str, Any]:
    """Verify the bundle, diagnose it, and write the report."""
    from g1_flight_recorder.analysis import timeline
    from g1_flight_recorder.analysis.diagnosis.result import diagnose
    from g1_flight_recorder.bundle import open_bundle
    from g1_flight_recorder.cli.diagnose import print_diagnosis
    from g1_flight_recorder.replay import verify_with_parity

    with progress("Verifying the bundle and writing its report"):
        bundle, verdict = open_bundle(path), verify_with_parity(path)
        trigger, onsets, report = bundle.manifest.trigger, timeline(bundle), _write_report(bundle)
        diagnosis = diagnose(bundle, deployment)
    reasons = list(dict.fromkeys(reason.reason for reason in trigger.reasons))
    if show:
        click.echo(f"\nReason:   {', then '.join(reasons)}")
        click.echo(f"Rollback: {bundle.manifest.rollback.result}. {bundle.manifest.rollback.detail}")
        for row, (name, gate) in enumerate(verdict.gates.items()):
            detail = "" if gate.status == "pass" else f": {gate.detail}"
            click.echo(f"{'' if row else 'Gates:':<10}{gate.status}  {name}{detail}")
        click.echo(f"Bundle:   {path}" + (f"\nReport:   {report}" if report else "") + "\n")
        print_diagnosis(diagnosis)
    return {
        "incident_id": bundle.manifest.incident_id,
        "path": str(path),
        "first_reason": trigger.first_reason,
        "reasons": reasons,
        "rollback": bundle.manifest.rollback.result,
        "ok": verdict.ok,
        "gates": {name: asdict(gate) for name, gate in verdict.gates.items()},
        "timeline": onsets.as_json(),
        "diagnosis": diagnosis.as_json(),
        "report": report and str(report),
    }


def _write_report(bundle: Bundle) -> Path | None:
    try:
        from g1_flight_recorder.analysis.report import write_report

        # Under a dot, so that all that shows in the output directory is an incident.
        return write_report(bundle, bundle.path.parent / ".reports" / f"{bundle.path.name}.html")
    except MissingExtraError as error:
        say(f"There is no report. {error}")
        return None
