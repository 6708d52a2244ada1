"""`make release`: records this version's surface and data, to check later versions against."""

import asyncio
import contextlib
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from longhaul import Client
from longhaul.testing.servers import embedded_servers
from tests.archive.places import Place
from tests.compatibility import releases, stored, surface
from tests.installation import Installation


async def record_data(urls, root, release):
    installation = Installation(
        nats_url=urls.nats_url,
        postgres_url=urls.postgres_url,
        payload_store=str(root / "payloads"),
        payloads_listen="127.0.0.1:0",
        secret_keys=stored.KEYS,
        host="host",
    )
    async with Client(urls.nats_url) as client:
        with contextlib.closing(Place(installation, client, root)) as place:
            await stored.record(place, release)
        await installation.stop()


version = tomllib.loads((surface.ROOT / "pyproject.toml").read_text())["project"]["version"]
if (release := releases.FOLDER / version).exists():
    sys.exit(f"{version} is recorded already, and a record never changes. Raise the version.")
with embedded_servers() as urls, tempfile.TemporaryDirectory(prefix="longhaul-") as root:
    (draft := Path(root, "record")).mkdir()
    asyncio.run(record_data(urls, Path(root), draft))
    api = {"names": surface.PUBLIC_NAMES, "python": surface.python_api()}
    releases.keep_surface(draft, {**api, "documents": surface.documents()})
    shutil.copytree(draft, release)
print("Recorded", release.relative_to(surface.ROOT))
