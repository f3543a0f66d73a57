"""demo.md, followed from top to bottom. support/reader.py says how."""

from g1_flight_recorder.bundle import list_bundles


def test_demo(reader):
    reader.read()
    found = [bundle.manifest.trigger.first_reason for bundle in list_bundles("falls")[0]]
    assert (len(list_bundles("incidents")[0]), found) == (2, ["non_finite"])
