"""Sessions' folders as workers have them, on a real journal and payload service."""

import io
import os
import stat
import subprocess
import tempfile
from pathlib import Path

import psycopg

from longhaul.checkpoints import Checkpoints, Sources, Store, checkout, diff
from longhaul.transport.payloads import Payloads
from longhaul.transport.request_reply import ask
from longhaul_contracts import chunks, work
from tests.installation import eventually


class Office:
    """Holds sessions under a lease, as a worker would, and runs no agent."""

    def __init__(self, installation, client, connection, folder):
        self.installation, self.client, self.folder = installation, client, folder
        self.connection, self.desks = connection, []

    async def desk(self):
        """Of a new session."""
        session = await self.client.open(agent="scripted")
        await session.prompt("wait")
        who = {"worker": "office", "host": "here", "pool": "default", "slots": 100}
        await ask(
            self.connection, work.RENEW, work.Renew(lease="l", first=True, **who), work.Renewed
        )

        async def claimed():
            claim = work.Claim(lease="l", slots=1)
            return (await ask(self.connection, work.CLAIM, claim, work.Claimed)).held

        [held] = await eventually(claimed)
        store = Store.on_worker(Payloads(self.connection), held.session, "l")
        return await Desk(self, session, store).reopen(is_new=True)

    def packs(self):
        """The files of the tenant's packs, oldest first."""
        folder = Path(self.installation.settings["payload_store"], *chunks.packs_of("default"))
        return [folder / sha256 for (sha256,) in self.sql("SELECT sha256 FROM packs ORDER BY id")]

    def stored_bytes(self):
        return sum(each.stat().st_size for each in self.packs())

    def sql(self, statement, *values):
        url, options = self.installation.settings["postgres_url"], "-c search_path=longhaul"
        with psycopg.connect(url, autocommit=True, options=options) as db:
            cursor = db.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    async def close(self):
        for desk in self.desks:
            await desk.checkpoints.close(is_kept=False)


class Desk:
    def __init__(self, office, session, store):
        self.office, self.session, self.store = office, session, store
        self.root = root = Path(tempfile.mkdtemp(dir=office.folder, prefix="desk-"))
        self.home, self.workspace, self.private = root / "home", root / "work", root / "private"
        self.private.mkdir()
        self.checkpoints, self.options, self.saved, self.restored = None, {}, None, None
        office.desks.append(self)

    async def reopen(self, is_new=False, is_kept=True):
        """As after a sleep, or with `is_kept` false, after the worker was killed."""
        if self.checkpoints:
            await self.checkpoints.close(is_kept)
        self.checkpoints = await Checkpoints.open(self.private, self.store, is_new)
        return self

    async def elsewhere(self):
        other = await Desk(self.office, self.session, self.store).reopen()
        other.options = self.options
        return other

    @property
    def places(self):
        return {"conversation": self.home, "home": self.home, "workspace": self.workspace}

    def write(self, files):
        write(self.workspace, files)

    def git(self, *arguments, at=".", **options):
        return git(self.workspace / at, *arguments, **options)

    def commit(self, at="."):
        self.git("init", "-qb", "main", at=at)
        self.git("add", "-A", at=at)
        self.git("commit", "-qm", "work", "--allow-empty", at=at)

    async def save(self, scan=False, **options):
        given = {"home": self.home, "workspace": self.workspace, **self.options, **options}
        sources = Sources(self.home, ["agent/history"], **given)
        self.saved = await self.checkpoints.save(sources, scan=scan)
        return self.saved.manifest

    async def cost(self):
        """The bytes of packs that a save uploads."""
        before = self.office.stored_bytes()
        await self.save()
        return self.office.stored_bytes() - before

    async def restore(self, manifest, **options):
        self.restored = await self.checkpoints.restore(manifest, self.places, **options)
        return self

    async def moved(self):
        """Saves, and restores on another worker."""
        return await (await self.elsewhere()).restore(await self.save())

    async def checked_out(self, manifest=None):
        """The folder that a client gets, which has no key."""
        folder = Path(tempfile.mkdtemp(dir=self.office.folder, prefix="out-"))
        assert not await checkout(Store.of(self.session), manifest or await self.save(), folder)
        return folder

    async def patch(self, before, after):
        out = io.BytesIO()
        await diff(Store.of(self.session), before, after, out)
        return out.getvalue()

    def files(self):
        return names(self.workspace)


def names(folder):
    """Of its files, without any .git."""
    found = contents(folder, git=False).items()
    return {name for name, (mode, *_) in found if not stat.S_ISDIR(mode)}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def git(folder, *arguments, check=True, input=None):
    identity = ["-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_EDITOR": "true"}
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, env=env, input=input, capture_output=True
    )
    assert not (check and done.returncode), done.stderr
    return os.fsdecode(done.stdout)


def contents(folder, git=True, times=True):
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            mode, name = path.lstat().st_mode, path.relative_to(folder)
            if git or ".git" not in name.parts:
                held = (
                    path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
                )
                found[str(name)] = (mode, held, path.lstat().st_mtime_ns if times else 0)
    return found
