"""The examples of contributing.md are the source's own lines."""

from support.pages import ROOT


def test_contributing(reader):
    for name in ("safety/guards/gyro.py", "policy/terms/imu.py"):
        source = (ROOT / "g1_flight_recorder" / name).read_text().splitlines()
        assert [line for line in reader.take("python").splitlines() if line not in source] == []
