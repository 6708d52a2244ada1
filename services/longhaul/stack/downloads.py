"""Download a server, without root, from conda-forge, Debian or its makers.

Each source fills `staging`, which the caller then renames to `home`, or raises StackError.
"""

import asyncio
import hashlib
import io
import os
import platform
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import rattler
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TimeElapsedColumn

from longhaul.stack import StackError
from longhaul.stack.children import run_once

NATS_RELEASE = "v2.11.8"
NATS_RELEASES_URL = "https://github.com/nats-io/nats-server/releases/download"
MAX_DOWNLOAD_BYTES = 64 << 20
SOCKET_SECONDS = 30.0

_GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# The machine's hooks would refresh caches that belong to root.
_APT_SETTINGS = """
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Acquire::Languages "none";
"""


@dataclass(frozen=True)
class _Bar:
    progress: Progress
    task: TaskID

    def advance(self, amount: int, total: int | None = None) -> None:
        self.progress.update(self.task, advance=amount, total=total)

    # Rattler reports by calling whichever of its `on_` methods an object has.
    def on_transaction_start(self, total_operations: int) -> None:
        self.advance(0, total_operations)

    def on_transaction_operation_complete(self, operation: int) -> None:
        self.advance(1)


@contextmanager
def _bar(title: str, *, transient: bool = False) -> Iterator[_Bar]:
    console = Console(stderr=True)
    console.quiet = transient and not console.is_terminal
    columns = (title, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=transient, redirect_stdout=False
    ) as progress:
        yield _Bar(progress, progress.add_task(title, total=None))


async def solve_conda(spec: str) -> list[rattler.RepoDataRecord]:
    with _bar(f"Looking up {spec}", transient=True):
        try:
            virtual = rattler.VirtualPackage.detect()
            return await rattler.solve(["conda-forge"], [spec], virtual_packages=virtual)
        except Exception as error:  # Rattler's errors have no base of their own.
            raise StackError(f"conda-forge: {str(error).strip()}") from error


async def install_conda(
    title: str, records: list[rattler.RepoDataRecord], staging: Path, home: Path
) -> None:
    with _bar(f"Fetching {title} from conda-forge") as bar:
        try:
            await rattler.install(
                records,
                staging,
                alternative_target_prefix=home,
                cache_dir=staging.with_name("packages"),
                execute_link_scripts=False,
                show_progress=False,
                reporter=bar,  # type: ignore[arg-type]
            )
        except Exception as error:
            raise StackError(f"conda-forge: {str(error).strip()}") from error


async def nats_from_conda(staging: Path, home: Path) -> None:
    await install_conda("nats-server", await solve_conda("nats-server"), staging, home)


async def nats_from_debian(staging: Path, home: Path) -> None:
    files = await unpack_debian(staging.with_name("apt"), "nats-server")
    (staging / "bin").mkdir(parents=True)
    for program in files.glob("usr/*bin/nats-server"):
        program.rename(staging / "bin" / "nats-server")


async def unpack_debian(work: Path, *packages: str) -> Path:
    """Gives the folder, within `work`, that holds the packages' files."""
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise StackError("Debian's package: this machine has no apt-get.")
    for folder in (work / "lists" / "partial", work / "cache"):
        folder.mkdir(parents=True)
    (work / "apt.conf").write_text(_APT_SETTINGS)
    apt = ("apt-get", "-qq", "-c", str(work / "apt.conf"), "-o", f"Dir::Cache={work / 'cache'}")
    own_lists = ("-o", f"Dir::State::Lists={work / 'lists'}")
    with _bar(f"Fetching {packages[0]} with apt-get") as bar:
        try:
            await run_once(*apt, "download", *packages, cwd=work)
        except StackError:  # The machine's lists are missing or stale, and only root renews them.
            with suppress(StackError):  # One broken source fails the update but spares the rest.
                await run_once(*apt, *own_lists, "update", cwd=work)
            await run_once(*apt, *own_lists, "download", *packages, cwd=work)
        for package in await asyncio.to_thread(lambda: list(work.glob("*.deb"))):
            await run_once("dpkg", "-x", package, work / "files")
        bar.advance(1, 1)
    return work / "files"


async def nats_from_makers(staging: Path, home: Path) -> None:
    releases = os.environ.get("LONGHAUL_NATS_RELEASES_URL", NATS_RELEASES_URL)
    with _bar("Fetching nats-server's release") as bar:
        try:
            await asyncio.to_thread(_unpack_release, f"{releases}/{NATS_RELEASE}", staging, bar)
        except (OSError, ValueError, KeyError, HTTPException, tarfile.TarError) as error:
            raise StackError(f"The makers' release: {error}") from error


def release_name() -> str:
    architecture = _GO_ARCHITECTURES.get(platform.machine(), platform.machine())
    return f"nats-server-{NATS_RELEASE}-{platform.system().lower()}-{architecture}"


def _unpack_release(url: str, staging: Path, bar: _Bar) -> None:
    name = release_name()
    checksums = [line.split() for line in _download(f"{url}/SHA256SUMS").decode().splitlines()]
    archive = _download(f"{url}/{name}.tar.gz", bar)
    if [hashlib.sha256(archive).hexdigest(), f"{name}.tar.gz"] not in checksums:
        raise ValueError(f"{name}.tar.gz does not match its published checksum.")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        member = tar.extractfile(f"{name}/nats-server")
        if member is None:
            raise ValueError(f"{name}.tar.gz holds no nats-server.")
        program = staging / "bin" / "nats-server"
        program.parent.mkdir(parents=True)
        program.write_bytes(member.read())
        program.chmod(0o755)


def _download(url: str, bar: _Bar | None = None) -> bytes:
    body = bytearray()
    with urlopen(url, timeout=SOCKET_SECONDS) as response:
        total = response.length
        while chunk := response.read(1 << 16):
            body += chunk
            if len(body) > MAX_DOWNLOAD_BYTES:
                raise ValueError(f"a download is over {MAX_DOWNLOAD_BYTES} bytes.")
            if bar:
                bar.advance(len(chunk), total)
    return bytes(body)
