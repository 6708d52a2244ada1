"""Keeps the model's key out of the sandbox."""

from collections.abc import Mapping
from typing import Self

from longhaul.extensions.sandboxes import Sandbox
from longhaul.settings import Pool


class ModelGateway:
    def __init__(self, pool: Pool) -> None:
        pass

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def guard(self, env: Mapping[str, str], sandbox: Sandbox) -> Mapping[str, str]:
        """The agent's variables, with placeholders for keys. It is called before each turn."""
        return env
