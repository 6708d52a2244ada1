"""Opens a session of an ACP agent, only to see which models it lists."""

import asyncio
from collections.abc import Iterator
from typing import Any

from acp import PROTOCOL_VERSION

from longhaul.extensions.agents import AgentError, Launch
from longhaul.runtime.providers.acp.dialect import Dialect
from longhaul.runtime.providers.jsonrpc import CLIENT_INFO, Json
from longhaul.runtime.providers.managed import JobSandbox
from longhaul_contracts import bootstrap, rpc
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.management import AgentModel
from longhaul_contracts.work import Tokens


async def models(dialect: Dialect, job: JobSandbox, _: Tokens | None) -> list[AgentModel]:
    argv, env = await asyncio.to_thread(dialect.prepare, _launch(job))
    async with job.peer(argv, env, dialect.title) as peer:
        await peer.request(
            "initialize", {"protocolVersion": PROTOCOL_VERSION, "clientInfo": CLIENT_INFO}
        )
        opened = await peer.request("session/new", {"cwd": str(job.cwd), "mcpServers": []})
    if (listed := _listed(opened)) is None:
        raise AgentError(Code.UNSUPPORTED, f"{dialect.title} does not list its models.")
    return listed


def _listed(opened: Json) -> list[AgentModel] | None:
    options = {each.get("category"): each for each in opened.get("configOptions") or ()}
    if model := options.get("model"):
        # The protocol tells the efforts of the current model alone.
        efforts = [each["value"] for each in _choices(options.get("thought_level", {}))] or None
        return [
            AgentModel(
                id=each["value"],
                name=each["name"],
                default=(default := each["value"] == model["currentValue"]),
                reasoning_efforts=efforts if default else None,
            )
            for each in _choices(model)
        ]
    if state := opened.get("models"):
        return [
            AgentModel(
                id=each["modelId"],
                name=each["name"],
                default=each["modelId"] == state["currentModelId"],
            )
            for each in state["availableModels"]
        ]
    return None


def _choices(option: Json) -> Iterator[Json]:
    for choice_or_group in option.get("options", ()):
        yield from choice_or_group.get("options", [choice_or_group])


def _launch(job: JobSandbox) -> Launch:
    return Launch(
        config=bootstrap.Agent(provider=job.provider),
        cwd=job.cwd,
        home=job.home,
        sandbox=job.sandbox,
        program=job.program,
        notify=lambda _: None,
        product=_NoProduct(),
        wake=lambda: asyncio.sleep(0, False),
    )


class _NoProduct:
    tools = ()
    policy = bootstrap.Policy()
    operator_policy = None

    async def notices(self) -> None:
        return None

    async def run_tool(
        self, name: str, given: dict[str, Any], *, batched: bool = False
    ) -> rpc.ToolResult:
        return rpc.ToolResult(content="There is no session, so no tool can run.", is_error=True)

    def serves(self, method: str) -> bool:
        return False

    async def call(
        self, method: str, body: Any, deadline_ms: int | None = None, step: str | None = None
    ) -> Any:
        raise Refusal(Code.UNKNOWN_METHOD, "There is no session, so no product answers.")
