"""`g1-state check-restore`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from g1_common.program import CHECK_FAILED, FILE, Number, complete_path, controller_option, json_option, print_json
from g1_common.terminal import output_to_stderr, with_progress

MAX_STEPS = 10_000


@click.command()
@click.argument("start_states", required=False, type=FILE)
@click.option("--scene", metavar="SCENE", help="The simulator and scene to load. A ManiSkill start state needs none.")
@controller_option
@click.option(
    "--deploy",
    default="",
    metavar="PATH",
    shell_complete=complete_path,
    help="The deployment that the scene's robot runs.",
)
@click.option(
    "--index",
    "indices",
    type=click.IntRange(0),
    multiple=True,
    metavar="N",
    help="A state of the file. Repeatable. Default: all.",
)
@click.option(
    "--grasp", "grasps", multiple=True, metavar="ARM=OBJECT", help="What an OmniGibson robot holds. Repeatable."
)
@click.option(
    "--steps", type=click.IntRange(2, MAX_STEPS), default=50, metavar="N", help="The length of a run. Default: 50."
)
@click.option(
    "--max-drift",
    type=Number(0),
    metavar="X",
    help="Fail if a repeated run differs by more. Default: 0 for MuJoCo; other simulators are only measured.",
)
@json_option
def command(
    start_states: Path | None,
    scene: str | None,
    controller: str,
    deploy: str,
    indices: tuple[int, ...],
    grasps: tuple[str, ...],
    steps: int,
    max_drift: float | None,
    as_json: bool,
) -> None:
    """Check that a simulator restores, resets, rewinds and folds faithfully.

    It loads each state of the file, reads it back, and repeats a run after a reset, a rewind and a fold. Without
    START_STATES, a moment of the scene's own run is used. Exits with 1 if a difference is over its limit.

    \b
    SCENE is one of:
      a MuJoCo model (.xml, .urdf, .mjb), or a lane's trajectory
      a ManiSkill file, or maniskill:TASK[:CONTROL_MODE]
      an OmniGibson demo, or omnigibson:CONFIG.yaml
      FILE.py:NAME or MODULE:NAME, a function that returns a back end

    \b
    Examples:
      g1-state check-restore skills.hdf5 --scene episode.hdf5
      g1-state check-restore --scene maniskill:PickCube-v1
    """
    from g1_state_tools.lanes import Lane, open_backend, read_start_state
    from g1_state_tools.lanes.check import check_restore
    from g1_state_tools.lanes.lane import parse_grasps
    from g1_state_tools.lanes.start_files import start_state_indices

    if start_states is None and (scene is None or indices):
        raise click.UsageError("Give a start state, or --scene alone.")
    held = parse_grasps(grasps)
    starts: dict[int | None, Any] = {None: None}
    if start_states is not None:
        chosen = indices or start_state_indices(start_states) or [0]
        starts = {index: read_start_state(start_states, index) for index in chosen}
    if held and len(starts) > 1:
        raise click.UsageError("--grasp describes one state. Choose it with --index.")
    rows = []
    with output_to_stderr():
        lane = Lane(open_backend(scene or str(start_states), controller, deploy))
        for index in with_progress("Checking", starts):
            for finding in check_restore(lane, starts[index], steps=steps, grasps=held, max_drift=max_drift):
                rows.append({"index": index, **asdict(finding), "ok": finding.ok})
    loaded = lane.backend.scene
    ok = all(row["ok"] for row in rows)
    if as_json:
        print_json(
            {"ok": ok, "simulator": loaded.simulator, "version": loaded.version, "scene": loaded.name, "checks": rows}
        )
    else:
        click.echo(f"{loaded.simulator} {loaded.version}, {loaded.name}, {steps} steps")
        _print_rows(rows)
    if not ok:
        raise SystemExit(CHECK_FAILED)


def _print_rows(rows: list[dict[str, Any]]) -> None:
    for row in rows:
        if row["check"] == "load" and row["index"] is not None:
            click.echo(f"State {row['index']}")
        verdict = "measured" if row["tolerance"] is None else "pass" if row["ok"] else "fail"
        where = f" in {row['worst']}" if row["worst"] else ""
        limit = "" if row["ok"] else f" (limit {row['tolerance']:g})"
        click.echo(f"  {verdict:<9}{row['check']:<14}{row['meaning']:<45}{row['max_abs_error']:.3g}{where}{limit}")
        for note in row["notes"] if row["check"] == "load" else ():
            click.echo(f"{'':11}{note}")
