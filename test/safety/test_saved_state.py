"""What outlasts an authority."""

import pytest

from g1_common.errors import G1Error
from g1_flight_recorder.message_codes import GRANTED, REVOKED, WAITING
from g1_flight_recorder.safety.authority import Authority
from g1_flight_recorder.safety.saved_state import StateFile, default_state_path
from support.guards import feed, imu, profile


def live(path, *tilts, clock_id="boot", clean=False, rearm=False):
    """One authority's life, and its state at the end."""
    file, subject = StateFile(path), Authority(profile({"base_tilt": {}}, authority={"mode": "active"}), clock_id, 0)
    subject.resume(file.found, 0)
    for ms, tilt in enumerate(tilts):
        feed(subject.watch, sample := imu(ms, tilt))
        subject.update(sample[4])
    if rearm:
        subject.rearm(sample[4])
    file.save(subject.saved_state())
    left = path.read_bytes()
    file.close()
    if not clean:  # A killed process doesn't get to close it.
        path.write_bytes(left)
    return subject.state


@pytest.mark.parametrize("clean", [True, False])
def test_a_revocation_outlasts_restarts_and_reboots_until_a_rearm(tmp_path, clean):
    path = tmp_path / "state.json"
    assert live(path, 0, 2, clean=clean) == REVOKED
    assert live(path, 0, clean=clean) == live(path, 0, clock_id="another boot", clean=clean) == REVOKED
    assert live(path, 0, rearm=True, clean=clean) == live(path, 0, clean=True) == GRANTED
    assert not path.exists()


@pytest.mark.parametrize(
    ("clean", "clock_id", "state"), [(False, "boot", REVOKED), (True, "boot", WAITING), (False, "later", WAITING)]
)
def test_a_robot_that_is_found_lying_has_fallen_only_if_the_authority_died_watching_it(
    tmp_path, clean, clock_id, state
):
    live(tmp_path / "state.json", 0, clean=clean)
    assert live(tmp_path / "state.json", 2, clock_id=clock_id) == state


def test_a_damaged_file_is_a_revocation_and_one_that_cannot_be_written_is_an_error(tmp_path):
    (path := tmp_path / "state.json").write_bytes(bytes(4096))
    assert live(path, 0) == REVOKED
    with pytest.raises(G1Error, match="XDG_STATE_HOME"):
        StateFile(path / "state.json")


def test_each_robot_has_its_own_file_however_the_profiles_path_is_spelt(tmp_path, monkeypatch):
    (tmp_path / "p.yaml").touch()
    monkeypatch.chdir(tmp_path)
    assert default_state_path("/a", "p.yaml") == default_state_path("/a", str(tmp_path / "p.yaml"))
    assert default_state_path("/a", "p.yaml") != default_state_path("/b", "p.yaml")
