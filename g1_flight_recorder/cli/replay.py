"""`g1-incident replay`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from g1_common.program import CHECK_FAILED, FILE, OUT_DIR, json_option, print_json
from g1_common.terminal import printable, progress
from g1_flight_recorder.cli._deploy import deploy_options
from g1_flight_recorder.cli._options import bundle_argument, normalizer_option

if TYPE_CHECKING:
    from g1_flight_recorder.replay.physics import Loop, Replay


@click.command()
@bundle_argument
@deploy_options
@click.option("--policy", type=FILE, help="Run this ONNX or TorchScript file instead of the recorded policy.")
@normalizer_option
@click.option(
    "--from", "from_s", type=float, metavar="SECONDS", help="Start this long after t0. Default: the first keyframe."
)
@click.option(
    "--until",
    "until_s",
    type=float,
    metavar="SECONDS",
    help="End this long after t0. With --policy, this may be past the recording.",
)
@click.option(
    "--without",
    type=click.Choice(["fault", "previous-action", "gait-phase"]),
    multiple=True,
    help="Leave this out of the restored state, to see whether it mattered. Repeatable.",
)
@click.option("--out", type=OUT_DIR, metavar="DIR", help="Save the last loop as a bundle in this folder.")
@json_option
def command(
    bundle: Path,
    deploy: str | None,
    terms: tuple[Path, ...],
    policy: Path | None,
    normalizer: Path | None,
    from_s: float | None,
    until_s: float | None,
    without: tuple[str, ...],
    out: Path | None,
    as_json: bool,
) -> None:
    """Run an incident's physics again in MuJoCo.

    The open loop applies the recorded commands, and the closed loop runs the policy. Exits with 1 unless both give
    the recorded trajectory, within 1e-6, and trip the same guards in the same order. For a real robot's bundle or
    another MuJoCo version, only the guards and the fall are compared, and only where a healthy run would not match
    too. It uses no ROS, and can't reach a robot.

    t0 is the trigger, so a time before it is negative. To apply a real robot's diagnosed cause, see try-policy.

    \b
    Examples:
      g1-incident replay incidents/20261225T201608.123Z-7f3a
      g1-incident replay incidents/20261225T201608.123Z-7f3a --policy retrained.onnx --out what-if
    """
    with progress("Replaying"):
        from g1_flight_recorder.bundle import open_bundle
        from g1_flight_recorder.replay.physics import replay
        from g1_flight_recorder.sim.demo import deployment_named

        opened = open_bundle(bundle)
        given = deployment_named(deploy, opened.signals.robot, terms=terms) if deploy else None
        result = replay(
            opened,
            deploy=given,
            policy=policy,
            normalizer=normalizer,
            from_s=from_s,
            until_s=until_s,
            without=without,
            out=out,
        )
    if as_json:
        verdict = {
            "ok": result.ok,
            "verdict": result.verdict,
            "max_abs_error": result.max_abs_error,
            "signature_matches": result.signature_matches,
        }
        print_json(verdict | asdict(result) | {"loops": [{"ok": loop.ok, **asdict(loop)} for loop in result.loops]})
    else:
        for line in _lines(result):
            click.echo(printable(line))
    if not result.ok:
        raise SystemExit(CHECK_FAILED)


def _lines(result: Replay) -> list[str]:
    lines = [
        f"{result.path}: {result.verdict}",
        f"  From {'an estimated' if result.estimated else 'the recorded'} state at {result.start_s:+.3f} s, "
        f"to {result.end_s:+.3f} s.",
        f"  {'recorded':12} {result.recorded}",
    ]
    for loop in result.loops:
        lines += [f"  {loop.name + ' loop':12} {loop.signature}", f"  {'':12} {_verdict(loop)}"]
    if result.other_policy:
        fell, falls = result.recorded.fell_at_s is not None, result.loops[-1].signature.fell_at_s is not None
        outcome = ("still falls" if fell else "falls") if falls else f"stays up until {result.end_s:+.3f} s"
        lines.append(f"  With the policy {result.deployment} the robot {outcome}.")
    if result.assumptions:
        lines += [
            "  Only the signature (the guards and the fall) is compared, because:",
            *(f"    - {each}" for each in result.assumptions),
        ]
    lines += [f"  {remark}" for remark in result.remarks]
    return lines + ([f"  Saved as {result.saved}"] if result.saved else [])


def _verdict(loop: Loop) -> str:
    signature = "The signature matches." if loop.signature_matches else "The signature differs."
    if not loop.conclusive:
        return f"{signature} That proves nothing, since a healthy run could do the same in this loop."
    if loop.max_abs_error is None:
        return signature
    if loop.diverges_at_s is None:
        return f"{signature} The trajectory is the recorded one, within {loop.max_abs_error:.2g}."
    return (
        f"{signature} The trajectory leaves the recorded one at {loop.diverges_at_s:+.3f} s, in {loop.diverges_in}. "
        f"The largest error is {loop.max_abs_error:.2g}."
    )
