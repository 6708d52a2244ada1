"""Finds a pool's workers, and asks them about jobs: runs of a program outside any session."""

import asyncio
import contextlib
import uuid
from typing import NamedTuple

from nats.aio.msg import Msg

from longhaul.bus.connection import Bus
from longhaul.log.database import Database
from longhaul_contracts import work
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.requests import Failed

# A worker answers at once, whatever the job is doing. This leaves the caller's request time to end.
_ANSWER_SECONDS = 2


class Worker(NamedTuple):
    lease: str
    name: str


async def workers(db: Database, pool: str, seed: str = "", limit: int = 1) -> list[Worker]:
    rows = await db.run("sign_ins.workers", {"pool": pool, "seed": seed, "limit": limit})
    if not rows:
        detail = (
            f"The pool {pool} has no running worker, dedicated ones aside. "
            "Start one with `longhaul serve runtime`."
        )
        raise Refusal(Code.UNAVAILABLE, detail)
    return list(map(Worker._make, rows))


async def ask(bus: Bus, worker: Worker, question: work.AskJob | work.AskKey) -> work.JobState:
    """A worker may not publish to an inbox, so it answers on a subject made for this question."""
    subject, data = work.JOB_ANSWER_PREFIX + uuid.uuid4().hex, b""
    answers: asyncio.Queue[bytes] = asyncio.Queue(1)

    async def hear(message: Msg) -> None:
        if answers.empty():
            answers.put_nowait(message.data)

    async with bus.listening(subject, hear):
        await bus.nats.publish(work.jobs_subject(worker.lease), question.encode(), reply=subject)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                data = await answers.get()
    if not data:  # That is also how NATS says that nobody listens.
        raise Refusal(Code.UNAVAILABLE, f"The worker {worker.name} did not answer. Try again.")
    if data.startswith(b'{"error":'):
        problem = Failed.model_validate_json(data, extra="ignore").error
        raise Refusal(problem.code, problem.message)
    return work.JobState.model_validate_json(data, extra="ignore")
