"""One session's placeholders, and the proxy that serves them."""

import asyncio
import contextlib
import os
import re
import secrets
from collections.abc import Mapping
from urllib.parse import urlsplit

import httpx

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Sandbox
from longhaul.httpd import serve_http
from longhaul.runtime.model_gateway.proxy import Key, Proxy, new_client
from longhaul.runtime.model_gateway.vendors import FOUNDRY_RESOURCE, in_use
from longhaul.runtime.network.egress import Egress
from longhaul.runtime.network.secrets import DISTINCT_CHARS, for_url
from longhaul.settings import variables
from longhaul_contracts.errors import Code

_HOST = "127.0.0.1"
_SESSION = "session"


class ModelGateway:
    """One session's, on one worker. `guard` and `close` must be called from one task."""

    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        # By whose the key is, and its variable. A key that changes keeps its placeholder.
        self._keys: dict[tuple[str, str], Key] = {}
        # Those that the agent has been given.
        self._valid: list[Key] = []
        # The session's own that go to a host of its choosing, which the gateway never calls.
        self._elsewhere: list[tuple[Key, str]] = []
        self._url: str | None = None
        self._stack = contextlib.AsyncExitStack()

    def conceal(self, env: Mapping[str, str], owner: str) -> dict[str, str]:
        """The variables with a placeholder for each key, under whatever name it is."""
        concealed = dict(env)
        placeholders = {each.placeholder for each in self._keys.values()}
        for vendor in in_use():
            for name in vendor.keys:
                # A placeholder stays its own vendor's, whichever variable it is moved to.
                if (real := env.get(name, "").strip()) and real not in placeholders:
                    known = self._keys.get((owner, name))
                    placeholder = known.placeholder if known else _placeholder()
                    self._keys[owner, name] = Key(vendor, placeholder, real)
                    concealed[name] = placeholder
        for key in self._keys.values():
            if len(key.real) >= DISTINCT_CHARS:
                concealed = {n: v.replace(key.real, key.placeholder) for n, v in concealed.items()}
        return concealed

    def replace(self, name: str, real: str, owner: str) -> str:
        """Gives a new placeholder, since an agent that was refused waits for its key to change."""
        old = self._keys[owner, name]
        self._keys[owner, name] = new = Key(old.vendor, _placeholder(), real)
        self._valid.append(new)
        self._tell_egress()
        return new.placeholder

    async def guard(self, env: Mapping[str, str], sandbox: Sandbox) -> dict[str, str]:
        """The agent's variables. It is called before each turn."""
        guarded = self.conceal(env, _SESSION)
        text, self._valid[:], self._elsewhere = "\n".join(guarded.values()), [], []
        for (owner, _), key in self._keys.items():
            url = (env.get(key.vendor.url_variable) or key.vendor.url).rstrip("/")
            if key.placeholder not in text:
                continue
            if url == key.vendor.url:
                self._valid.append(key)
            elif owner == _SESSION and self._egress.confines:
                self._elsewhere.append((key, url))
            elif owner == _SESSION:
                guarded = {n: v.replace(key.placeholder, key.real) for n, v in guarded.items()}
        self._tell_egress()
        vendors = {each.vendor for each in self._valid}
        for vendor in vendors:
            self._url = self._url or await self._serve(sandbox)
            guarded[vendor.url_variable] = f"{self._url}/{vendor.name}"
            if vendor.name == "foundry":  # Claude Code refuses to have both.
                guarded.pop(FOUNDRY_RESOURCE, None)
        return guarded

    def _tell_egress(self) -> None:
        """For a program that heeds no base URL, and for a session's own key at its own host."""
        found = []
        for key, url in [*((each, None) for each in self._valid), *self._elsewhere]:
            with contextlib.suppress(ValueError):  # No request could go there.
                base = re.escape(urlsplit(key.vendor.url).path)
                paths = None if url else re.compile(f"{base}(?:{key.vendor.paths.pattern})", re.A)
                found.append(for_url(key.placeholder, key.real, url or key.vendor.url, paths))
        self._egress.secrets.set("model keys", *found)

    async def close(self) -> None:
        """The next `guard` serves again, for another sandbox."""
        self._url = None
        await self._stack.aclose()

    async def _serve(self, sandbox: Sandbox) -> str:
        enter = self._stack.enter_async_context
        try:
            client = await enter(await asyncio.to_thread(new_client))
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            names = [n for n in os.environ if n in variables.PROXIES or "_CERT" in n]
            message = (
                f"The model gateway cannot start ({type(error).__name__}). "
                f"Check the worker's {', '.join(names) or 'CA certificates'}."
            )
            raise AgentError(Code.SANDBOX_FAILED, message) from None
        url = await enter(serve_http(Proxy(client, self._valid), _HOST, 0))
        return f"http://{_HOST}:{await enter(sandbox.reach(int(url.rpartition(':')[2])))}"


def _placeholder() -> str:
    return f"sk-{secrets.token_hex(24)}"
