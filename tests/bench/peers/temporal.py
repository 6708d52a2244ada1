"""Temporal's development server, on an SQLite file. A session is a workflow.

An event is a signal, and a step an activity. Batched events use Workflow Streams.
Run as a program, this is a worker.
"""

import asyncio
import contextlib
import sys
import uuid
from datetime import timedelta
from functools import partial

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.contrib.workflow_streams import WorkflowStream, WorkflowStreamClient
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.bench.peers import processes
from tests.bench.work import BATCH, TEXT
from tests.ports import free_ports
from tests.programs import conda_program

_QUEUE = "bench"
_PATIENCE = timedelta(minutes=5)


@activity.defn
async def tool(number: int) -> str:
    return TEXT


@workflow.defn
class Session:
    @workflow.init
    def __init__(self) -> None:
        self._stream = WorkflowStream()
        self._messages = 0
        self._until = None

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: self._messages == self._until)

    @workflow.signal
    def message(self, text: str) -> None:
        self._messages += 1

    @workflow.signal
    def end_after(self, messages: int) -> None:
        self._until = messages


@workflow.defn
class Steps:
    @workflow.run
    async def run(self, count: int) -> None:
        for number in range(count):
            # A local activity's result is stored only with a later task, so it would run unlogged.
            await workflow.execute_activity(tool, number, start_to_close_timeout=_PATIENCE)


class Temporal:
    # Within a history's limits: 10,000 signals, and 10 MiB before the server warns.
    most = 8000

    def __init__(self, client):
        self._client = client

    async def _sessions(self, count):
        start = partial(self._client.start_workflow, Session.run, task_queue=_QUEUE)
        return await asyncio.gather(*(start(id=uuid.uuid4().hex) for _ in range(count)))

    async def _at_once(self, sessions, record):
        handles = await self._sessions(sessions)
        return lambda: asyncio.gather(*map(record, handles))

    async def events(self, sessions, each):
        async def record(handle):
            for _ in range(each):
                await handle.signal(Session.message, TEXT)

        return await self._at_once(sessions, record)

    async def batched_events(self, sessions, each):
        async def record(handle):
            stream = WorkflowStreamClient(handle, client=self._client)
            topic = stream.topic("events", type=str)
            for _ in range(each // BATCH):
                for _ in range(BATCH):
                    topic.publish(TEXT)
                await stream.flush()

        return await self._at_once(sessions, record)

    async def steps(self, sessions, each):
        run = partial(self._client.execute_workflow, Steps.run, each, task_queue=_QUEUE)
        return lambda: asyncio.gather(*(run(id=uuid.uuid4().hex) for _ in range(sessions)))

    async def inboxes(self, sessions, each):
        handles = await self._sessions(sessions)
        await asyncio.gather(*(handle.signal(Session.end_after, each) for handle in handles))

        async def send(session):
            await handles[session].signal(Session.message, TEXT)

        return send, lambda: asyncio.gather(*(handle.result() for handle in handles))


@contextlib.asynccontextmanager
async def start(postgres_url, folder):
    [port] = free_ports(1)
    server = [conda_program("temporalio-cli", "temporal"), "server", "start-dev", "--headless"]
    server += ["--ip", "127.0.0.1", "--port", port, "--db-filename", folder / "temporal.db"]
    server += ["--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"]
    server += ["--log-level", "error"]
    for limit in "frontend.rps", "frontend.namespaceRPS", "history.rps", "matching.rps":
        server += ["--dynamic-config-value", f"{limit}=100000"]
    address = f"127.0.0.1:{port}"
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(processes.running(server, folder))
        client = await processes.once_up(partial(Client.connect, address), RuntimeError)
        for _ in range(processes.WORKERS):
            worker = processes.python(__name__, address)
            await stack.enter_async_context(processes.running(worker, folder))
        await (await Temporal(client).steps(1, 1))()
        yield Temporal(client)


async def _work(address):
    await Worker(
        await Client.connect(address),
        task_queue=_QUEUE,
        workflows=[Session, Steps],
        activities=[tool],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ).run()


if __name__ == "__main__":
    uvloop.run(_work(sys.argv[1]))
