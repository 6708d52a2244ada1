import contextlib

import pytest

from tests.infra.containers import Host


@pytest.fixture
async def host(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        yield Host(tmp_path, stack)
