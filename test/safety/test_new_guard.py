"""A guard is one file."""

import pickle

import pytest

from g1_flight_recorder.bundle import verify
from g1_flight_recorder.bundle.describe import guard_bits_by_name
from g1_flight_recorder.embedded import Recorder
from g1_flight_recorder.profile import Profile, ProfileError, load_profile, parse_profile
from g1_flight_recorder.profile.safety import built_in_bits, guard_kinds, guards_schema
from g1_flight_recorder.safety import guards
from g1_flight_recorder.safety.watch import run_guards
from support.guards import message, profile

IMPACT = """
from g1_flight_recorder.safety.guards.base import LimitGuard


class Impact(LimitGuard):
    name, bit = "impact", {bit}
    signals = ("linear_acceleration",)
    default_limit, unit = 50.0, "m/s^2"
    on_motion = True
"""


@pytest.fixture
def drop_in(tmp_path, monkeypatch):
    def forget():
        guard_kinds.cache_clear()
        guards_schema.cache_clear()

    def add(bit):
        (tmp_path / f"impact_{bit}.py").write_text(IMPACT.format(bit=bit))
        monkeypatch.setattr(guards, "__path__", [*guards.__path__, str(tmp_path)])
        forget()

    yield add
    forget()


def test_a_new_file_gives_a_profile_key_a_bit_a_limit_and_a_guard_live_and_in_training(drop_in, tmp_path):
    with pytest.raises(ProfileError, match="impact: unknown key"):
        profile({"impact": {}})
    drop_in(17)
    settings = profile({"impact": {"limit": 30}})
    stream = [message("/imu", "sensor_msgs/Imu", ms, linear_acceleration={"z": z}) for ms, z in enumerate([9.8, 31])]
    assert [(event.guard, event.tripped_bits) for event in run_guards(settings, stream)][-1] == ("impact", 1 << 17)
    assert guards.guard_limits(settings) == {"linear_acceleration": (-30, 30)}
    assert "impact" in guards.motion_guards() and guard_bits_by_name(settings)["impact"] == 17
    assert "impact" in Profile.model_json_schema()["$defs"]["Guards"]["properties"]

    with Recorder(tmp_path / "out", period_s=0.02, profile=settings) as recorder:
        for z in (9.8, 31):
            recorder.step({"linear_acceleration": [0, 0, z]})
    (incident,) = recorder.incidents
    assert incident.reasons == ("impact",) and verify(incident.path).ok


def test_a_bit_that_is_taken_is_refused(drop_in):
    drop_in(5)
    with pytest.raises(TypeError, match="impact needs a bit"):
        guard_kinds()


def test_the_bits_that_bundles_store_stay_as_they_are():
    stored = """stale_sensor deadline_miss non_finite command_envelope base_height base_tilt lateral_velocity
        ownership_conflict lease_expired human_stop joint_speed gyro casing_temperature winding_temperature battery
        motor_fault save_button"""
    assert built_in_bits().items() >= {name: bit for bit, name in enumerate(stored.split())}.items()


def test_a_profile_is_stored_with_its_guards_in_the_order_of_their_bits():
    g1 = load_profile("g1_29dof")
    assert list(g1.model_dump()["guards"]) == [*built_in_bits(), "custom"]
    assert Profile.model_validate_json(g1.model_dump_json()) == pickle.loads(pickle.dumps(g1)) == g1


@pytest.mark.parametrize(
    ("wrong", "said"),
    [
        ({"human_stop": {"chord": "L3+B"}}, "chord"),
        ({"stale_sensor": {"topics": ["/lidar"]}}, "/lidar is not among the channels"),
        ({"command_envelope": {"joints": {"FR_hip": [0, 1]}}}, "Did you mean FR_hip_joint"),
    ],
)
def test_a_wrong_chord_topic_or_joint_is_refused_with_the_profile_but_a_stored_one_opens(wrong, said):
    document = {"robot": {"name": "go2"}, "guards": wrong}
    with pytest.raises(ProfileError, match=f"{said}.*in p.yaml"):
        parse_profile(document, "p.yaml")
    assert guards.guard_limits(Profile.model_validate(document), also=["base_tilt"])["tilt"] == (-1, 1)
