import os
import tempfile
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

_cache = tempfile.TemporaryDirectory(prefix="canter-tests-")
os.environ["CANTER_CACHE_DIR"] = _cache.name
os.environ["JAX_PLATFORMS"] = "cpu"


@pytest.fixture(scope="session")
def shared():
    """The folder of outside test data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the folder ../shared, which is absent")
    return SHARED
