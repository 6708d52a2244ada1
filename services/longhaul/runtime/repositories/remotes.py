"""Where each repository lives, checked before git hears of it."""

import contextlib
import re
from dataclasses import dataclass
from urllib.parse import unquote

from longhaul.runtime.repositories.git import GitError
from longhaul.runtime.rpcs import RpcFailed, Rpcs
from longhaul.runtime.workspace import Workspace
from longhaul_contracts import rpc
from longhaul_contracts.bootstrap import BootstrapBody, Repository

_HOST = r"(\w[\w.-]*|\[[0-9A-Fa-f:.]+\])"
# No colon, plain or encoded, since what follows one is a password.
_USER = r"\w([\w.+~-]|%(?!3[Aa]))*@"
# By scheme, the transports that git may use. A server may send a client on from http to https.
_PROTOCOLS = {"http": "http:https", "https": "https", "git": "git"}
_PROTOCOLS |= dict.fromkeys(["ssh", "git+ssh", "ssh+git"], "ssh")
_URL = re.compile(rf"([a-z+]+)://({_USER})?(?P<host>{_HOST}(:\d+)?)(/.*)?")
_SCP = re.compile(rf"({_USER})?{_HOST}:(?![:-]|//)[^@]+")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# The rules of git-check-ref-format, and what git would take for an option.
_NO_NAME = re.compile(
    r"[\x00-\x20\x7f~^:?*[\\]|\.\.|@\{|//|^[-/]|[./]$|(^|/)\.|\.lock(/|$)|^(@|HEAD)$"
)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


@dataclass(frozen=True)
class Remote:
    url: str
    protocols: str
    ref: str | None = None


def checked_name(name: str) -> str:
    if _NO_NAME.search(name):
        raise GitError(f"{name!r} cannot be the name of a branch or tag.", retryable=False)
    return name


def origin(url: str) -> str | None:
    if not (found := _URL.fullmatch(url)):
        return None
    return f"{found[1]}://{found['host'].lower().removesuffix(_DEFAULT_PORTS.get(found[1], ''))}"


class Remotes:
    def __init__(self, body: BootstrapBody, workspace: Workspace, rpcs: Rpcs) -> None:
        self._repositories = body.repositories or []
        self._workspace = workspace
        self._rpcs = rpcs
        self._resolved: dict[str, rpc.ResolvedRepository] = {}

    def knows(self, repository: Repository) -> bool:
        return repository.url is not None or self._rpcs.serves(rpc.RESOLVE_REPOSITORY.name)

    async def find(self, repository: Repository) -> Remote:
        url, ref = await self._address(repository)
        return await self.checked(url, ref)

    def forget(self, repository: Repository) -> None:
        """After a failure the product is asked again, since its answer may have been the cause."""
        self._resolved.pop(repository.root, None)

    async def has_origin_of(self, url: str) -> bool:
        for repository in filter(self.knows, self._repositories):
            with contextlib.suppress(GitError):
                own = origin((await self._address(repository))[0])
                if own and own == origin(url):
                    return True
        return False

    async def checked(self, url: str, ref: str | None = None) -> Remote:
        ref = checked_name(ref) if ref and ref != "HEAD" else None
        if not _CONTROL.search(unquote(url)):
            path = unquote(url.removeprefix("file://")) if url.startswith("file://") else url
            if path.startswith("/"):
                return Remote(str(await self._workspace.resolve(path)), "file", ref)
            if (found := _URL.fullmatch(url)) and found[1] in _PROTOCOLS:
                return Remote(url, _PROTOCOLS[found[1]], ref)
            if _SCP.fullmatch(url):
                return Remote(url, "ssh", ref)
        # It is not quoted, since it may hold a password.
        message = (
            "The URL must be an https, http, ssh, git or file URL with no password in it, "
            "user@host:path, or an absolute path."
        )
        raise GitError(message, retryable=False)

    async def _address(self, repository: Repository) -> tuple[str, str | None]:
        if repository.url is not None:
            return repository.url, repository.ref
        if not (resolved := self._resolved.get(repository.root)):
            request = rpc.RepositoryRequest(root=repository.root, ref=repository.ref)
            try:
                resolved = await self._rpcs.call(rpc.RESOLVE_REPOSITORY, request)
            except RpcFailed as error:
                message = f"The product did not say where it is: {error}"
                raise GitError(message, retryable=error.failure.retryable) from None
            self._resolved[repository.root] = resolved
        return resolved.url, resolved.ref or repository.ref
