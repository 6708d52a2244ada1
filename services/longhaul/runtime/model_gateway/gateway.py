"""One session's placeholders, and the proxy that serves them."""

import asyncio
import contextlib
import os
import re
import secrets
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

import httpx

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Sandbox
from longhaul.httpd import serve_http
from longhaul.runtime.model_gateway.proxy import CLOUD_HEADER, Key, Proxy, new_client
from longhaul.runtime.model_gateway.vendors import FOUNDRY_RESOURCE, OPENAI, Vendor, in_use
from longhaul.runtime.network.egress import Egress
from longhaul.runtime.network.secrets import DISTINCT_CHARS, Secret, for_url, placeholder_like
from longhaul.settings import variables
from longhaul.settings.providers import describe
from longhaul_contracts.errors import Code
from longhaul_contracts.network import HostPattern

_HOST = "127.0.0.1"
_SESSION = "session"
_CHATGPT = [HostPattern.parse(each) for each in ("chatgpt.com", "*.chatgpt.com")]
# The token also opens its user's chats.
_CODEX_PATHS = re.compile(r"/backend-api/(codex|wham/(usage|config|accounts))(/[\w/-]*)?", re.A)


class ModelGateway:
    """One session's, on one worker. `guard` and `close` must be called from one task."""

    def __init__(self, egress: Egress, clouds: Collection[variables.Cloud] = ()) -> None:
        """`clouds` are those in which agents may use the worker's identity."""
        self._egress = egress
        self._clouds, self._vendors = clouds, in_use()
        # By whose the key is, and its variable. A key that changes keeps its placeholder.
        self._keys: dict[tuple[str, str], Key] = {}
        # Those that the agent has been given.
        self._valid: list[Key] = []
        # The session's own that go to a host of its choosing, which the gateway never calls.
        self._elsewhere: list[tuple[Key, str]] = []
        # Those for which the session has named another host, and has brought no key.
        self._unkeyed: list[Vendor] = []
        self._url: str | None = None
        self._stack = contextlib.AsyncExitStack()

    def conceal(self, env: Mapping[str, str], owner: str) -> dict[str, str]:
        """The variables with a placeholder for each key, under whatever name it is."""
        concealed = dict(env)
        placeholders = {each.placeholder for each in self._keys.values()}
        for vendor in self._vendors:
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

    def conceal_chatgpt(self, token: str, env: Mapping[str, str]) -> str:
        """Gives what Codex is to have. It reads a token's claims, so only the signature changes.

        `env` is that of the token's owner, who may name a host in ChatGPT's place.
        """
        if not self._egress.confines:
            return token
        claims, dot, signature = token.rpartition(".")
        placeholder = claims + dot + placeholder_like(signature, secrets.token_hex(32))
        found = [Secret(placeholder, token, _CHATGPT, paths=_CODEX_PATHS)]
        with contextlib.suppress(ValueError):
            found.append(for_url(placeholder, token, env.get(OPENAI.url_variable, "")))
        self._egress.secrets.set("ChatGPT sign-in", *found)
        return placeholder

    def why_refused(self, provider: str) -> str | None:
        """For an agent whose model has refused it, if the session's own base URL is the cause."""
        prefix = describe(provider).url_prefix
        for vendor in reversed(self._unkeyed):  # A cloud comes before Anthropic's own host.
            if vendor.url_variable.startswith(prefix):
                return (
                    f"The host in the session's {vendor.url_variable} asks for a key. The "
                    "operator's key or sign-in goes only to the operator's host. Set "
                    f"{next(iter(vendor.keys), variables.CUSTOM_HEADERS)} in the session's "
                    f"agent.env, citing a credential of its own, or remove {vendor.url_variable}."
                )
        return None

    async def guard(self, env: Mapping[str, str], sandbox: Sandbox) -> dict[str, str]:
        """The agent's variables. It is called before each turn."""
        guarded = self._for_clouds(self.conceal(env, _SESSION))
        keyed = set()
        text, self._valid[:], self._elsewhere = "\n".join(guarded.values()), [], []
        for (owner, _), key in self._keys.items():
            if key.placeholder not in text:
                continue
            if owner == _SESSION:
                keyed.add(key.vendor)
            if (url := key.vendor.url_in(env)) == key.vendor.url:
                self._valid.append(key)
            elif owner == _SESSION and self._egress.confines:
                self._elsewhere.append((key, url))
            elif owner == _SESSION:
                guarded = {n: v.replace(key.placeholder, key.real) for n, v in guarded.items()}
        keyed |= {each for each in self._vendors if each.cloud and each.cloud.credentials_in(env)}
        self._unkeyed = [e for e in self._vendors if e not in keyed and e.url_in(env) != e.url]
        self._tell_egress()
        vendors = {each.vendor for each in self._valid}
        for vendor in vendors:
            self._url = self._url or await self._serve(sandbox)
            guarded[vendor.url_variable] = f"{self._url}/{vendor.name}"
            if vendor.name == "foundry":  # Claude Code refuses to have both.
                guarded.pop(FOUNDRY_RESOURCE, None)
        return guarded

    def _for_clouds(self, env: dict[str, str]) -> dict[str, str]:
        """Has Claude Code leave each cloud to the gateway, unless it has credentials of its own."""
        for vendor in self._vendors:
            cloud = vendor.cloud
            if not (cloud and cloud in self._clouds and variables.is_on(env, cloud.switch)):
                continue
            if not (any(map(env.get, cloud.keys)) or cloud.credentials_in(env)):
                key = self._keys.setdefault(("worker", cloud.switch), Key(vendor, _placeholder()))
                own = env.get(variables.CUSTOM_HEADERS, "").splitlines()
                headers = "\n".join([*own, f"{CLOUD_HEADER}: {key.placeholder}"])
                env = {**env, cloud.skip_auth: "1", variables.CUSTOM_HEADERS: headers}
        return env

    def _tell_egress(self) -> None:
        """For a program that heeds no base URL, and for a session's own key at its own host."""
        found = []
        for key, url in [*((each, None) for each in self._valid if each.real), *self._elsewhere]:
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
