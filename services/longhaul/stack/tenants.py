"""Keep the passwords of a data folder's tenants, each in a file named for its tenant."""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from longhaul.fsync import fsync_paths
from longhaul.stack import StackError
from longhaul.stack.folder import new_password
from longhaul_contracts.subjects import TENANT_PATTERN

# It goes into a URL, and an empty one would let anybody in.
_PASSWORD = re.compile(rb"[0-9A-Za-z]{32,}")


def add_tenant(data: Path, tenant: str) -> str:
    """The tenant's password, made by the first call. Any process may call this at any time."""
    path = data / "tenants" / tenant
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".") as draft:
        print(new_password(), file=draft, flush=True)
        os.fsync(draft.fileno())
        with suppress(FileExistsError):  # Unlike a rename, a link never replaces a file.
            path.hardlink_to(draft.name)
    fsync_paths(path.parent, data)
    if not (password := _password_in(path)):
        raise StackError(f"{path} holds no password. Delete it, then add the tenant again.")
    return password


def tenant_passwords(data: Path) -> dict[str, str]:
    """By tenant. A damaged file shuts out its own tenant, and no other."""
    paths = [each for each in data.glob("tenants/*") if re.fullmatch(TENANT_PATTERN, each.name)]
    return {path.name: password for path in sorted(paths) if (password := _password_in(path))}


def _password_in(path: Path) -> str | None:
    try:
        found = _PASSWORD.fullmatch(path.read_bytes().strip())
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        return None
    return found[0].decode() if found else None
