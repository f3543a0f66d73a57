"""With a deployment, a wire alone gives what a controller's tap would have."""

import csv

import numpy as np
import pytest

from g1_flight_recorder.analysis import timeline
from g1_flight_recorder.analysis.reading import Reading
from support.commands import cli, cli_json
from support.lab.cases import Case, Fault
from support.lab.run import simulate
from support.lab.wire import write_bundle

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def late_sensors(tmp_path_factory, test_data):
    """The controller's states are 30 ms older from a second before the trigger."""
    case = Case(faults=(Fault("sensor_latency", 2.2, 0.03),), trigger_s=3.2, post_s=0.1, command_hz=500)
    bundle = write_bundle(simulate(case, test_data / "policies"), tmp_path_factory.mktemp("late"))
    return bundle, test_data / "policies" / case.policy


def test_the_timeline_sees_old_sensors_only_with_the_deployment(late_sensors):
    bundle, deploy = late_sensors
    assert {"sensor_age", "raw_action"} <= set(timeline(bundle).not_judged)
    found = cli_json("timeline", bundle, "--deploy", deploy)
    first = found["onsets"][0]
    assert (first["signal"], first["time_s"]) == ("sensor_age", pytest.approx(-1, abs=0.05))
    assert first["peak"] == pytest.approx(0.035, abs=0.01)
    assert "raw_action" not in found["not_judged"]


def test_verify_checks_the_wire_against_the_deployment_that_it_is_given(late_sensors):
    bundle, deploy = late_sensors
    assert cli_json("verify", bundle)["not_checked"] == ["offline_parity"]
    assert cli_json("verify", bundle, "--deploy", deploy)["gates"]["offline_parity"]["status"] == "pass"


def test_export_and_the_report_show_what_was_rebuilt_as_inferred(late_sensors, tmp_path):
    bundle, deploy = late_sensors
    actions = Reading(bundle, deploy=deploy).signal("raw_action")
    assert actions.inferred
    result = cli("export", bundle, "--deploy", deploy, "--by", "channel", "--format", "csv", "--out", tmp_path)
    assert "Inferred with unitree_rl_lab" in result.stderr
    with (tmp_path / "inferred.csv").open(encoding="utf-8-sig") as file:
        column = [float(row[f"raw_action.{actions.labels[0]}"]) for row in csv.DictReader(file)]
    assert np.allclose(column, actions.values[:, 0])
    cli("report", bundle, "--deploy", deploy, "--out", tmp_path / "page.html")
    assert "sensor age (inferred)" in (tmp_path / "page.html").read_text()
