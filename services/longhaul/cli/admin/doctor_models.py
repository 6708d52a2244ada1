"""What `longhaul doctor` says of the way from this machine's agents to their models."""

import os
from collections.abc import Iterator

from longhaul.cli.admin.doctor_agents import Finding
from longhaul.settings import Pool, Settings, variables
from longhaul.settings.providers import DESCRIPTORS


def findings(settings: Settings) -> Iterator[Finding]:
    """It blocks."""
    pool = settings.known_pools.get(settings.pool, Pool())
    env = pool.inherited(settings.payload_store)
    if keys := [name for each in DESCRIPTORS for name in variables.keys_of(each, env)]:
        yield "ok", "Model keys: " + ", ".join(f"{name} is set" for name in keys)
    else:
        advice = "so agents here need `longhaul agent sign-in` or the scripted model."
        yield "note", f"Neither ANTHROPIC_API_KEY nor OPENAI_API_KEY is set, {advice}"
    for why in pool.withheld(settings.payload_store):
        yield "note", why
    for name in variables.FILES:
        if name in env and not os.access(env[name], os.R_OK):
            yield "note", f"{name} names a file that cannot be read here."
