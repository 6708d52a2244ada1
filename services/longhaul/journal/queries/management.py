"""Answers the queries about an agent's program, by asking the pool's workers."""

import asyncio

from longhaul.bus.connection import Bus
from longhaul.exception_groups import first_cause
from longhaul.journal import sign_ins, worker_jobs
from longhaul.log.database import Database
from longhaul_contracts import management, subjects, work
from longhaul_contracts.bootstrap import DEFAULT_POOL
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Model

_WORKERS = 1000


async def answer(bus: Bus, db: Database, tenant: str, name: str, query: Model) -> Model:
    assert isinstance(query, management.ProviderQuery)
    if (pool := query.pool or DEFAULT_POOL) not in bus.settings.known_pools:
        raise Refusal(Code.UNKNOWN_POOL, f"pool: there is no pool named {pool}")
    owner = sign_ins.Owner(tenant, pool, provider := query.provider)
    match query:
        case management.AgentSignInQuery():
            return await sign_ins.act(bus, db, owner, query.action, query.code)
        case management.AgentModelsQuery():
            job = work.Job(kind="models", id=query.request_id, tenant=tenant, provider=provider)
            return await _models(bus, db, pool, job)
        case management.AgentStatusQuery():
            job = work.Job(kind="status", id=query.request_id, tenant=tenant, provider=provider)
            return await _on_each_worker(bus, db, owner, job)
        case management.AgentInstallQuery():
            if tenant != subjects.DEFAULT_TENANT:
                detail = "Only the default tenant may install, since every tenant runs the result."
                raise Refusal(Code.INSTALL_FAILED, detail)
            job = work.Job(
                kind="install",
                id=query.request_id,
                version=query.version,
                tenant=tenant,
                provider=provider,
            )
            return await _on_each_worker(bus, db, owner, job)
    raise Refusal(Code.UNKNOWN_QUERY, f"subject: {name} is not about an agent's program")


async def _models(bus: Bus, db: Database, pool: str, job: work.Job) -> management.AgentModels:
    [worker] = await worker_jobs.workers(db, pool, job.model_dump_json())
    state = await worker_jobs.ask(bus, worker, work.AskJob(job=job))
    if state.error:
        raise Refusal(state.error.code, state.error.message)
    return management.AgentModels(done=state.done, models=state.models or [])


async def _on_each_worker(
    bus: Bus, db: Database, owner: sign_ins.Owner, job: work.Job
) -> management.AgentStatus:
    workers = sorted(
        await worker_jobs.workers(db, owner.pool, limit=_WORKERS), key=lambda each: each.name
    )
    try:
        async with asyncio.TaskGroup() as tasks:
            asked = [
                tasks.create_task(worker_jobs.ask(bus, each, work.AskJob(job=job)))
                for each in workers
            ]
    except ExceptionGroup as errors:
        raise first_cause(errors) from None
    finished = [
        management.WorkerProgram(worker=worker.name, program=state.program, error=state.error)
        for worker, task in zip(workers, asked, strict=True)
        if (state := task.result()).done
    ]
    done, sign_in = len(finished) == len(workers), None
    if done and owner.provider in work.SIGN_IN_PROVIDERS:
        sign_in = await sign_ins.act(bus, db, owner, "state")
    return management.AgentStatus(done=done, workers=finished, sign_in=sign_in)
