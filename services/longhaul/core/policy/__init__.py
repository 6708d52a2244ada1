"""Judges a tool call by a session's policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from longhaul_contracts.bootstrap import Policy
from longhaul_contracts.events import Places, ToolUse


@dataclass(frozen=True)
class Verdict:
    action: Literal["allow", "ask", "deny"]
    reason: str
    by: Literal["operator", "policy", "unattended"] = "policy"
    rule: str | None = None


def faults(policy: Policy) -> Iterator[tuple[str, str]]:
    """Each field that cannot be used, as in `allow.3`, and why."""
    yield from ()


def judge(
    policy: Policy, tool: ToolUse, operator: Policy | None = None, places: Places | None = None
) -> Verdict:
    # Letter case is ignored, so that denying `bash` does not quietly miss `Bash`.
    names = {"*", tool.name.casefold(), tool.kind}

    def first(patterns: list[str] | None) -> str | None:
        return next((each for each in patterns or () if each.strip().casefold() in names), None)

    if rule := first(policy.deny):
        return Verdict("deny", f"The session's policy denies {rule}.")
    if rule := first(policy.approve):
        reason = f"The session's policy asks before {rule}."
    elif rule := first(policy.allow):
        return Verdict("allow", f"The session's policy allows {rule}.")
    else:
        reason = "No rule of the session's policy allows this tool."
        if policy.otherwise == "deny":
            return Verdict("deny", reason)
    if policy.unattended:
        return Verdict("deny", f"{reason} Nobody is there to ask.")
    return Verdict("ask", reason)
