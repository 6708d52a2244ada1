"""One worker's folders for a session, and a payload store in memory."""

import hashlib
import io
import os
import stat
import subprocess
import tempfile
from pathlib import Path

from longhaul.checkpoints import Checkpoints, Limits, diff
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Stored

LIMITS = Limits(max_bytes=200 << 20, max_files=50_000)


class MemoryBlobs:
    def __init__(self):
        self.data, self.sent, self.fetched, self.before_put = {}, [], [], None

    def add(self, data):
        sha256 = hashlib.sha256(data).hexdigest()
        self.data[sha256] = data
        return Stored(ref=f"sha256:{sha256}", byte_size=len(data), sha256=sha256)

    async def put(self, file):
        if self.before_put:
            await self.before_put()
        stored = self.add(file.read())
        self.sent.append(stored.byte_size)
        return stored

    async def get(self, stored, file):
        self.fetched.append(stored.sha256)
        if stored.sha256 not in self.data:
            raise Refusal(Code.UNKNOWN_PAYLOAD, "No such payload.")
        file.write(self.data[stored.sha256])
        if hashlib.sha256(self.data[stored.sha256]).hexdigest() != stored.sha256:
            raise Refusal(Code.PAYLOAD_MISMATCH, "Damaged.")


class Desk:
    def __init__(self, root, blobs, limits=LIMITS):
        self.root, self.blobs = root, blobs
        self.home, self.workspace, self.private = root / "home", root / "work", root / "private"
        self.reopen(limits)

    def reopen(self, limits=LIMITS):
        self.limits, self.checkpoints = limits, Checkpoints(self.private, self.blobs, limits)

    def elsewhere(self, blobs=None):
        return Desk(Path(tempfile.mkdtemp(dir=self.root.parent)), blobs or self.blobs, self.limits)

    def write(self, files):
        write(self.workspace, files)

    def git(self, *arguments, at=".", **options):
        return git(self.workspace / at, *arguments, **options)

    def commit(self, at="."):
        self.git("init", "-qb", "main", at=at)
        self.git("add", "-A", at=at)
        self.git("commit", "-qm", "work", "--allow-empty", at=at)

    async def save(self):
        return await self.checkpoints.save(self.home, ["agent/history"], self.workspace)

    async def cost(self):
        """The bytes that a save uploads."""
        self.blobs.sent.clear()
        await self.save()
        return sum(self.blobs.sent)

    async def restore(self, manifest, source=None):
        await self.checkpoints.restore(manifest, self.home, self.workspace, source)
        return self

    async def moved(self):
        """Saves, and restores on another worker."""
        return await self.elsewhere().restore(await self.save())

    def files(self):
        """The names of the workspace's files, without any .git."""
        return {
            name
            for name, (mode, _) in contents(self.workspace, git=False).items()
            if not stat.S_ISDIR(mode)
        }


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


def contents(folder, git=True):
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            mode, name = path.lstat().st_mode, path.relative_to(folder)
            if git or ".git" not in name.parts:
                held = (
                    path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
                )
                found[str(name)] = (mode, held)
    return found


async def patch(blobs, before, after):
    out = io.BytesIO()
    await diff(blobs, before, after, out)
    return out.getvalue()
