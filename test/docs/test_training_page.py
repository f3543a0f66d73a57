"""training.md, followed from top to bottom. support/reader.py says how."""

from g1_flight_recorder.bundle import list_bundles


def test_training(reader, capsys):
    names = reader.names
    for _ in range(2):  # test/training/test_mjlab.py runs these, in mjlab's environment.
        compile(reader.take("python"), "training.md", "exec")
    reader.read()
    assert capsys.readouterr().out.split() == [str(bundle.path.absolute()) for bundle in list_bundles("incidents")[0]]
    assert names["env"].recorder.incidents
