import tempfile
from pathlib import Path

import pytest

from tests.chaos.certificates import Authority


@pytest.fixture
def folder():
    # Not under tmp_path, which Postgres's user may not enter when root runs the tests.
    with tempfile.TemporaryDirectory(prefix="longhaul-chaos-") as name:
        yield Path(name)


@pytest.fixture
def authority(folder):
    return Authority(folder / "certificates")
