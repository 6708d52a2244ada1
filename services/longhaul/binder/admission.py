"""Refuses what this installation could not honour, rather than quietly leaving it out."""

from collections.abc import Collection, Iterator

from longhaul_contracts import commands
from longhaul_contracts.bootstrap import DEFAULT_POOL, BootstrapBody
from longhaul_contracts.errors import Code, Refusal

_NOT_YET = "is not supported by this release"


def admit(body: BootstrapBody, pools: Collection[str]) -> None:
    if (body.pool or DEFAULT_POOL) not in pools:
        raise Refusal(Code.UNKNOWN_POOL, f"body.pool: no pool named {body.pool} is configured")
    if field := next(_unsupported(body), None):
        raise Refusal(Code.ADMISSION_REJECTED, f"body.{field}: {_NOT_YET}")


def admit_command(body: commands.CommandBody, path: str) -> None:
    given: dict[str, object]
    match body:
        case commands.SendPrompt():
            given = {"outputSchema": body.output_schema}
        case commands.Configure():
            given = {"limits": body.limits}
        case commands.ResetGuards():
            given = {"budget": body.budget}
        case _:
            return
    if field := next((name for name, value in given.items() if value), None):
        raise Refusal(Code.INVALID_COMMAND, f"{path}.{field}: {_NOT_YET}")


def _unsupported(body: BootstrapBody) -> Iterator[str]:
    given: dict[str, object] = {
        "budget": body.budget,
        "agent.limits": body.agent.limits,
    }
    if policy := body.policy:
        given["policy.expireSeconds"] = policy.expire_seconds
        for name in ("allow", "approve", "deny"):
            for index, pattern in enumerate(getattr(policy, name) or ()):
                glob = pattern != "*" and any(mark in pattern for mark in "(*?[")
                given[f"policy.{name}.{index} (a pattern with a glob)"] = glob
    return (name for name, value in given.items() if value)
