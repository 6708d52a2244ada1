"""Create the data folder's Postgres cluster, and describe the child that serves it."""

import asyncio
import os
import pwd
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from signal import SIGINT, SIGQUIT

import psutil

from longhaul.stack import StackError
from longhaul.stack.children import Child, User, end_leftovers, run_once
from longhaul.stack.data_folder import HOST, FolderState, rename_durably, write_private
from longhaul.stack.programs import MIN_POSTGRES, Program, ensure_postgres

NAME = "longhaul"
"""Of the role and of its database."""
MAX_CONNECTIONS = 200
RECOVERY_SECONDS = 300.0
STOP_SECONDS = 30.0
NOBODY = (65534, 65534)


def postgres_url(state: FolderState) -> str:
    return f"postgresql://{NAME}:{state.postgres_password}@{HOST}:{state.ports['postgres']}/{NAME}"


def cluster_major(data: Path) -> int | None:
    """The major version that the data folder's cluster needs, or None if it has no cluster yet."""
    cluster = data / "postgres"
    if not cluster.exists():
        return None
    try:
        return int((cluster / "PG_VERSION").read_text())
    except (OSError, ValueError) as error:
        raise StackError(
            f"Cannot read the Postgres cluster in {cluster} ({error}). "
            "Run as the user who made it, or choose another folder with --data."
        ) from error


async def postgres_child(data: Path, state: FolderState, env: Mapping[str, str]) -> Child:
    """Postgres over `data`, not started yet. Fetches it and makes the cluster if need be."""
    cluster = data / "postgres"
    program = await _program_for(data)
    user = await asyncio.to_thread(_user_for, cluster)
    if not cluster.exists():
        await _create(program, cluster, state.postgres_password, user, env)
    # Postgres puts this name in the title of each of its processes, which is how the backends of a
    # killed server are found. A copy of the folder gets another name.
    identity = cluster.stat()
    title = f"longhaul-{identity.st_dev:x}-{identity.st_ino:x}"
    settings = {
        "cluster_name": title,
        "listen_addresses": HOST,
        "port": state.ports["postgres"],
        "unix_socket_directories": "",
        "max_connections": MAX_CONNECTIONS,
    }

    async def is_ready() -> bool:
        lines = _pid_file(cluster)
        return lines[:1] == [str(child.pid)] and lines[-1].strip() == "ready"

    child = Child(
        "postgres",
        [str(program.path), "-D", str(cluster), *(f"--{k}={v}" for k, v in settings.items())],
        env,
        data / "logs" / "postgres.log",
        stop_signal=SIGINT,  # SIGTERM would wait for every client to leave.
        death_signal=SIGQUIT,  # Unlike SIGKILL, this takes busy backends along.
        start_seconds=RECOVERY_SECONDS,
        stop_seconds=STOP_SECONDS,
        user=user,
        is_ready=is_ready,
        tidy=lambda: _clear_unclean_stop(cluster, title),
    )
    return child


async def _program_for(data: Path) -> Program:
    major = cluster_major(data)
    if major is None:
        return await ensure_postgres()
    needs = f"The data in {data} needs Postgres {major}."
    if major < MIN_POSTGRES:
        raise StackError(f"{needs} Bring it to {MIN_POSTGRES} or later with pg_upgrade.")
    try:
        return await ensure_postgres(major)
    except StackError as error:
        raise StackError(f"{needs} {error}") from error


def _user_for(cluster: Path) -> User | None:
    """Whom Postgres runs as when we are root, which it refuses to be."""
    if os.geteuid() != 0:
        return None
    if cluster.exists() and (owner := cluster.stat()).st_uid != 0:
        return owner.st_uid, owner.st_gid
    user = NOBODY
    with suppress(KeyError):
        account = pwd.getpwnam("postgres")
        user = account.pw_uid, account.pw_gid
    if cluster.exists():  # Root copied the folder, and owns the copy.
        _hand_over(cluster, user)
    return user


def _hand_over(folder: Path, user: User) -> None:
    try:
        for path in (*folder.rglob("*"), folder):  # The folder last: its owner marks the job done.
            os.chown(path, *user, follow_symlinks=False)
    except OSError as error:
        raise StackError(
            f"Postgres refuses to run as root, and {folder} cannot be given to another user "
            f"({error.strerror}). Run longhaul as a plain user."
        ) from error


async def _create(
    program: Program, cluster: Path, password: str, user: User | None, env: Mapping[str, str]
) -> None:
    """Build the cluster under another name, so that an interrupted first start leaves no half."""
    for abandoned in cluster.parent.glob("postgres.draft-*"):
        await asyncio.to_thread(shutil.rmtree, abandoned, ignore_errors=True)
    work = Path(tempfile.mkdtemp(prefix="postgres.draft-", dir=cluster.parent))
    staging, password_file = work / "cluster", work / "password"
    try:
        await asyncio.to_thread(write_private, password_file, password)
        if user:
            await asyncio.to_thread(_hand_over, work, user)
        await run_once(
            *(program.path.with_name("initdb"), "-D", staging, "--encoding=UTF8", "--locale=C"),
            *(f"--username={NAME}", f"--pwfile={password_file}", "--auth=scram-sha-256"),
            env=env,
            cwd=work,
            user=user,
        )
        await run_once(
            *(program.path, "--single", "-D", staging, "-c", "exit_on_error=on", "postgres"),
            stdin=f"CREATE DATABASE {NAME}\n",
            env=env,
            cwd=work,
            user=user,
        )
        await asyncio.to_thread(rename_durably, staging, cluster)
    finally:
        await asyncio.to_thread(shutil.rmtree, work, ignore_errors=True)


def _pid_file(cluster: Path) -> list[str]:
    try:
        return (cluster / "postmaster.pid").read_text(errors="replace").splitlines()
    except FileNotFoundError:
        return []


def _clear_unclean_stop(cluster: Path, title: str) -> None:
    """End a killed server's backends, and drop its pid file.

    Postgres would take a zombie, or a stranger that got the same pid, for a running server.
    """
    if not (cluster / "postmaster.pid").exists():
        return
    end_leftovers(
        cluster.stat().st_uid,
        lambda command: (
            command.startswith(f"postgres: {title}: ")
            or f"/postgres -D {cluster} --cluster_name={title} " in command
        ),
    )
    with suppress(ValueError, OSError, psutil.Error):
        pid, folder, *_ = _pid_file(cluster)
        other = psutil.Process(abs(int(pid)))  # Negative in single-user mode.
        command = " ".join(other.cmdline())
        # A server with a name like ours belongs to another data folder, and has a reused pid.
        by_hand = command and "--cluster_name=longhaul-" not in command
        if by_hand and other.name() in ("postgres", "postmaster") and cluster.samefile(folder):
            raise StackError(
                f"A Postgres that longhaul did not start (process {other.pid}) is using "
                f"{cluster}. Stop it first."
            )
    (cluster / "postmaster.pid").unlink(missing_ok=True)
