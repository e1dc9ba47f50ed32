import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public test data. Tests on it skip without it, except in CI."""
    if "WSIPROC_DATA" not in os.environ and not os.environ.get("CI"):
        pytest.skip("set WSIPROC_DATA to test on real images")
    return Path(os.environ["WSIPROC_DATA"])
