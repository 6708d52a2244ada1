"""Opens a session of an ACP agent, only to see which models it offers."""

import asyncio
from collections.abc import Iterator
from typing import Any

from longhaul.extensions.agents import AgentError, Launch
from longhaul.runtime.management.job_sandbox import JobSandbox
from longhaul.runtime.providers.jsonrpc import CLIENT_INFO, Json
from longhaul_contracts import bootstrap, rpc
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.management import AgentModel
from longhaul_contracts.work import Tokens

_PROTOCOL_VERSION = 1


async def models(visit: JobSandbox, _: Tokens | None) -> list[AgentModel]:
    title, argv, env = await asyncio.to_thread(_command, visit)
    async with visit.peer(argv, env, title) as peer:
        await peer.request(
            "initialize", {"protocolVersion": _PROTOCOL_VERSION, "clientInfo": CLIENT_INFO}
        )
        opened = await peer.request("session/new", {"cwd": str(visit.cwd), "mcpServers": []})
    if (offered := _offered(opened)) is None:
        raise AgentError(Code.UNSUPPORTED, f"{title} does not list its models.")
    return offered


def _offered(opened: Json) -> list[AgentModel] | None:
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


def _command(visit: JobSandbox) -> tuple[str, list[str], dict[str, str]]:
    """As a session would start it. It imports an extra and writes files, so it blocks."""
    from longhaul.runtime.providers.acp import PRESETS
    from longhaul.runtime.providers.acp.dialect import Dialect

    name, configured = visit.provider.removeprefix("acp:"), visit.pool.acp
    dialect = Dialect(visit.provider, configured[name]) if name in configured else PRESETS[name]
    launch = Launch(
        config=bootstrap.Agent(provider=visit.provider),
        cwd=visit.cwd,
        home=visit.home,
        sandbox=visit.sandbox,
        program=visit.program,
        notify=lambda _: None,
        product=_NoProduct(),
        wake=lambda: asyncio.sleep(0, False),
    )
    return dialect.title, *dialect.prepare(launch)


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
