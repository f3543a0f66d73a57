"""analysis-tools.md, followed from top to bottom. support/reader.py says how."""

from pathlib import Path


def test_analysis_tools(reader):
    reader.run("g1-incident demo")
    reader.read()
    assert reader.names["joints"].values.shape[1] == len(reader.names["joints"].labels) == 29
    assert Path("ticks.parquet").exists() and Path("tables/onsets.csv").exists()
