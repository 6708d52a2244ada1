"""Finds what is wrong with a bootstrap's repositories, before any of it reaches git or the log."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

from longhaul_contracts.bootstrap import Repository

# For any other, git runs the program `git-remote-<scheme>`.
_SCHEMES = ("https", "http", "ssh", "git", "file", "git+ssh", "ssh+git")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_HELPER = re.compile(r"[A-Za-z0-9+.-]*::")
_URL = re.compile(r"(?P<scheme>[A-Za-z0-9][A-Za-z0-9+.-]*)://(?P<authority>[^/]*)")
_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:]*)(:[0-9]*)?")
# ssh's short form, `user@host:path`. git takes it for a local path if a slash comes first.
_SHORT = re.compile(r"(?P<authority>[^/]*):")
# The rules of git-check-ref-format, with one level allowed.
_BAD_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|^[-/]|[./]$|^@$")
_NOT_A_REF = "must be a valid git ref name that does not start with -"
_AN_OPTION = "git or ssh would read it as an option"
_A_PASSWORD = "holds a password, and the body is logged; use gitToken or git.issue-token"


def faults(repositories: Sequence[Repository]) -> Iterator[tuple[str, str]]:
    """Each field at fault, and why. No URL is quoted, since it may hold a secret."""
    roots: dict[PurePosixPath, int] = {}
    for index, each in enumerate(repositories):
        field, root = f"repositories.{index}", PurePosixPath(each.root)
        if (first := roots.setdefault(root, index)) != index:
            yield f"{field}.root", f"is also the root of repositories.{first}"
        if each.url is not None:
            if why := _url_fault(each.url):
                yield f"{field}.url", why
            if root.is_absolute():
                yield f"{field}.url", "needs a relative root; a user's folder is never cloned into"
        if each.ref and _BAD_REF.search(each.ref):
            yield f"{field}.ref", _NOT_A_REF
        if each.push and (_BAD_REF.search(each.push.branch) or each.push.branch == "HEAD"):
            yield f"{field}.push.branch", _NOT_A_REF


def _url_fault(url: str) -> str | None:
    if not url.strip():
        return "is blank"
    if _CONTROL.search(unquote(url)):
        return "holds a control character"
    if url.startswith("-"):
        return _AN_OPTION
    if _HELPER.match(url):
        return "names a remote helper, which git would run"
    if found := _URL.match(url):
        if found["scheme"] not in _SCHEMES:
            return f"its scheme must be one of {', '.join(_SCHEMES)}"
        authority = unquote(found["authority"])
        user, _, host = authority.rpartition("@")
        # A password with a slash in it reads as a port.
        if ":" in user or ("@" in url and not _HOST_AND_PORT.fullmatch(host)):
            return _A_PASSWORD
        return _AN_OPTION if re.search(r"(^|[@\[])-", authority) else None
    if found := _SHORT.match(url):
        if ":" in found["authority"].rpartition("@")[0]:
            return _A_PASSWORD
        return _AN_OPTION if re.search(r"[@\[:]-", url.partition("/")[0]) else None
    return None
