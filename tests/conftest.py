import os
import signal
from pathlib import Path

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
# A job that a shell starts in the background ignores Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def records():
    """The folder of public records."""
    folder = os.environ.get("MPCC_HYBRID_DATA")
    if not folder:
        pytest.skip("MPCC_HYBRID_DATA does not name the folder of public records")
    return Path(folder)
