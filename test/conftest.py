"""Settings and fixtures for every test."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from g1_flight_recorder.loopback import claim_domain, confine

# Humble's messages always check what their fields are given. This makes later ones do so.
os.environ["ROS_PYTHON_CHECK_FIELDS"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def dds_on_loopback():
    """Every test process, and whatever it starts, has a DDS domain of its own on this machine."""
    with claim_domain() as domain:
        confine(os.environ, domain)
        yield domain


@pytest.fixture(scope="session")
def test_data():
    """The directory of other people's files."""
    if not os.environ.get("G1_TEST_DATA"):
        pytest.skip("G1_TEST_DATA is not set")
    return Path(os.environ["G1_TEST_DATA"]).resolve()
