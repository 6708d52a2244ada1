import pytest

from tests.e2e.machine import Machine


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        yield machine
