"""A payload store that keeps each payload compressed, in a folder."""

import asyncio
import gzip
import os
import secrets
import tempfile
from pathlib import Path

from longhaul import Refusal


class Compressed:
    def __init__(self, folder):
        self._folder = Path(folder)
        # Enough for one replica. Several would have to share a key.
        self._key = secrets.token_bytes(32)

    async def grant_key(self):
        return self._key

    async def put(self, session, sha256, size, chunks):
        folder = self._folder.joinpath(*session)
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as drafts:
            with (draft := Path(drafts, sha256)).open("wb") as file:
                with gzip.open(file, "wb") as compressed:
                    async for chunk in chunks:
                        await asyncio.to_thread(compressed.write, chunk)
                file.flush()
                await asyncio.to_thread(os.fsync, file)
            await asyncio.to_thread(draft.replace, folder / f"{sha256}-{size}.gz")

    async def get(self, session, sha256):
        if not (path := next(self._folder.joinpath(*session).glob(f"{sha256}-*.gz"), None)):
            raise Refusal("longhaul.unknown-payload", "The session has no such payload.")

        async def chunks():
            with gzip.open(path) as file:
                while chunk := await asyncio.to_thread(file.read, 1 << 20):
                    yield chunk

        return int(path.stem.partition("-")[2]), chunks()
