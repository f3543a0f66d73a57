"""Our files, read with other people's readers."""

import json
import subprocess
from pathlib import Path

import jsonschema
import pytest
import yaml
from mcap.reader import NonSeekingReader, make_reader
from mcap.records import Chunk, DataEnd
from mcap.stream_reader import StreamReader
from mcap_ros2.decoder import DecoderFactory
from rosbags.highlevel import AnyReader

from g1_common.files import OutputExistsError
from g1_flight_recorder.bundle import Manifest, open_bundle, verify
from g1_flight_recorder.bundle.writer import commit
from support.demos import demo_bundle
from support.rig import IMU, Rig

SCHEMA_FILE = Path(__file__).parents[2] / "docs" / "manifest.schema.json"
QOS_KEYS = {"history", "depth", "reliability", "durability", "deadline", "lifespan", "liveliness"}
QOS_KEYS |= {"liveliness_lease_duration", "avoid_ros_namespace_conventions"}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return open_bundle(demo_bundle(tmp_path_factory, "push"))


def counts(bundle):
    return {channel.stored_as: channel.count for channel in bundle.manifest.channels if channel.count}


def test_rosbags_decodes_every_message_of_a_demo_bundle(bundle):
    seen, tilts = {}, []
    with AnyReader([bundle.path]) as reader:
        for connection, _, data in reader.messages():
            message = reader.deserialize(data, connection.msgtype)
            seen[connection.topic] = seen.get(connection.topic, 0) + 1
            if connection.topic == "/recorded/imu":
                tilts.append(message.orientation.w)
    assert seen == counts(bundle)
    assert tilts == bundle.signals["orientation"].values[:, 0].tolist()


def test_mcap_ros2_support_decodes_every_message_of_a_demo_bundle(bundle):
    seen, positions, times_ns = {}, [], []
    with (bundle.path / "incident.mcap").open("rb") as file:
        reader = NonSeekingReader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        for _, channel, message, decoded in reader.iter_decoded_messages(log_time_order=False):
            seen[channel.topic] = seen.get(channel.topic, 0) + 1
            times_ns.append(message.log_time)
            if channel.topic == "/recorded/joint_states":
                positions.append(list(decoded.position))
    assert (seen, times_ns) == (counts(bundle), sorted(times_ns))
    assert positions == bundle.signals["joint_position"].values.tolist()


def test_the_mcap_is_indexed_compressed_and_checksummed_and_harmless_to_play(bundle):
    with (bundle.path / "incident.mcap").open("rb") as file:
        summary = make_reader(file).get_summary()
        file.seek(0)
        records = list(StreamReader(file, emit_chunks=True).records)
    chunks = [record for record in records if isinstance(record, Chunk)]
    assert chunks and all(chunk.compression == "zstd" and chunk.uncompressed_crc for chunk in chunks)
    assert next(record for record in records if isinstance(record, DataEnd)).data_section_crc
    assert len(summary.chunk_indexes) == len(chunks) and all(i.message_index_offsets for i in summary.chunk_indexes)
    for channel in summary.channels.values():
        assert (channel.topic, channel.message_encoding) == ("/recorded" + channel.metadata["original_topic"], "cdr")
        assert summary.schemas[channel.schema_id].data


def test_metadata_yaml_is_in_humbles_dialect(bundle):
    information = yaml.safe_load((bundle.path / "metadata.yaml").read_text())["rosbag2_bagfile_information"]
    assert (information["version"], information["message_count"]) == (5, sum(counts(bundle).values()))
    offered = {
        entry["topic_metadata"]["name"]: yaml.safe_load(entry["topic_metadata"]["offered_qos_profiles"])
        for entry in information["topics_with_message_count"]
    }
    assert [(set(qos), qos["durability"]) for qos in offered["/recorded/run_identity"]] == [(QOS_KEYS, 1)]


def test_sha256sum_accepts_the_sums(bundle):
    output = subprocess.run(
        ["sha256sum", "-c", "SHA256SUMS"], cwd=bundle.path, capture_output=True, text=True, check=True
    )
    assert sorted(output.stdout.split()[::2]) == ["incident.mcap:", "manifest.json:", "metadata.yaml:"]


def test_the_manifest_follows_the_published_schema(bundle):
    published = json.loads(SCHEMA_FILE.read_text())
    jsonschema.validate(json.loads((bundle.path / "manifest.json").read_text()), published)
    assert published == Manifest.model_json_schema(), "run `make schema`"


def test_the_demos_manifest_names_what_ran(bundle):
    manifest = bundle.manifest
    identity, policy = manifest.identity, manifest.identity.policies[0]
    assert (manifest.robot.name, len(manifest.robot.joint_order)) == ("g1_29dof", 29)
    assert (len(policy.checkpoint_sha256), policy.dtype, policy.device, policy.action_scale) == (
        64,
        "float32",
        "cpu",
        [0.25] * 29,
    )
    assert all(
        [identity.source_revision, identity.config_sha256, identity.scenario, identity.mode, identity.envelope_max]
    )
    assert manifest.guards[manifest.trigger.first_reason].at_trigger == "tripped"


def test_a_bundle_is_never_overwritten(tmp_path):
    bundle = Rig(tmp_path, channels=[IMU]).incident()
    before = (bundle.path / "incident.mcap").stat()
    with pytest.raises(OutputExistsError):
        commit(bundle.evidence, bundle.path.parent)
    assert (bundle.path / "incident.mcap").stat()[:7] == before[:7]


def test_a_bundle_with_no_message_at_all_still_opens(tmp_path):
    bundle = Rig(tmp_path, channels=[IMU | {"rate_hz": None}]).incident(lambda: None)
    with AnyReader([bundle.path]) as reader:
        assert list(reader.messages()) == []
    assert verify(bundle).failed == ["pre_window_completeness"]
