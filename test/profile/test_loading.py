"""Profiles as people type them."""

import pytest

from g1_flight_recorder.profile import Profile, ProfileError, load_profile
from g1_flight_recorder.profile.loading import MAX_PROFILE_BYTES, shipped_profiles

CLEAN = """\
pre_window_s: 3.0
channels:
  - {topic: /imu, type: sensor_msgs/msg/Imu, rate_hz: 200.0, max_bytes: 16777216}
"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "robot.yaml").write_bytes(text.encode(encoding))
    return load_profile(tmp_path / "robot.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "# my robot, 로봇\n" + CLEAN + "\n\n",
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "---\n" + CLEAN,
        CLEAN.replace("3.0", "3").replace("200.0", "0200"),
        CLEAN.replace("200.0", "2e2"),
        CLEAN.replace("16777216", "16 MiB"),
        CLEAN.replace("16777216", "16_777_216"),
        CLEAN.replace("16777216", "16mib"),
        CLEAN.replace("16777216", "16\xa0MiB"),
        CLEAN.replace("/imu", "imu"),
        CLEAN.replace("msgs/msg/", "msgs/"),
        CLEAN + "guards:\nstore:\n  # max_bytes: 1 GiB\n",
    ],
)
def test_every_usual_way_to_type_it_gives_the_same_profile(tmp_path, text):
    assert load(tmp_path, text) == load(tmp_path, CLEAN)


def test_notepads_utf_16_is_read(tmp_path):
    assert load(tmp_path, CLEAN, "utf-16") == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("pre_window_s", "pre_windw_s", ["pre_windw_s", "Did you mean pre_window_s", "post_window_s"]),
        ("rate_hz", "rate", ["channels[0].rate", "Did you mean rate_hz"]),
        ("3.0", "-1", ["pre_window_s", "greater than 0"]),
        ("3.0", ".nan", ["pre_window_s"]),
        ("3.0", "yes", ["pre_window_s", "number"]),
        ("3.0", "3,5", ["pre_window_s", "number", "3,5"]),
        ("3.0", "1:30", ["pre_window_s", "number"]),
        ("16777216", "'2,000,000'", ["channels[0].max_bytes", "16 MiB"]),
        ("16777216", "lots", ["channels[0].max_bytes", "16 MiB"]),
        ("16777216", "16 Mbit", ["channels[0].max_bytes", "16 MiB"]),
        ("16777216", "0", ["channels[0].max_bytes", "256"]),
        ("/imu", "/my imu", ["channels[0].topic", "/imu"]),
        ("topic: /imu, ", "", ["channels[0].topic", "required"]),
        ("sensor_msgs/msg/", "", ["channels[0].type", "sensor_msgs/msg/Imu"]),
        ("channels:\n", "channels:\n  - {topic: imu}\n", ["/imu is listed 2 times"]),
        ("channels:", "pre_window_s: 5\nchannels:", ["pre_window_s is repeated", "line 2"]),
        ("  - {", "\t- {", ["line 3"]),
        ("  - {", "  {", ["channels", "list"]),
        (CLEAN, "# nothing\n", ["empty"]),
        (CLEAN, "- a", ["top level", "channels"]),
        ("3.0", "!!python/object/apply:os.getpid []", ["not readable"]),
    ],
)
def test_a_mistake_names_the_file_the_key_and_what_is_accepted(tmp_path, old, new, words):
    with pytest.raises(ProfileError) as error:
        load(tmp_path, CLEAN.replace(old, new))
    assert [word for word in ["robot.yaml", *words] if word not in str(error.value)] == []


def test_a_profile_past_the_size_limit_is_refused(tmp_path):
    with pytest.raises(ProfileError, match=str(MAX_PROFILE_BYTES)):
        load(tmp_path, CLEAN + "#" * MAX_PROFILE_BYTES)


def test_an_unknown_name_lists_the_shipped_profiles():
    with pytest.raises(ProfileError, match=r"g1_29dof"):
        load_profile("g1")


def test_the_default_records_the_four_usual_topics_and_the_authoritys():
    assert [channel.topic for channel in load_profile().recorded] == [
        *("/imu", "/joint_states", "/policy_step", "/actuator_ack"),
        *("/guard_event", "/authority", "/run_identity"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped_profiles())
def test_a_shipped_profile_survives_being_stored(name):
    profile = load_profile(name)
    assert Profile.model_validate_json(profile.model_dump_json()) == profile
