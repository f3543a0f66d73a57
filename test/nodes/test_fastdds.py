"""The Fast DDS setting that Kilted needs, and what becomes of a user's own profile file."""

import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from g1_common import fastdds
from g1_common.errors import G1Error
from g1_flight_recorder.resources import share_dir

SHIPPED = share_dir("config") / "dds/fastdds.xml"
WHITELIST = "<transport_descriptors><transport_descriptor><transport_id>eth</transport_id></transport_descriptor></transport_descriptors>"  # noqa: E501
PARTICIPANT = '<participant profile_name="lab" is_default_profile="true"><rtps><name>lab</name></rtps></participant>'


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (fastdds.VARIABLE, fastdds.OLD_VARIABLE):
        monkeypatch.delenv(name)


def applied():
    """The profile that Fast DDS would read."""
    before = dict(os.environ)
    with fastdds.setting_applied():
        root = ElementTree.parse(os.environ[fastdds.VARIABLE])
    assert os.environ == before
    (participant,) = root.findall(".//{*}participant[@is_default_profile='true']")
    settings = [[part.text for part in item] for item in participant.findall(".//{*}property")]
    assert settings == [["fastdds.type_propagation", "disabled"]]
    return root


def test_with_no_file_of_the_users_the_setting_applies_quietly(capsys):
    applied()
    assert not capsys.readouterr().err


@pytest.mark.parametrize("variable", [fastdds.VARIABLE, fastdds.OLD_VARIABLE, None])
@pytest.mark.parametrize(
    "text",
    [
        f'<dds xmlns="http://www.eprosima.com"><profiles>{WHITELIST}{PARTICIPANT}</profiles></dds>',
        f"\ufeff<profiles>{WHITELIST}</profiles>",
        SHIPPED.read_text().replace(">disabled", ">enabled").replace("<profiles>", f"<profiles>{WHITELIST}"),
    ],
    ids=["own participant", "no participant", "switched on"],
)
def test_a_users_file_is_kept_with_the_setting_added_and_a_word(monkeypatch, capsys, variable, text):
    own = Path("lab.xml" if variable else fastdds.LOCAL_FILE)
    own.write_text(text, encoding="utf-8")
    if variable:
        monkeypatch.setenv(variable, str(own))
    assert applied().findtext(".//transport_id") == "eth"
    assert own.name in capsys.readouterr().err
    assert own.read_text(encoding="utf-8") == text


def test_a_file_that_has_the_setting_is_used_as_it_is(monkeypatch, capsys):
    monkeypatch.setenv(fastdds.VARIABLE, str(SHIPPED))
    with fastdds.setting_applied():
        assert os.environ[fastdds.VARIABLE] == str(SHIPPED)
    assert not capsys.readouterr().err


def test_a_missing_file_stops_the_node_before_it_joins_the_network(monkeypatch):
    monkeypatch.setenv(fastdds.VARIABLE, "gone.xml")
    with pytest.raises(G1Error, match=r"gone\.xml"):
        applied()


@pytest.mark.parametrize(
    ("rmw", "version", "needed"),
    [("rmw_fastrtps_cpp", "8.4.3", False), ("rmw_fastrtps_cpp", "9.3.3", True), ("rmw_cyclonedds_cpp", "9.0.0", False)],
)
def test_only_fast_dds_3_needs_it(tmp_path, monkeypatch, rmw, version, needed):
    (tmp_path / "share" / rmw).mkdir(parents=True)
    (tmp_path / "share" / rmw / "package.xml").write_text(f"<package><version>{version}</version></package>")
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    assert fastdds.needs_setting(rmw) is needed
