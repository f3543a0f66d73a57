import csv
import hashlib
import json
import shutil
import zipfile

import numpy as np
import pyarrow.parquet
import pytest

from g1_flight_recorder.bundle import open_bundle
from g1_flight_recorder.cdr.encode import encode
from support.bundles import T0_NS, bundle_of, scripted, scripted_profile, wire_bundle, with_a_secret
from support.commands import cli, cli_json
from support.demos import demo_bundle


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_row_has_its_ticks_own_command_and_ack_and_the_sensors_as_they_were(tmp_path, tmp_path_factory):
    bundle = open_bundle(demo_bundle(tmp_path_factory, "weak-knee"))
    cli("export", bundle.path, "--out", tmp_path / "t.parquet")
    cli("export", bundle.path, "--out", tmp_path / "t.csv")
    table, signals = pyarrow.parquet.read_table(tmp_path / "t.parquet"), bundle.signals
    assert table["tick"].to_pylist() == signals["tick"].values.tolist()
    assert set(table["incident_id"].to_pylist()) == {bundle.manifest.incident_id}
    row, text = table.slice(120, 1).to_pylist()[0], rows_of(tmp_path / "t.csv")[120]
    (sample,) = np.flatnonzero(signals["joint_position"].time_ns == signals["tick"].time_ns[120])
    assert row["joint_position.left_knee_joint [rad]"] == signals["joint_position"].values[sample, 3]
    assert row["commanded_position.left_knee_joint [rad]"] == row["applied_action.left_knee_joint [rad]"]
    assert row["acked_tick"] == row["tick"]
    assert row["acked_kp.left_knee_joint [N m/rad]"] == 0 < row["commanded_kp.left_knee_joint [N m/rad]"]
    assert table.schema.field("tilt [rad]").metadata == {b"unit": b"rad"}
    assert {name: str(value) for name, value in row.items()} == text


@pytest.mark.parametrize("note", ["=1+1", "+1", "-2+3", "@SUM(A1)", " =1", "\t=1", '=A1&",\nx"'])
def test_a_note_that_looks_like_a_formula_stays_text_in_csv(tmp_path, note):
    channels = [
        {"topic": "/said", "type": "std_msgs/String"},
        {"topic": "/policy_step", "type": "g1_flight_recorder/PolicyStep"},
    ]
    messages = [("/said", encode("std_msgs/String", data=note), T0_NS), ("/policy_step", encode("PolicyStep"), T0_NS)]
    bundle = bundle_of(tmp_path, scripted_profile(channels=channels), messages, reason={"reason": note, "note": note})
    cli("export", bundle, "--out", tmp_path / "t.csv")
    cli("export", bundle, "--out", tmp_path / "t.parquet")
    cli("export", bundle, "--by", "channel", "--format", "csv", "--out", tmp_path / "all")
    (tick,), (reason,), (said,) = (
        rows_of(tmp_path / name) for name in ("t.csv", "all/reasons.csv", "all/channel.said.csv")
    )
    assert {tick["note"], tick["first_reason"], reason["note"], reason["reason"], said["data"]} == {f"'{note}"}
    assert pyarrow.parquet.read_table(tmp_path / "t.parquet")["note"].to_pylist() == [note]


def test_the_real_robots_channels_have_joint_names_and_their_other_fields(tmp_path):
    bundle = wire_bundle(tmp_path, "g1_23dof")
    cli("export", bundle, "--by", "channel", "--out", tmp_path / "all")
    state, signals = pyarrow.parquet.read_table(tmp_path / "all/channel.lowstate.parquet"), open_bundle(bundle).signals
    assert state["joint_position.right_elbow_joint [rad]"].equals(state["motor_state[25].q [rad]"])
    assert "joint_position.waist_roll_joint [rad]" not in state.column_names
    assert state["tick [ms]"].to_pylist()[:2] == [5002, 5004]
    assert state.num_rows == len(signals["tilt"].values)
    cli("export", bundle, "--out", tmp_path / "t.parquet")  # With no policy steps, each command is a tick.
    assert pyarrow.parquet.read_table(tmp_path / "t.parquet").num_rows == len(signals["commanded_kp"].values)


def test_an_image_is_named_as_left_out_and_a_bundle_with_no_ticks_points_to_channels(tmp_path):
    profile = scripted_profile(channels=[{"topic": "/camera", "type": "sensor_msgs/Image"}])
    messages = [
        ("/camera", encode("sensor_msgs/Image", width=64, data=np.zeros(4096)), T0_NS),
        ("/camera", b"junk", T0_NS),
    ]
    bundle = bundle_of(tmp_path, profile, messages)
    assert "--by channel" in cli("export", bundle, "--out", tmp_path / "t.csv", code=2).stderr
    said = cli("export", bundle, "--by", "channel", "--format", "csv", "--out", tmp_path / "all").stderr
    assert "data is left out" in said
    assert "1 messages are left out" in said
    assert [row["width"] for row in rows_of(tmp_path / "all/channel.camera.csv")] == ["64"]


def test_a_sensitive_channel_is_left_out_unless_asked_for(tmp_path):
    bundle, by_channel = (
        scripted(tmp_path, **with_a_secret()),
        ("--by", "channel", "--format", "csv", "--out", tmp_path / "all"),
    )
    cli("export", bundle, *by_channel)
    assert not any("4242.0" in path.read_text() for path in (tmp_path / "all").iterdir())
    assert "--include-sensitive" in cli("export", bundle, "--with-policy", "--out", tmp_path / "p.zip", code=2).stderr
    assert "already exists" in cli("export", bundle, *by_channel, "--include-sensitive", code=2).stderr
    cli("export", bundle, *by_channel, "--include-sensitive", "--overwrite")
    assert rows_of(tmp_path / "all/channel.secret.csv")[0]["x"] == "4242.0"


def test_nothing_is_written_into_a_bundle_or_under_a_misleading_name(tmp_path, monkeypatch):
    bundle = scripted(tmp_path)
    (tmp_path / "link").symlink_to(bundle)
    assert "ends in .xlsx" in cli("export", bundle, "--out", tmp_path / "t.xlsx", code=2).stderr
    assert "inside the bundle" in cli("export", bundle, "--out", tmp_path / "link/deep/t.csv", code=2).stderr
    monkeypatch.chdir(bundle)
    for command in ("export", "report", "view"):
        assert "inside the bundle" in cli(command, ".", code=2).stderr
    assert len(list(bundle.iterdir())) == 4


def test_a_pack_has_the_bundle_and_its_policy(tmp_path, tmp_path_factory):
    bundle = demo_bundle(tmp_path_factory, "weak-knee")
    cli("export", bundle, "--with-policy", "--out", tmp_path / "p.zip")
    with zipfile.ZipFile(tmp_path / "p.zip") as archive:
        archive.extractall(tmp_path / "theirs")
    assert cli_json("verify", tmp_path / "theirs" / bundle.name)["gates"]["offline_parity"]["status"] == "pass"


def test_the_catalog_has_the_bundles_of_inner_folders_under_their_own_uris(tmp_path):
    outer, inner = scripted(tmp_path / "in"), scripted(tmp_path / "in/robot 2")
    uris = {entry["uri"] for entry in cli_json("catalog", tmp_path / "in", "--uri-prefix", "s3://lab/")}
    assert uris == {f"s3://lab/{outer.name}", f"s3://lab/robot%202/{inner.name}"}


def test_a_deployment_that_would_not_be_packed_is_refused(tmp_path):
    result = cli("export", scripted(tmp_path), "--with-policy", "--deploy", tmp_path, "--out", tmp_path / "p", code=2)
    assert ("Leave out --deploy" in result.stderr, (tmp_path / "p").exists()) == (True, False)


def test_the_catalog_has_a_line_for_each_whole_bundle_and_no_payload(tmp_path):
    whole = scripted(tmp_path / "in", reason={"note": "a private note"})
    damaged = shutil.copytree(whole, whole.with_name("damaged"))
    (damaged / "incident.mcap").write_bytes(b"")
    result = cli("catalog", tmp_path / "in", code=1)
    (entry,) = map(json.loads, result.stdout.splitlines())
    assert "damaged" in result.stderr
    assert (entry["incident_id"], entry["uri"], entry["source_revision"]) == (whole.name, whole.as_uri(), "abc123")
    assert entry["sha256"] == hashlib.sha256((whole / "manifest.json").read_bytes()).hexdigest()
    assert entry["schema"]["channels"]["/imu"]["type"] == "sensor_msgs/msg/Imu"
    assert "private" not in result.stdout
    cli("catalog", whole, "--uri-prefix", "s3://lab/falls/", "--out", tmp_path / "r.jsonl")
    assert json.loads((tmp_path / "r.jsonl").read_text())["uri"] == f"s3://lab/falls/{whole.name}"
