"""docker-compose.yml, with processes in place of its containers."""

import asyncio
import contextlib
import json
import os
import re
import socket
import sys
from pathlib import Path

import nats
import pytest
import yaml

from longhaul import Client, serving
from longhaul.settings import Settings
from longhaul.stack.permissions import WORKER_PERMISSIONS
from longhaul.stack.programs import ensure_nats
from longhaul_contracts import events, work
from tests.installation import eventually

SERVICES = (*serving.SERVICES, serving.GATEWAY)
ROOT = Path(__file__).parents[2]
COMPOSE = (ROOT / "docker-compose.yml").read_text()
NATS_CONF = (ROOT / "infra/nats.conf").read_text()
# Two start as a number would, which nats-server must not take them for.
DOT_ENV = {"NATS_PASSWORD": "12e4ab", "NATS_WORKER_PASSWORD": "567890", "POSTGRES_PASSWORD": "pg77"}
DOT_ENV["SECRET_KEYS"] = f"{'1' * 32},{'2' * 32}"


def services(**variables):
    """As Compose would resolve them, given `.env`."""
    given = {**DOT_ENV, **variables}
    text = re.sub(
        r"\$\{([A-Z_]+):(?:-([^}]*)|\?[^}]*)\}",
        lambda found: given[found[1]] if found[2] is None else given.get(found[1], found[2]),
        COMPOSE,
    )
    return yaml.safe_load(text)["services"]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextlib.asynccontextmanager
async def running(argv, env, cwd):
    env = {"PATH": os.environ["PATH"], "HOME": str(cwd), **env}
    process = await asyncio.create_subprocess_exec(*argv, env=env, cwd=cwd)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


@pytest.fixture
async def composed(postgres_url, tmp_path):
    """Runs all but Postgres, and gives the ports of NATS and of the payload service."""
    nats_port, monitor_port, payloads_port, gateway_port = free_ports(4)
    # Containers know the payload service by another name than the host does.
    places = {
        "0.0.0.0:4222": f"127.0.0.1:{nats_port}",
        "nats:4222": f"127.0.0.1:{nats_port}",
        "127.0.0.1:8222": f"127.0.0.1:{monitor_port}",
        "0.0.0.0:8070": f"127.0.0.1:{payloads_port}",
        "0.0.0.0:8060": f"127.0.0.1:{gateway_port}",
        "payloads:8070": f"localhost:{payloads_port}",
        "postgresql://longhaul:pg77@postgres:5432/longhaul": postgres_url,
    }

    def moved(text, name):
        own = {path: str(tmp_path / name) for path in ("/var/lib/longhaul", "/dev/shm", "/data")}
        table = {**places, **own, "/etc/nats": str(tmp_path)}
        return re.sub("|".join(map(re.escape, table)), lambda found: table[found[0]], text)

    (tmp_path / "longhaul.conf").write_text(moved(NATS_CONF, "nats"))
    containers = services(PAYLOADS_PORT=str(payloads_port))
    programs = {"nats": [(await ensure_nats()).path]}
    programs |= dict.fromkeys(SERVICES, (sys.executable, "-m", "longhaul"))
    async with contextlib.AsyncExitStack() as stack:
        processes = []
        for name, program in programs.items():
            (tmp_path / name).mkdir()
            container = containers[name]
            argv = [*program, *(moved(each, name) for each in container["command"])]
            env = {k: moved(v, name) for k, v in container["environment"].items() if v is not None}
            processes.append(await stack.enter_async_context(running(argv, env, tmp_path / name)))

        async def healthy():
            assert [each.returncode for each in processes] == [None] * len(processes)
            for name in SERVICES:
                check = [moved(each, name) for each in containers[name]["healthcheck"]["test"][1:]]
                if await (await asyncio.create_subprocess_exec(*check)).wait():
                    return False
            return True

        await eventually(healthy)
        yield nats_port, payloads_port


@pytest.mark.slow
async def test_the_composed_services_run_a_turn_and_give_each_caller_a_url_it_can_reach(composed):
    nats_port, payloads_port = composed
    async with Client(f"nats://longhaul:12e4ab@127.0.0.1:{nats_port}") as client:
        session = await client.open(
            "s",
            agent={"provider": "scripted", "env": {"TOKEN": "${TOKEN}"}},
            policy={"allow": ["shell"]},
            credentials={"TOKEN": "kept under the keys"},
        )
        steps = [{"shell": 'test -n "$TOKEN" && seq 100000'}, {"say": "done"}]
        turn = await session.prompt(json.dumps(steps))
        assert (await turn.result()).text == "done"
        [cut] = [each async for each in session.history() if each.overflow]
        whole = await session.whole(cut)
        assert isinstance(whole, events.ToolCompleted)
        assert whole.output.endswith("\n100000\n")

    callers = [
        ("longhaul:12e4ab", "_INBOX", "127.0.0.1"),
        ("worker:567890", work.INBOX_PREFIX, "localhost"),
    ]
    for user, inbox, host in callers:
        url = f"nats://{user}@127.0.0.1:{nats_port}"
        async with await nats.connect(url, inbox_prefix=inbox) as connection:
            request = json.dumps({"get": cut.overflow.ref}).encode()
            grant = await connection.request("longhaul.default.grant.s", request, timeout=10)
        assert json.loads(grant.data)["url"].startswith(f"http://{host}:{payloads_port}/")


def test_the_worker_has_no_way_to_postgres_and_no_password_but_its_own():
    containers = services()
    worker = containers["runtime"]
    assert not set(worker["networks"]) & set(containers["postgres"]["networks"])
    known = [name for name, secret in DOT_ENV.items() if secret in json.dumps(worker)]
    assert known == ["NATS_WORKER_PASSWORD"]


def test_only_the_binder_and_the_journal_have_the_secret_keys():
    keys = DOT_ENV["SECRET_KEYS"]
    holders = [name for name, each in services().items() if keys in json.dumps(each)]
    assert holders == ["binder", "journal"]


def test_the_workers_nats_user_is_as_restricted_as_in_the_local_stack():
    found = re.findall(r"(publish|subscribe): \{ allow: (\[.*\]) \}", NATS_CONF)
    assert {verb: {"allow": json.loads(allowed)} for verb, allowed in found} == WORKER_PERMISSIONS


def test_only_nats_payloads_and_the_gateway_are_published_and_only_on_loopback():
    published = {name: each["ports"] for name, each in services().items() if "ports" in each}
    assert published == {
        "nats": ["127.0.0.1:4222:4222"],
        "payloads": ["127.0.0.1:8070:8070"],
        "gateway": ["127.0.0.1:8060:8060"],
    }


def test_every_longhaul_variable_is_a_setting():
    names = {name.lower().partition("__")[0] for name in re.findall(r"LONGHAUL_(\w+)", COMPOSE)}
    assert names - set(Settings.model_fields) == {"build_commit"}  # The image's build reads it.
