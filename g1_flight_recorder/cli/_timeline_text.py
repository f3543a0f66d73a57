"""Timelines and single control ticks, as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from g1_common.terminal import print_notes, print_table, printable

if TYPE_CHECKING:
    from g1_flight_recorder.analysis import Timeline

NO_ONSETS = "  No onsets: every signal that could be judged stayed in its range."


def print_timeline(timeline: Timeline, *, everything: bool = False) -> None:
    """One incident's onsets."""
    from g1_flight_recorder.analysis.onsets.order import CAUTION, tie_labels

    click.secho(printable(f"{timeline.incident_id}: {timeline.first_reason}"), bold=True)
    onsets = timeline.onsets if everything else timeline.main_onsets()
    notes = ["Times are from the trigger."]
    if onsets:
        rows = [
            (
                number,
                f"{'<=' if onset.already_present else ''}{onset.time_s:+.3f}",
                ties,
                onset.signal,
                ("already present: " if onset.already_present else "") + onset.finding,
            )
            for number, (onset, ties) in enumerate(zip(onsets, tie_labels(onsets), strict=True), 1)
        ]
        print_table(("#", "TIME (s)", "TIED WITH", "ONSET", "FINDING"), rows, right=range(2), indent=2)
        if any(row[2] for row in rows):
            notes.append("Tied rows may have begun in either order: their samples or clocks are too coarse to tell.")
        if hidden := len(timeline.onsets) - len(onsets):
            notes.append(f"{hidden} later onsets of other joints are hidden. --all shows them.")
    else:
        click.echo(NO_ONSETS)
    if not onsets or any(onset.judged_by == "window_start" for onset in onsets):
        notes.append("Healthy ranges were learned from {:+.2f} s to {:+.2f} s.".format(*timeline.healthy_s))
    if timeline.not_judged:
        notes.append(
            f"Not judged, because the signal or its healthy range is missing: {', '.join(timeline.not_judged)}."
        )
    print_notes([*notes, *timeline.notes, CAUTION])


def print_combined(rows: list[dict[str, Any]], timelines: Sequence[Timeline], left_out: int) -> None:
    """Each onset's mean, spread and count."""
    from g1_flight_recorder.analysis.onsets.order import CAUTION, LENGTHEN

    click.secho(f"{len(timelines)} incidents" + (f", and {left_out} that can't be read" if left_out else ""), bold=True)
    table = [
        (
            f"{row['time_s']:+.3f}",
            "-" if row["spread_s"] is None else f"{row['spread_s']:.3f}",
            f"{row['count']}/{len(timelines)}",
            row["signal"] + (f" (already present in {row['already_present']})" if row["already_present"] else ""),
            ", ".join(f"{joint} ({count})" for joint, count in list(row["joints"].items())[:3]),
        )
        for row in rows
    ]
    if table:
        print_table(("MEAN (s)", "SPREAD (s)", "COUNT", "ONSET", "FIRST JOINT"), table, right=range(3), indent=2)
    else:
        click.echo(NO_ONSETS)
    notes = [
        "Times are from each incident's trigger. The spread is their standard deviation.",
        "If two means differ by less than their spread, either onset may come first.",
    ]
    if any(row["already_present"] for row in rows):
        notes.append(f"An onset that was already present began before its window. {LENGTHEN} the beginning.")
    if noted := [timeline for timeline in timelines if timeline.notes]:
        notes.append(f"{len(noted)} of the incidents have notes, such as {noted[0].incident_id}: {noted[0].notes[0]}")
    print_notes([*notes, CAUTION])


def print_lineage(tick: dict[str, Any]) -> None:
    """One control tick."""

    def at(time_s: float | None) -> str:
        return "unknown" if time_s is None else f"{time_s:+.4f}"

    click.secho(printable(f"{tick['incident_id']}: tick {tick['tick']} of run {tick['run_id']}"), bold=True)
    steps = []
    for record in tick["inputs"]:
        age = (
            "age unknown"
            if record["age_s"] is None
            else f"{record['age_s'] * 1e3:.1f} ms old since its {record['age_since']}"
        )
        number = f" #{record['sequence']}" if record["sequence"] else ""
        held = "" if record["in_bundle"] is not False else "; not in this bundle"
        steps.append((at(record["received_s"]), f"received {record['topic']}{number}", f"{age} when used{held}"))
    share = f"source {tick['source']}, alpha {tick['alpha']:g}, authority epoch {tick['authority_epoch']}"
    ack = tick["ack"] or {"time_s": None}
    how = "inferred from feedback" if ack.get("inferred") else f"physics step {ack.get('physics_step')}"
    steps += [
        (at(tick["time_s"]), "tick began", ""),
        (at(tick["estimated_s"]), "observation complete", f"policy {tick['policy']}"),
        (at(tick["sent_s"]), "command sent", share),
        (at(ack["time_s"]), "acknowledged", how if tick["ack"] else "no acknowledgement was found"),
    ]
    print_table(("TIME (s)", "STEP", ""), steps, right=[0], indent=2)
    if tick["joints"]:
        click.echo()
        values = ([f"{v:+.4f}" if v is not None else "-" for v in list(row.values())[1:]] for row in tick["joints"])
        rows = [(*numbers, row["joint"]) for numbers, row in zip(values, tick["joints"], strict=True)]
        print_table(("RAW", "COMPOSED (rad)", "APPLIED (rad)", "JOINT"), rows, right=range(3), indent=2)
    if not tick["clock_synchronised"]:
        print_notes(["The controller's clock is not synchronised with the recorder's, so only intervals are exact."])
