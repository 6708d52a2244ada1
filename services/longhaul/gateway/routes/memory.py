"""Routes that list, read and delete the files that sessions with one `memory.key` share."""

from typing import Annotated
from urllib.parse import unquote

from fastapi import Path, Query
from pydantic import BeforeValidator
from starlette.responses import Response

from longhaul.gateway.context import BINARY, Deleter, Reader, router
from longhaul.transport.payloads import OCTETS
from longhaul_contracts import memory, queries

routes = router("memory")

# An agent wrote it, so a browser must neither show nor run it.
_INERT = {
    "content-disposition": "attachment",
    "content-security-policy": "default-src 'none'; sandbox",
}

Key = Annotated[memory.MemoryKey, BeforeValidator(unquote), Path(description="Escape any slash.")]


@routes.get("/memories")
async def list_memories(
    caller: Reader, cursor: memory.MemoryKey | None = None
) -> memory.MemoriesPage:
    query = memory.MemoriesQuery(cursor=cursor)
    return await caller.client.queries.ask(queries.MEMORIES, query)


@routes.get("/memories/{key}")
async def list_memory_files(caller: Reader, key: Key) -> memory.MemoryFiles:
    return memory.MemoryFiles(files=await caller.client.memory(key).files())


@routes.delete("/memories/{key}")
async def delete_memory(caller: Deleter, key: Key) -> memory.MemoryDeleted:
    """All of its files. Each session drops its copy at its next turn."""
    return memory.MemoryDeleted(files=await caller.client.memory(key).delete())


@routes.get("/memories/{key}/file", response_class=Response, responses={200: {"content": BINARY}})
async def get_memory_file(
    caller: Reader, key: Key, path: Annotated[memory.MemoryPath, Query()]
) -> Response:
    return Response(await caller.client.memory(key).read(path), 200, _INERT, OCTETS)


@routes.delete("/memories/{key}/file")
async def delete_memory_file(
    caller: Deleter,
    key: Key,
    path: Annotated[memory.MemoryPath, Query(description="Of a file, or of a folder.")],
) -> memory.MemoryDeleted:
    return memory.MemoryDeleted(files=await caller.client.memory(key).delete(path))
