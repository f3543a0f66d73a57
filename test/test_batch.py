"""The batch runner, on real processes and a real Dask cluster."""

import os
import socket
import subprocess
import sys
from functools import partial
from operator import methodcaller

import pytest

from g1_common.errors import G1Error
from g1_state_tools import batch
from g1_state_tools.batch import run_batch

pytestmark = pytest.mark.slow

# Workers can't import a test module, so each item is a call of a library function.
CALL = methodcaller("__call__")
ITEMS = [partial(abs, -1), partial(int, "x"), partial(os._exit, 1), os.getpid, partial(abs, -5)]


@pytest.fixture
def silent_port():
    """A port that this test holds and doesn't listen on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def assert_only_the_bad_items_failed(outcomes):
    assert [outcome.item for outcome in outcomes] == ITEMS
    assert [outcome.ok for outcome in outcomes] == [True, False, False, True, True]
    assert (outcomes[0].value, outcomes[4].value) == (1, 5)
    assert outcomes[1].error.startswith("ValueError: invalid literal")
    assert "worker process died" in outcomes[2].error
    assert outcomes[3].value != os.getpid()


def test_an_error_or_a_dead_process_fails_only_its_own_item(capsys):
    assert_only_the_bad_items_failed(run_batch(CALL, ITEMS, workers=2, label="Working"))
    assert capsys.readouterr() == ("", "")  # A log gets no progress bar.


def test_the_same_holds_on_a_dask_cluster(dask_scheduler):
    assert_only_the_bad_items_failed(run_batch(CALL, ITEMS, scheduler=dask_scheduler))


def test_a_scheduler_that_doesnt_answer_is_named(monkeypatch, silent_port):
    monkeypatch.setattr(batch, "CONNECT_TIMEOUT_S", 0.3)
    with pytest.raises(G1Error, match=f"No Dask scheduler answers at tcp://127.0.0.1:{silent_port}"):
        run_batch(abs, [1], scheduler=f"tcp://127.0.0.1:{silent_port}")


def test_workers_end_when_their_parent_is_killed():
    work = "import os, time; os.kill(os.getppid(), 9); time.sleep(200)"
    code = f"from g1_state_tools.batch import run_batch; run_batch(exec, [{work!r}])"
    # This returns only once the worker has closed the output pipes too.
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120, check=False).returncode == -9
