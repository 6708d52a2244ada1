"""One `longhaul up` for all of these tests, each of which has its own folder and session."""

import pytest

from tests.e2e.machine import Machine


@pytest.fixture(scope="session")
def stack(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("stack")) as host:
        host.address = host.up("--scripted-model").address
        yield host


@pytest.fixture
def machine(stack, tmp_path):
    with Machine(tmp_path, stack.data) as machine:
        yield machine


@pytest.fixture
def alone(tmp_path):
    """A machine with no stack."""
    with Machine(tmp_path) as machine:
        yield machine
