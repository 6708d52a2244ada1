"""NATS and Postgres outside the cluster, with TLS, as production has them."""

import contextlib
import tempfile
from dataclasses import dataclass
from pathlib import Path

from longhaul import Client
from longhaul.transport import nats_tls
from tests.chaos.certificates import Authority, Certificate
from tests.chaos.nats_cluster import run_nats
from tests.chaos.postgres_pair import run_postgres
from tests.chaos.proxy import Proxy
from tests.kubernetes.machine import NODE


@dataclass
class Servers:
    # For pods, by their keys in the chart's Secret.
    urls: dict[str, str]
    certificate: Certificate
    # For the tests' own process.
    postgres_url: str

    def client(self):
        return Client(self.urls["nats_url"], tls=nats_tls.context(*self.certificate))


@contextlib.asynccontextmanager
async def run_servers():
    # Postgres's user cannot reach pytest's folders.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        authority = Authority(folder / "authority")
        async with (
            run_nats(folder, authority.issue("nats", also=[NODE]), size=1) as nats,
            run_postgres(folder, authority.issue("db", also=[NODE])) as postgres,
            Proxy(f"{nats.url} {nats.worker_url} {postgres.url.partition('?')[0]}", NODE) as proxy,
        ):
            keys = "nats_url", "worker_nats_url", "postgres_url"
            urls = dict(zip(keys, proxy.url.split(), strict=True))
            yield Servers(urls, authority.issue("client"), postgres.url)
