"""Answers the queries about an agent's program, by asking the pool's workers."""

import asyncio

from longhaul.bus.connection import Bus
from longhaul.exception_groups import first_cause
from longhaul.journal import sign_ins, worker_jobs
from longhaul.log.database import Database
from longhaul.settings.providers import describe
from longhaul_contracts import management, subjects, work
from longhaul_contracts.bootstrap import DEFAULT_POOL
from longhaul_contracts.errors import Code, Refusal

_WORKERS = 1000


async def sign_in(
    bus: Bus, db: Database, tenant: str, query: management.AgentSignInQuery
) -> management.SignIn:
    return await sign_ins.act(bus, db, _owner(bus, tenant, query), query.action, query.code)


async def models(
    bus: Bus, db: Database, tenant: str, query: management.AgentModelsQuery
) -> management.AgentModels:
    job = work.Job(kind="models", id=query.request_id, tenant=tenant, provider=query.provider)
    [worker] = await worker_jobs.workers(db, _owner(bus, tenant, query).pool, job.model_dump_json())
    state = await worker_jobs.ask(bus, worker, work.AskJob(job=job))
    if state.error:
        raise Refusal(state.error.code, state.error.message)
    return management.AgentModels(done=state.done, models=state.models or [])


async def status(
    bus: Bus, db: Database, tenant: str, query: management.AgentStatusQuery
) -> management.AgentStatus:
    job = work.Job(kind="status", id=query.request_id, tenant=tenant, provider=query.provider)
    return await _on_each_worker(bus, db, _owner(bus, tenant, query), job)


async def install(
    bus: Bus, db: Database, tenant: str, query: management.AgentInstallQuery
) -> management.AgentStatus:
    owner = _owner(bus, tenant, query)
    if tenant != subjects.DEFAULT_TENANT:
        detail = "Only the default tenant may install, since every tenant runs the result."
        raise Refusal(Code.INSTALL_FAILED, detail)
    job = work.Job(
        kind="install",
        id=query.request_id,
        version=query.version,
        tenant=tenant,
        provider=query.provider,
    )
    return await _on_each_worker(bus, db, owner, job)


def _owner(bus: Bus, tenant: str, query: management.ProviderQuery) -> sign_ins.Owner:
    if (pool := query.pool or DEFAULT_POOL) not in bus.settings.known_pools:
        raise Refusal(Code.UNKNOWN_POOL, f"pool: there is no pool named {pool}")
    return sign_ins.Owner(tenant, pool, query.provider)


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
    if done and describe(owner.provider).sign_in:
        sign_in = await sign_ins.act(bus, db, owner, "state")
    return management.AgentStatus(done=done, workers=finished, sign_in=sign_in)
