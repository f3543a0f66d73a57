import json
import re
import shutil
import subprocess
from pathlib import Path

import mujoco
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory

from g1_flight_recorder.bundle import open_bundle, verify
from g1_flight_recorder.cdr.encode import encode
from g1_flight_recorder.convert.cut import cut_bag
from g1_flight_recorder.resources import share_dir
from g1_flight_recorder.robots.quaternions import multiply, rotate
from g1_flight_recorder.sim.model import load_model
from support.bags import TILT, fall, write_mcap
from support.bundles import CHANNELS, T0_NS, S, scripted, wire_bundle, with_a_secret
from support.commands import cli
from support.demos import demo_bundle
from support.g1 import G1

VIEWERS = Path(__file__).parent / "viewers"
# The shipped layouts have a tab for these, which only a bundle that was cut from a bag fills.
CUT_PATHS = ["/recorded/cut/guard_event.guard", "/recorded/cut/guard_event.state", "/recorded/cut/guard_event"]


def parsed(path):
    """By topic, what both viewers' parsers make of a file."""
    if not (shutil.which("node") and (VIEWERS / "node_modules").is_dir()):
        pytest.skip("the viewers' npm parsers are not installed: run .ci/viewers.sh")
    done = subprocess.run(["node", VIEWERS / "read.cjs", path], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.replace('"nsec":', '"nanosec":'))  # Lichtblick's name for it.
    assert found["foxglove"] == found["lichtblick"]
    return found["lichtblick"]


def missing_paths(layout_path, topics):
    """The paths and topics of a layout that a file can't serve."""
    layout = json.loads(layout_path.read_text())
    placed = json.dumps([layout["layout"], *layout["configById"].values()])
    assert sorted(re.findall(r'"(\w+!\w+)"', placed)) == sorted(layout["configById"])
    missing = []
    for config in layout["configById"].values():
        named = [*config.get("topics", ()), *(config[key] for key in ("topicToRender", "topicPath") if key in config)]
        missing += [topic for topic in named if topic not in topics]
        paths = [config.get("path", ""), *(each["value"] for each in config.get("paths", ()))]
        for path in (path for path in paths if path.startswith("/")):
            topic, _, rest = re.sub(r"\$(\w+)", lambda name: str(layout["globalVariables"][name[1]]), path).partition(
                "."
            )
            try:
                value = topics[topic]["first"]
                for step in re.findall(r"\w+", rest):
                    value = value[int(step) if step.isdigit() else step]
            except LookupError:
                value = {}
            missing += [path] if isinstance(value, (dict, list)) else []
    return missing


def decoded(path, *topics):
    with path.open("rb") as file:
        return list(make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages(topics))


@pytest.fixture(scope="module")
def knee(tmp_path_factory):
    bundle, out = demo_bundle(tmp_path_factory, "weak-knee"), tmp_path_factory.mktemp("view") / "knee.mcap"
    cli("view", bundle, "--out", out)
    return bundle, out


def test_the_viewers_parsers_decode_the_view_and_its_layout_names_only_what_is_there(knee):
    bundle, out = knee
    topics, layout = parsed(out), out.with_suffix(".layout.json")
    assert all(re.match("/(recorded|derived)/", topic) for topic in topics)
    assert {c.stored_as: c.count for c in open_bundle(bundle).manifest.channels if c.count}.items() <= {
        topic: found["count"] for topic, found in topics.items()
    }.items()
    assert missing_paths(layout, topics) == []
    assert "/derived/signals/joint_torque.left_knee_joint" in layout.read_text()
    assert {marker["header"]["frame_id"] for marker in topics["/derived/robot"]["first"]["markers"]} <= set(
        G1.kinematics.link_names
    )


def test_the_shipped_layout_fits_a_plain_bundle(knee):
    topics = parsed(knee[0] / "incident.mcap")
    assert missing_paths(share_dir("config") / "bundle.layout.json", topics) == CUT_PATHS
    assert missing_paths(share_dir("config") / "g1_bundle.layout.json", topics)


def test_a_real_robots_bundle_has_a_layout_and_a_view(tmp_path):
    bundle = wire_bundle(tmp_path)
    assert missing_paths(share_dir("config") / "g1_bundle.layout.json", parsed(bundle / "incident.mcap")) == CUT_PATHS
    assert "No position was recorded" in cli("view", bundle, "--out", tmp_path / "g1.mcap").stderr
    assert missing_paths(tmp_path / "g1.layout.json", parsed(tmp_path / "g1.mcap")) == []


@pytest.mark.slow
def test_every_layout_shows_the_guards_of_a_cut_bundle(tmp_path):
    cut_bag(write_mcap(tmp_path / "bag.mcap", fall()), tmp_path / "cut", TILT)
    (bundle,) = (tmp_path / "cut").glob("2*")
    topics = parsed(bundle / "incident.mcap")
    for name in ("bundle", "g1_bundle"):
        assert not {*missing_paths(share_dir("config") / f"{name}.layout.json", topics)} & {*CUT_PATHS}
    cli("view", bundle, "--out", tmp_path / "v.mcap")
    assert all(f'"{path}"' in (tmp_path / "v.layout.json").read_text() for path in CUT_PATHS)
    assert missing_paths(tmp_path / "v.layout.json", parsed(tmp_path / "v.mcap")) == []


def test_plots_begin_with_the_window_though_a_slow_channel_begins_long_before(tmp_path):
    slow = {"topic": "/slow", "type": "geometry_msgs/Point", "pre_window_s": 60}
    early = [("/slow", encode(slow["type"], x=1.0), T0_NS - 9 * S)]
    cli("view", scripted(tmp_path, settings={"channels": [*CHANNELS, slow]}, extra=early), "--out", tmp_path / "v.mcap")
    configs = json.loads((tmp_path / "v.layout.json").read_text())["configById"]
    assert {config["minXValue"] for name, config in configs.items() if name.startswith("Plot!")} == {6}


def test_the_transforms_put_every_link_where_the_simulator_had_it(knee):
    bundle, model = open_bundle(knee[0]), load_model(G1)
    data, keyframe = mujoco.MjData(model), bundle.signals.messages("keyframe")[28]
    mujoco.mj_setState(model, data, keyframe.state.copy(), mujoco.mjtState.mjSTATE_INTEGRATION)
    mujoco.mj_kinematics(model, data)
    frame = min(decoded(knee[1], "/derived/tf"), key=lambda each: abs(each.message.log_time - data.time * 1e9))
    poses = {"world": (np.zeros(3), np.array([1.0, 0, 0, 0]))}
    for each in frame.decoded_message.transforms:
        (origin, turn), move, own = poses[each.header.frame_id], each.transform.translation, each.transform.rotation
        position = origin + rotate(turn, [move.x, move.y, move.z])
        poses[each.child_frame_id] = position, multiply(turn, [own.w, own.x, own.y, own.z])
    np.testing.assert_allclose([poses[name][0] for name in G1.kinematics.link_names], data.xpos[1:], atol=0.04)


def test_each_cylinder_of_the_robot_lies_along_its_bone(knee):
    (robot,) = decoded(knee[1], "/derived/robot")
    for bone, marker in zip(G1.kinematics.bones, robot.decoded_message.markers[::3], strict=True):
        turn = marker.pose.orientation
        axis = rotate(np.array([turn.w, turn.x, turn.y, turn.z]), [0, 0, marker.scale.z])
        along = np.subtract(bone.end_m, bone.start_m)
        assert abs(axis @ along) == pytest.approx(along @ along)


def test_the_cause_is_the_first_log_line_the_first_plot_and_a_mark_on_the_robot(knee):
    events, layout = decoded(knee[1], "/derived/events"), json.loads(knee[1].with_suffix(".layout.json").read_text())
    with knee[1].open("rb") as file:
        assert events[0].message.log_time == make_reader(file).get_summary().statistics.message_start_time
    assert "left_knee_joint gave none of the torque" in events[0].decoded_message.msg
    assert "torque_mismatch:left_knee_joint" in [each.decoded_message.name for each in events]
    (answer,) = decoded(knee[1], "/derived/diagnosis")
    assert answer.decoded_message.msg.startswith(events[0].decoded_message.msg)
    configs = layout["configById"]
    first = configs[configs[layout["layout"]["second"]]["tabs"][0]["layout"]["first"]]
    assert [path["label"] for path in first["paths"]] == ["given", "asked"]
    marks = decoded(knee[1], "/derived/cause")
    assert [marker.action for marker in marks[0].decoded_message.markers] == [3]
    assert marks[-1].decoded_message.markers[-1].text == "left_knee_joint"


def test_states_are_words_latency_has_its_own_scale_and_transforms_are_preloaded(knee):
    states = [each.decoded_message.state for each in decoded(knee[1], "/derived/signals/authority_state")]
    assert (states[0], states[-1]) == ("granted", "revoked")
    configs = json.loads(knee[1].with_suffix(".layout.json").read_text())["configById"].values()
    titled = {config.get("lichtblickPanelTitle"): config for config in configs}
    assert all(path["value"].endswith(".state") for path in titled["Who had control"]["paths"])
    assert titled["Latency (s)"]["maxYValue"] < 0.05
    assert [config["scene"]["transforms"]["enablePreloading"] for config in configs if "scene" in config] == [True]


def test_no_legend_floats_and_no_title_has_a_variable(knee):
    for path in (knee[1].with_suffix(".layout.json"), *share_dir("config").glob("*.layout.json")):
        for name, config in json.loads(path.read_text())["configById"].items():
            assert "$" not in config.get("lichtblickPanelTitle", "")
            assert config.get("legendDisplay") == "left" or not name.startswith("Plot!")


def test_the_bundle_is_untouched(knee):
    assert "inside the bundle" in cli("view", knee[0], "--out", knee[0] / "v.mcap", code=2).stderr
    assert "already exists" in cli("view", knee[0], "--out", knee[1], code=2).stderr
    assert len(list(knee[0].iterdir())) == 4
    assert verify(knee[0]).ok


def test_a_sensitive_channel_is_left_out_unless_asked_for(tmp_path):
    bundle, out = scripted(tmp_path, **with_a_secret()), tmp_path / "v.mcap"
    assert "/secret" in cli("view", bundle, "--out", out).stderr
    assert not decoded(out, "/recorded/secret")
    cli("view", bundle, "--out", out, "--overwrite", "--include-sensitive")
    assert decoded(out, "/recorded/secret")
