"""Writes tables as CSV or Parquet."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from pathlib import Path

from g1_common.documents import text_cell
from g1_common.errors import require
from g1_common.files import OutputExistsError, atomic_file
from g1_flight_recorder.analysis.reading import Reading
from g1_flight_recorder.bundle.paths import outside_bundles
from g1_flight_recorder.convert.tables import Column, channel_tables, tick_table

EXPORT_VERSION = 1
ROWS_AT_ONCE = 2000


def export_ticks(reading: Reading, out: Path, kind: str, *, overwrite: bool = False) -> Path:
    """Write one file with a row for each control tick. `kind` is csv or parquet."""
    return _write(reading, tick_table(reading), outside_bundles(out), kind, overwrite)


def export_channels(reading: Reading, out: Path, kind: str, *, overwrite: bool = False) -> list[Path]:
    """Write a file for each channel into the directory `out`. Nothing is written if one of them exists."""
    tables = {outside_bundles(out) / f"{name}.{kind}": columns for name, columns in channel_tables(reading)}
    for path in tables:
        if path.exists() and not overwrite:
            raise OutputExistsError(path)
    return [_write(reading, columns, path, kind, overwrite) for path, columns in tables.items()]


def _write(reading: Reading, columns: Sequence[Column], path: Path, kind: str, overwrite: bool) -> Path:
    if kind == "parquet":
        require("pyarrow", extra="export")
    with atomic_file(path, overwrite=overwrite, durable=False) as staged:
        if kind == "parquet":
            _write_parquet(reading, columns, staged)
        else:
            _write_csv(columns, staged)
    return path


def _write_parquet(reading: Reading, columns: Sequence[Column], path: Path) -> None:
    import pyarrow
    import pyarrow.parquet

    arrays = [pyarrow.array(c.values, pyarrow.string() if c.values.dtype == object else None) for c in columns]
    fields = [
        pyarrow.field(column.heading, array.type, metadata={"unit": column.unit} if column.unit else None)
        for column, array in zip(columns, arrays, strict=True)
    ]
    about = {"g1_flight_recorder.export_version": str(EXPORT_VERSION), "incident_id": reading.manifest.incident_id}
    with path.open("wb") as file:
        table = pyarrow.Table.from_arrays(arrays, schema=pyarrow.schema(fields, about))
        pyarrow.parquet.write_table(table, file, compression="zstd")


def _write_csv(columns: Sequence[Column], path: Path) -> None:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(text_cell(column.heading) for column in columns)
        for start in range(0, len(columns[0].values), ROWS_AT_ONCE):
            parts = (column.values[start : start + ROWS_AT_ONCE] for column in columns)
            cells = (map(text_cell, part) if part.dtype == object else part.tolist() for part in parts)
            writer.writerows(zip(*cells, strict=True))
