"""The makers of models whose keys the gateway holds: their variables, hosts and model paths."""

import os
import re
from dataclasses import dataclass

from longhaul.settings import variables


@dataclass(frozen=True)
class Vendor:
    name: str
    keys: tuple[str, ...]
    url_variable: str
    default_url: str
    # Below the base URL. The rest of an API can mint keys, or read what other sessions stored.
    paths: re.Pattern[str]

    @property
    def url(self) -> str:
        """Only the operator has a say in this."""
        return (os.environ.get(self.url_variable) or self.default_url).rstrip("/")

    @property
    def headers(self) -> dict[bytes, bytes]:
        """Those that the operator has Claude Code add, which often hold a key too."""
        is_claudes = self.url_variable.startswith("ANTHROPIC_")
        given = os.environ.get(variables.CUSTOM_HEADERS, "") if is_claudes else ""
        lines = (os.fsencode(each).partition(b":") for each in given.splitlines())
        return {name.strip().lower(): value.strip() for name, colon, value in lines if colon}


def in_use() -> tuple[Vendor, ...]:
    """With the clouds that the operator has switched on, whose hosts are the operator's own."""
    env, clouds = os.environ, variables.clouds_in(os.environ)
    region = env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION") or "us-east-1"
    bedrock = Vendor(
        "bedrock",
        variables.BEDROCK.keys,
        "ANTHROPIC_BEDROCK_BASE_URL",
        env.get("AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
        or f"https://bedrock-runtime.{region}.amazonaws.com",
        # A model may be named by an ARN, which has one slash.
        re.compile(
            rf"/model{_MODEL}{{1,2}}/(invoke(-with-response-stream)?|count-tokens)", re.ASCII
        ),
    )
    foundry = Vendor(
        "foundry",
        variables.FOUNDRY.keys,
        "ANTHROPIC_FOUNDRY_BASE_URL",
        f"https://{env.get(FOUNDRY_RESOURCE, '')}.services.ai.azure.com/anthropic",
        VENDORS[0].paths,
    )
    held = {variables.BEDROCK: bedrock, variables.FOUNDRY: foundry}
    return (*VENDORS, *(held[each] for each in clouds if each in held))


FOUNDRY_RESOURCE = "ANTHROPIC_FOUNDRY_RESOURCE"
_MODEL = r"(/\w[\w.:@-]*)"
VENDORS = (
    Vendor(
        "anthropic",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
        re.compile(rf"(/v1)?/(messages(/count_tokens)?|models{_MODEL}?)", re.ASCII),
    ),
    Vendor(
        "openai",
        ("OPENAI_API_KEY",),
        "OPENAI_BASE_URL",
        "https://api.openai.com/v1",
        re.compile(
            rf"/(responses(/compact|/input_tokens)?|chat/completions|embeddings|models{_MODEL}?)",
            re.ASCII,
        ),
    ),
    Vendor(
        "gemini",
        ("GEMINI_API_KEY",),
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
        re.compile(rf"(/v1(alpha|beta)?)?/models{_MODEL}?", re.ASCII),
    ),
)
