"""Settings and fixtures for every test."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from g1_common.fastdds import OLD_VARIABLE, VARIABLE
from g1_flight_recorder.loopback import claim_domain, confine
from g1_flight_recorder.resources import share_dir

# Humble's messages always check what their fields are given. This makes later ones do so.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

BROWSER_PATIENCE_MS = 60_000

# The files that import ROS or drive a browser, directly or through their support.
NEEDS_ROS_OR_A_BROWSER = re.compile(
    r"^(from|import) (rclpy|launch|playwright|\w+_msgs|std_srvs|support\.(ros|reader|demos)\b"
    r"|g1_flight_recorder\.(msg|srv|nodes)\b)",
    re.MULTILINE,
)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="Leave out what needs ROS or a browser, or is marked slow.")


def pytest_configure(config):
    if config.getoption("quick"):
        config.option.markexpr = "not slow"
        sys.modules["rclpy"] = None  # A test that still reaches for ROS fails.


def pytest_ignore_collect(collection_path, config):
    if config.getoption("quick") and collection_path.match("test_*.py"):
        return bool(NEEDS_ROS_OR_A_BROWSER.search(collection_path.read_text())) or None
    if config.getoption("quick") and collection_path.name in ("nodes", "docs"):
        return True
    return None


@pytest.fixture(scope="session", autouse=True)
def dds_on_loopback():
    """Every test process, and whatever it starts, has a DDS domain of its own on this machine."""
    with claim_domain() as domain:
        confine(os.environ, domain)
        # With this, Fast DDS announces the address that a Cyclone DDS on lo accepts.
        os.environ.update(dict.fromkeys((VARIABLE, OLD_VARIABLE), str(share_dir("config") / "dds" / "loopback.xml")))
        yield domain


@pytest.fixture(scope="session", autouse=True)
def own_state_directory(tmp_path_factory):
    """An authority remembers a revocation there, which must not outlast the tests."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Findings and unpacked zips are kept there."""
    os.environ["G1_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", params=[None, "lo"], ids=["ros", "dds"])
def interface(request):
    """Runs a module's tests with our nodes on each transport. The tests' own node is always on ROS."""
    return request.param


@pytest.fixture(scope="session")
def test_data():
    """The directory of other people's files."""
    if not os.environ.get("G1_TEST_DATA"):
        pytest.skip("G1_TEST_DATA is not set")
    return Path(os.environ["G1_TEST_DATA"]).resolve()


@pytest.fixture(scope="module")
def dask_scheduler():
    """The address of a cluster with one worker process. A task may kill it only once, which keeps tests short."""
    import dask
    from distributed import LocalCluster

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster,
    ):
        yield cluster.scheduler_address


@pytest.fixture(scope="module")
def browser():
    """Real Chromium. Playwright keeps an event loop running while it is open, which other modules must not meet."""
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed: run .ci/viewers.sh")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=BROWSER_PATIENCE_MS)
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-smooth-scrolling"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def visit(browser):
    """Opens a file with no network, given Playwright's options. Any error, dialog or request fails the test."""
    pages, trouble = [], []

    def visit(path, **options):
        page = browser.new_page(**{"viewport": {"width": 1366, "height": 768}, "offline": True} | options)
        pages.append(page)
        page.set_default_timeout(BROWSER_PATIENCE_MS)
        page.on("pageerror", lambda error: trouble.append(error.message))
        page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
        page.goto(path.as_uri())
        return page

    yield visit
    for page in pages:
        page.close()
    assert trouble == []
