"""The embedded nats-server and Postgres, and the data folder under them."""

import asyncio
import json
import os
import shutil
import signal
import socket
import stat
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import nats
import psutil
import psycopg
import pytest

from longhaul.stack import FolderInUseError, StackError
from longhaul.stack.data_folder import add_tenant, hold_folder
from longhaul.stack.nats_server import admit
from longhaul.stack.servers import run_servers

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
on_linux = pytest.mark.skipif(not psutil.LINUX, reason="needs Linux")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    data = tmp_path_factory.mktemp("template") / "data"

    async def create():
        async with run_servers(data) as servers:
            sql(servers.postgres_url, "CREATE TABLE kept AS SELECT 'é' AS word")

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(create())
    return data


@pytest.fixture
def data(template, tmp_path):
    """A copy of a stopped data folder, at a path that would break careless quoting."""
    return shutil.copytree(template, tmp_path / 'it\'s a "cöpy" $HOME')


@pytest.fixture
async def servers(data):
    async with run_servers(data) as servers:
        yield servers


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def family(*pids):
    return [p.pid for pid in pids for p in (psutil.Process(pid), *psutil.Process(pid).children())]


def busy_backend(url):
    """A connection whose backend computes, and so does not notice that its server died."""
    connection = psycopg.connect(url)
    connection.pgconn.send_query(b"DO $$ BEGIN LOOP END LOOP; END $$")
    return connection


async def test_a_copied_folder_serves_its_data_durably(servers):
    settings = "current_setting('fsync'), current_setting('server_encoding')"
    assert sql(servers.postgres_url, f"SELECT word, {settings} FROM kept") == [("é", "on", "UTF8")]
    async with await nats.connect(servers.nats_url) as client:
        await client.jetstream().add_stream(name="KEPT", subjects=["kept"])
    assert list((servers.data / "nats").rglob("KEPT"))


def test_a_new_folder_and_its_secrets_are_private(template):
    paths = (template, template / "state.json", template / "nats-users.conf")
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]


async def test_servers_listen_on_loopback_alone_and_show_no_secret(servers):
    urls = [urlsplit(u) for u in (servers.nats_url, servers.postgres_url, servers.worker_nats_url)]
    for child, url in zip((servers.nats, servers.postgres), urls, strict=False):
        process = psutil.Process(child.pid)
        listening = [c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
        assert listening == [("127.0.0.1", url.port)]
        assert process.net_connections("unix") == []
        shown = f"{process.cmdline()} {child.log.read_text()}"
        assert not any(url.password in shown for url in urls)


async def test_wrong_credentials_are_refused(servers):
    def wrong(url):
        return url.replace(urlsplit(url).password, "wrong")

    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        sql(wrong(servers.postgres_url), "SELECT 1")
    for url in (wrong(servers.nats_url), f"nats://{servers.nats_url.split('@')[1]}"):
        client = nats.NATS()
        with pytest.raises(nats.errors.Error, match="Authorization Violation"):
            await client.connect(url, allow_reconnect=False)
        await client.close()


async def test_admitting_a_tenant_keeps_streams_and_revoking_it_keeps_connections(servers, until):
    async with await nats.connect(servers.nats_url, allow_reconnect=False) as client:
        await client.jetstream().add_stream(name="KEPT", subjects=["kept"])
    password = add_tenant(servers.data, "ada")
    await admit(servers.nats, servers.data, servers.state, {"ada": password}, is_new=True)
    url = f"nats://tenant-ada:{password}@{servers.nats_url.split('@')[1]}"
    async with (
        await nats.connect(servers.nats_url, allow_reconnect=False) as client,
        await nats.connect(url, allow_reconnect=False) as tenant,
    ):
        heard = await client.subscribe("longhaul.ada.query.x")
        await client.jetstream().publish("kept")
        await tenant.publish("longhaul.ada.query.x", b"hello")
        assert (await heard.next_msg(30)).data == b"hello"
        await admit(servers.nats, servers.data, servers.state, {}, is_new=False)
        await until(lambda: tenant.is_closed)
        assert (await client.jetstream().publish("kept")).seq == 2


async def test_a_folder_in_use_is_refused(data, supervise):
    supervisor, url, *_ = supervise(data)
    with pytest.raises(FolderInUseError, match=f"in use by process {supervisor.pid}"):
        async with run_servers(data):
            pass
    assert sql(url, "SELECT 1") == [(1,)]


async def test_stopping_leaves_no_process(data, alive):
    async with run_servers(data) as servers:
        pids = family(servers.nats.pid, servers.postgres.pid)
        client = psycopg.connect(servers.postgres_url)
    client.close()
    assert not any(map(alive, pids))
    assert "database system is shut down" in servers.postgres.log.read_text().splitlines()[-1]


@on_linux
async def test_killing_the_supervisor_leaves_no_process(data, supervise, until, alive):
    supervisor, url, *servers = supervise(data)
    client = busy_backend(url)
    pids = family(*servers)
    assert client.info.backend_pid in pids
    supervisor.kill()
    await until(lambda: not any(map(alive, pids)))
    client.close()


async def test_a_folder_works_again_after_everything_was_killed(data, supervise, until, alive):
    supervisor, url, nats_pid, postgres_pid = supervise(data)
    sql(url, "INSERT INTO kept VALUES ('new')")
    client = busy_backend(url)
    backend = client.info.backend_pid
    await until(lambda: " DO" in " ".join(psutil.Process(backend).cmdline()))
    supervisor.send_signal(signal.SIGSTOP)  # So that it restarts nothing.
    for pid in (postgres_pid, nats_pid, supervisor.pid):
        os.kill(pid, signal.SIGKILL)
    await until(lambda: not alive(nats_pid))
    shutil.rmtree(data / "nats")
    assert alive(backend)
    async with run_servers(data) as servers:
        assert not alive(backend)
        assert servers.postgres_url == url
        assert sql(url, "SELECT count(*) FROM kept") == [(2,)]
        async with await nats.connect(servers.nats_url) as broker:
            await broker.jetstream().add_stream(name="AGAIN", subjects=["again"])
    client.close()


async def test_a_pid_file_naming_a_zombie_does_not_stop_the_start(data, until, alive):
    async with run_servers(data) as servers:
        await servers.postgres.kill()
        owner = (data / "postgres").stat().st_uid
        with subprocess.Popen(["true"], user=owner) as zombie:
            await until(lambda: not alive(zombie.pid))
            (data / "postgres" / "postmaster.pid").write_text(f"{zombie.pid}\n{data}/postgres\n")
            await servers.postgres.start()
        assert sql(servers.postgres_url, "SELECT count(*) FROM kept") == [(1,)]


async def test_a_copy_of_a_running_folder_leaves_the_original_alone(servers, tmp_path, alive):
    pids = servers.nats.pid, servers.postgres.pid
    async with run_servers(shutil.copytree(servers.data, tmp_path / "twin")) as twin:
        assert twin.postgres_url != servers.postgres_url
        assert all(map(alive, pids))


async def test_servers_that_die_come_back_on_their_ports(servers, until):
    for child in (servers.nats, servers.postgres):
        first = child.pid
        os.kill(first, signal.SIGKILL)
        await until(lambda: child.pid != first)  # noqa: B023
        await child.start()
    assert sql(servers.postgres_url, "SELECT count(*) FROM kept") == [(1,)]
    async with await nats.connect(servers.nats_url) as client:
        assert await client.jetstream().streams_info() == []


async def test_only_a_port_that_was_taken_changes(tmp_path):
    async with hold_folder(tmp_path) as first:
        pass
    with socket.create_server(("127.0.0.1", first.ports["nats"])):
        async with hold_folder(tmp_path) as second:
            changed = {name for name, port in first.ports.items() if second.ports[name] != port}
    assert changed == {"nats"}
    assert second.postgres_password == first.postgres_password


@pytest.mark.parametrize(
    ("file", "text", "advice"),
    [
        ("state.json", None, "no state.json"),
        ("state.json", "{", "is damaged"),
        ("state.json", json.dumps({"version": 2}), "has version 2"),
        ("postgres/PG_VERSION", "14\n", "needs Postgres 14"),
    ],
)
async def test_a_folder_that_cannot_be_used_says_why(data, file, text, advice):
    (data / file).unlink()
    if text:
        (data / file).write_text(text)
    with pytest.raises(StackError, match=advice):
        async with run_servers(data):
            pass


@as_root
@on_linux
@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv")
def test_root_works_in_a_closed_folder_with_only_dockers_capabilities(tmp_path, supervise):
    docker = "chown dac_override fowner fsetid kill setgid setuid setpcap setfcap"
    tmp_path.chmod(0o700)
    bounds = ",".join(["-all", *(f"+{name}" for name in docker.split())])
    _, url, _, pid = supervise(tmp_path / "data", "setpriv", f"--bounding-set={bounds}")
    assert sql(url, "SHOW data_directory") == [(str(tmp_path / "data" / "postgres"),)]
    assert psutil.Process(pid).uids().real != 0
    assert "CapEff:\t0000000000000002" in Path(f"/proc/{pid}/status").read_text()
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o700
