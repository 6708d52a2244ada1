"""Lists, reads and deletes the files that a tenant's sessions with one `memory.key` share."""

from dataclasses import dataclass

from longhaul.client.queries import Queries
from longhaul_contracts import memory, queries


@dataclass(frozen=True)
class Memory:
    """`Client.memory` gives one."""

    _queries: Queries
    key: str

    async def files(self) -> list[memory.MemoryFile]:
        query = memory.MemoryQuery(key=self.key)
        return (await self._queries.ask(queries.MEMORY, query)).files

    async def read(self, path: str) -> bytes:
        """Raises `longhaul.not-found` if there is no such file."""
        query = memory.MemoryFileQuery(key=self.key, path=path)
        return (await self._queries.ask(queries.MEMORY_FILE, query)).data

    async def delete(self, path: str | None = None) -> int:
        """Deletes that file or folder, or else all. Gives the number of files."""
        query = memory.DeleteMemory(key=self.key, path=path)
        return (await self._queries.ask(queries.MEMORY_DELETE, query)).files
