import itertools

import pytest

from longhaul_contracts import rpc
from tests.git_server import git_server
from tests.runtime.repositories.work import WORK


@pytest.fixture
async def server(tmp_path):
    async with git_server(tmp_path / "server") as server:
        server.create("app", {"README": "start\n"})
        yield server


@pytest.fixture
def app(server):
    return {"root": "app", "url": server.url("app"), "push": WORK}


@pytest.fixture
def issued(client, server):
    """The product issues tokens that the server accepts. Each is listed with its URL."""
    issued, numbers = {}, itertools.count(1)

    @client.serves("git.issue-token")
    async def issue(request: rpc.TokenRequest) -> rpc.IssuedToken:
        token = f"issued-walrus-token-{next(numbers)}"
        server.tokens.add(token)
        issued[token] = request.url
        return rpc.IssuedToken(token=token)

    return issued
