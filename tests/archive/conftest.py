import contextlib
from urllib.parse import urlsplit

import psycopg
import pytest

from longhaul import Client
from longhaul.testing.servers import embedded_servers
from tests.archive.places import CONTROL, Place
from tests.installation import Installation


@pytest.fixture
async def bare(installation, nats_url, tmp_path):
    """No service runs yet."""
    async with Client(nats_url) as client:
        with contextlib.closing(Place(installation, client, tmp_path)) as place:
            yield place


@pytest.fixture
async def here(bare):
    bare.control = await bare.installation.start(*CONTROL)
    await bare.worker()
    return bare


@contextlib.asynccontextmanager
async def _another(installation, root, nats_url, postgres_url, tenant):
    own = {"nats_url": nats_url, "postgres_url": postgres_url, "tenant": tenant}
    other = Installation(**{**installation.settings, **own, "payload_store": str(root / "store")})
    async with Client(nats_url, tenant=tenant) as client:
        with contextlib.closing(Place(other, client, root)) as place:
            yield place
        await other.stop()


@pytest.fixture
async def there(installation, nats_url, postgres_url, tmp_path):
    """An empty database and store, for another tenant. It shares NATS, so only one may run."""
    name = urlsplit(postgres_url).path[1:] + "_there"
    with psycopg.connect(postgres_url, autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name}")
        url = urlsplit(postgres_url)._replace(path=f"/{name}").geturl()
        async with _another(installation, tmp_path / "there", nats_url, url, "acme") as place:
            yield place
        db.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def new_servers():
    with embedded_servers() as urls:
        yield urls


@pytest.fixture
async def afar(installation, new_servers, tmp_path):
    """Servers that have never been used."""
    urls = new_servers.nats_url, new_servers.postgres_url
    async with _another(installation, tmp_path / "afar", *urls, "default") as place:
        yield place
