"""Runs the management jobs that the journal asks for, and answers its polls with their state."""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass, field
from functools import partial

from nats.aio.msg import Msg
from pydantic_core import from_json

from longhaul import encryption
from longhaul.bus.connection import BUS_ERRORS, Bus
from longhaul.exception_groups import first_cause
from longhaul.extensions.agents import AgentError
from longhaul.runtime.lease import Lease
from longhaul.runtime.management import installer, job_sandbox
from longhaul.runtime.providers.managed import ManagedProvider, SignInPrompt, sign_in_steps
from longhaul.runtime.secrets.mask import Mask
from longhaul.runtime.secrets.sign_ins import SignIns
from longhaul.runtime.workspace.disk import Disk
from longhaul.settings.providers import describe
from longhaul.transport.request_reply import ask, retry_unavailable
from longhaul_contracts import work
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.management import AgentModel
from longhaul_contracts.model import Failure, Model
from longhaul_contracts.requests import Failed, Problem

_SECONDS = {
    "models": 120.0,
    "status": 120.0,
    "install": 900.0,
    "sign-in": work.SIGN_IN_SECONDS,
    "renewal": work.RENEWAL_SECONDS,
}
# Of each kind, so that people who are slow to sign in hold up nothing else.
_AT_ONCE = 8
_TENANTS_AT_ONCE = 4
# How long an outcome is kept after it was last asked for, and how many are.
_KEPT_SECONDS = 300
_KEPT_JOBS = 1024
_MODELS = 500

_logger = logging.getLogger(__name__)


@dataclass
class _Run:
    task: asyncio.Task[None] | None = None
    prompt: SignInPrompt = field(default_factory=SignInPrompt)
    outcome: work.JobState | None = None
    # Held until the journal has them.
    tokens: work.Tokens | None = None
    asked_at: float = 0


class Jobs:
    def __init__(
        self, bus: Bus, lease: Lease, disk: Disk, sign_ins: SignIns, tasks: asyncio.TaskGroup
    ) -> None:
        self._bus = bus
        self._lease = lease
        self._disk = disk
        self._sign_ins = sign_ins
        self._tasks = tasks
        # The one that was asked about longest ago comes first.
        self._runs: dict[work.Job, _Run] = {}
        self._closed = False

    async def hear(self, message: Msg) -> None:
        if not message.reply.startswith(work.JOB_ANSWER_PREFIX):
            return
        answer: Model
        try:
            if "job" in from_json(message.data):
                answer = self._answer(work.AskJob.model_validate_json(message.data, extra="ignore"))
            else:
                asked = work.AskKey.model_validate_json(message.data, extra="ignore")
                answer = work.JobState(has_key=self._sign_ins.has_key(asked.provider))
        except Refusal as refusal:
            answer = Failed(error=Problem(code=refusal.code, message=refusal.detail))
        with contextlib.suppress(*BUS_ERRORS):
            await self._bus.nats.publish(message.reply, answer.encode())

    async def finish_renewals(self) -> None:
        """One that is cut short may have spent the refresh token, and so lose the sign-in."""
        self._closed = True
        running = self._running("renewal").values()
        if running:
            await asyncio.wait(running)

    def cancel(self) -> None:
        self._closed = True
        for run in self._runs.values():
            if run.task:
                run.task.cancel()

    def _answer(self, asked: work.AskJob) -> work.JobState:
        run = self._runs.pop(asked.job, None) or self._start(asked)
        run.asked_at = time.monotonic()
        self._runs[asked.job] = run
        if asked.cancel and run.task:
            run.task.cancel()
        if asked.code:
            run.prompt.paste(asked.code)
        if asked.seal_to and run.tokens:
            return work.JobState(
                done=True, sealed=encryption.seal(run.tokens.encode(), asked.seal_to)
            )
        return (run.outcome or work.JobState()).model_copy(
            update={
                "has_key": self._sign_ins.has_key(asked.job.provider),
                "url": run.prompt.url,
                "user_code": run.prompt.user_code,
                "needs_code": run.prompt.needs_code,
            }
        )

    def _start(self, asked: work.AskJob) -> _Run:
        self._forget_old()
        job, run = asked.job, _Run()
        if asked.cancel or asked.seal_to:  # Remembered, so that a question it overtook starts none.
            return run
        tenants = [each.tenant for each in self._running(job.kind)]
        if (
            self._closed
            or len(tenants) >= _AT_ONCE
            or tenants.count(job.tenant) >= _TENANTS_AT_ONCE
        ):
            name = self._bus.settings.worker_name
            raise Refusal(Code.UNAVAILABLE, f"The worker {name} is busy or stopping. Try again.")
        run.task = self._tasks.create_task(self._run(job, run, asked.sealed))
        return run

    def _running(self, kind: str) -> dict[work.Job, asyncio.Task[None]]:
        return {
            job: run.task
            for job, run in self._runs.items()
            if job.kind == kind and run.task and not run.task.done()
        }

    def _forget_old(self) -> None:
        for job, run in list(self._runs.items()):
            old = len(self._runs) >= _KEPT_JOBS or run.asked_at < time.monotonic() - _KEPT_SECONDS
            if old and (not run.task or run.task.done()):
                del self._runs[job]

    async def _run(self, job: work.Job, run: _Run, sealed: str | None) -> None:
        key, mask = job_sandbox.new_key(job.tenant), Mask()
        context = job_sandbox.JobContext(
            self._bus.settings, key, self._disk.folder(key), self._lease.deadline
        )
        try:
            try:
                self._disk.lock.renew()
                async with asyncio.timeout(_SECONDS[job.kind]):
                    outcome = await self._perform(job, run, context, sealed, mask)
            finally:
                await self._disk.discard(key)
        except Exception as error:
            outcome = work.JobState(done=True, error=_failure(job, first_cause(error), mask))
        run.outcome = outcome
        if job.kind in ("sign-in", "renewal"):
            ended = work.JobEnded(lease=self._lease.id, job=job)
            telling = partial(ask, self._bus.nats, work.JOB_ENDED, ended, work.JobEnded)
            try:
                await retry_unavailable(telling, None)
            except Refusal as refusal:
                _logger.warning("The %s of %s was not kept: %s", job.kind, job.provider, refusal)
            finally:
                run.tokens = None

    async def _perform(
        self,
        job: work.Job,
        run: _Run,
        context: job_sandbox.JobContext,
        sealed: str | None,
        mask: Mask,
    ) -> work.JobState:
        if job.kind == "models":
            return work.JobState(done=True, models=await self._models(job, context, mask))
        if job.kind == "install":
            await installer.install(context.settings, job, context.deadline)
        async with job_sandbox.for_provider(context, job.provider) as sandbox:
            if job.kind in ("install", "status"):
                return work.JobState(done=True, program=await sandbox.describe())
            steps = sign_in_steps(await job_sandbox.provider_of(context.settings, job.provider))
            if not steps:
                raise AgentError(Code.UNSUPPORTED, f"{job.provider} has no sign-in on this worker.")
            if job.kind == "sign-in":
                run.tokens = await steps.start(sandbox, run.prompt)
            else:
                assert sealed
                record = self._sign_ins.unseal(sealed).record
                assert record
                run.tokens = await steps.renew(sandbox, record)
        return work.JobState(done=True)

    async def _models(
        self, job: work.Job, context: job_sandbox.JobContext, mask: Mask
    ) -> list[AgentModel]:
        provider = await job_sandbox.provider_of(context.settings, job.provider)
        if not isinstance(provider, ManagedProvider):
            raise AgentError(Code.UNSUPPORTED, f"{job.provider} cannot list its models.")
        keys = {}
        if tokens := await self._sign_ins.tokens(job.tenant, job.provider):
            mask.add(tokens.access_token)
            if variable := describe(job.provider).token_variable:
                keys[variable] = tokens.access_token
        async with job_sandbox.for_provider(context, job.provider, keys) as sandbox:
            return (await provider.models(sandbox, tokens))[:_MODELS]


def _failure(job: work.Job, error: Exception, mask: Mask) -> Failure:
    codes = {
        "install": Code.INSTALL_FAILED,
        "models": Code.AGENT_FAILED,
        "status": Code.AGENT_FAILED,
    }
    code: str = codes.get(job.kind, Code.SIGN_IN_FAILED)
    match error:
        case AgentError():
            code, why = error.code, str(error)
        case Refusal():
            code, why = error.code, error.detail
        case TimeoutError():
            why = (
                f"The {job.kind} job of {job.provider} was given up after {_SECONDS[job.kind]:g} s."
            )
        case OSError():
            why = f"The {job.kind} job of {job.provider} failed on the worker: {error}"
        case _:  # Its message could quote a token.
            why = (
                f"The program of {job.provider} gave what longhaul cannot read "
                f"({type(error).__name__}). Try the version that comes with longhaul."
            )
    return Failure(code=code, message=Refusal(code, mask.text(why)).detail, retryable=False)
