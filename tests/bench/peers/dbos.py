"""DBOS Transact, on the benchmark's Postgres. A session is a workflow.

Events are written to a stream from within one step, where a write records nothing else.
"""

import asyncio
import contextlib
import multiprocessing
import uuid
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from urllib.parse import urlsplit

import psycopg
from dbos import DBOS, DBOSClient, SendMessage

from tests.bench.peers.processes import WORKERS
from tests.bench.work import BATCH, TEXT

_CONNECTIONS = 16


@DBOS.step()
def _write(count):
    for _ in range(count):
        DBOS.write_stream("events", TEXT)


@DBOS.workflow()
def events(count):
    _write(count)


@DBOS.workflow()
def batched_events(count):
    for _ in range(count // BATCH):
        DBOS.send_bulk([SendMessage(DBOS.workflow_id, TEXT)] * BATCH)


@DBOS.step()
def _tool(number):
    return TEXT


@DBOS.workflow()
def steps(count):
    for number in range(count):
        _tool(number)


@DBOS.workflow()
def inbox(count):
    for _ in range(count):
        assert DBOS.recv(timeout_seconds=300) == TEXT


def _launch(url, run_migrations=False):
    settings = {"name": "bench", "system_database_url": url, "log_level": "ERROR"}
    DBOS(config={**settings, "sys_db_pool_size": _CONNECTIONS, "run_migrations": run_migrations})
    DBOS.launch()


def _start(workflow, sessions, each):
    return [DBOS.start_workflow(globals()[workflow], each).workflow_id for _ in range(sessions)]


def _finish(ids):
    for each in ids:
        DBOS.retrieve_workflow(each).get_result(polling_interval_sec=0.02)


def _run(workflow, sessions, each):
    for handle in [DBOS.start_workflow(globals()[workflow], each) for _ in range(sessions)]:
        handle.get_result()


class Dbos:
    def __init__(self, executors, client):
        self._executors, self._client = executors, client
        for name in "events", "batched_events", "steps":
            setattr(self, name, partial(self._prepare, name))

    async def _each(self, function, workflow, sessions, each):
        shares = [len(range(number, sessions, WORKERS)) for number in range(WORKERS)]
        calls = zip(self._executors, shares, strict=True)
        return await asyncio.gather(*(_call(e, function, workflow, n, each) for e, n in calls))

    async def _prepare(self, workflow, sessions, each):
        return partial(self._each, _run, workflow, sessions, each)

    async def inboxes(self, sessions, each):
        ids = [one for share in await self._each(_start, "inbox", sessions, each) for one in share]

        async def send(session):
            await self._client.send_async(ids[session], TEXT, idempotency_key=uuid.uuid4().hex)

        return send, partial(_call, self._executors[0], _finish, ids)


def _call(executor, function, *arguments):
    return asyncio.wrap_future(executor.submit(function, *arguments))


@contextlib.asynccontextmanager
async def start(postgres_url, folder):
    name = f"dbos_{uuid.uuid4().hex}"
    url = urlsplit(postgres_url)._replace(path=f"/{name}").geturl()
    async with contextlib.AsyncExitStack() as stack:
        admin = stack.enter_context(psycopg.connect(postgres_url, autocommit=True))
        admin.execute(f"CREATE DATABASE {name}")
        stack.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
        spawn = multiprocessing.get_context("spawn")
        executors = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(WORKERS)]
        for executor in executors:
            await _call(executor, _launch, url, executor is executors[0])
            stack.callback(executor.submit, DBOS.destroy)
        client = DBOSClient(system_database_url=url, system_database_pool_size=_CONNECTIONS)
        stack.callback(client.destroy)
        yield Dbos(executors, client)
