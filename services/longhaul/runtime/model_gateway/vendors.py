"""The makers of models whose keys the gateway holds: their variables, hosts and model paths."""

import os
import re
from dataclasses import dataclass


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
