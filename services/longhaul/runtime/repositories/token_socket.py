"""Serves tokens on a Unix socket to `git credential-cache`, which takes us for its daemon.

That client ships with git, so a sandbox needs no program of ours. It sends `key=value` lines,
closes its side, and passes whatever comes back on to git.
"""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import quote

from longhaul.runtime.repositories.tokens import Tokens
from longhaul.runtime.sandboxes.remote.wire import socket_address
from longhaul.runtime.system import pipes, timeouts
from longhaul_contracts import limits
from longhaul_contracts.errors import Refusal

_REQUEST_BYTES = 64 * limits.KIB
_REQUEST_SECONDS = 10
_CONNECTIONS = 64


@contextlib.asynccontextmanager
async def serve_tokens(path: Path, tokens: Tokens) -> AsyncIterator[None]:
    talks: set[asyncio.Task[None]] = set()

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(talks) >= _CONNECTIONS:
            writer.close()
            return
        talks.add(talk := asyncio.create_task(_talk(reader, writer, tokens)))
        talk.add_done_callback(talks.discard)
        talk.add_done_callback(lambda _: writer.close())

    with socket.socket(socket.AF_UNIX) as listener:
        await asyncio.to_thread(_bind, listener, path)
        server = await asyncio.start_unix_server(connected, sock=listener)
        try:
            yield
        finally:
            server.close()
            for talk in talks:
                talk.cancel()
            await asyncio.gather(*talks, return_exceptions=True)


def _bind(listener: socket.socket, path: Path) -> None:
    """By a short link if the path is long. Git copes with that by itself."""
    path.unlink(missing_ok=True)
    with socket_address(path) as address:
        listener.bind(address)


async def _talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, tokens: Tokens) -> None:
    # With no answer, git fails as it would with no helper.
    with contextlib.suppress(OSError, Refusal, ValueError):
        request = b""
        async with asyncio.timeout(_REQUEST_SECONDS):
            while chunk := await reader.read(_REQUEST_BYTES):
                if len(request := request + chunk) > _REQUEST_BYTES:
                    return
        async with timeouts.timeout(limits.GIT_SECONDS):
            await pipes.send(writer, await _answer(request, tokens))


async def _answer(request: bytes, tokens: Tokens) -> bytes:
    lines = request.decode(errors="replace").split("\n")
    fields = {key: value for key, _, value in (line.partition("=") for line in lines)}
    if fields.get("protocol") not in ("http", "https") or not fields.get("host"):
        return b""
    host, path = quote(fields["host"], safe=":[]"), quote(fields.get("path", ""), safe="/@:+,=")
    url = f"{fields['protocol']}://{host}/{path}"
    match fields.get("action"):
        case "get" if login := await tokens.login(url, fields.get("username")):
            return f"username={login.username}\npassword={login.password}\n".encode()
        case "erase":
            await tokens.reject(url, fields.get("password", ""))
    return b""
