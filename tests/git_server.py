"""A git server on loopback that demands a token: `git http-backend` behind Basic authentication."""

import asyncio
import base64
import contextlib
import os
import subprocess
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from longhaul.httpd import serve_http

_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}


class GitServer:
    def __init__(self, root):
        self.root = Path(root)
        self.origin = None
        # The passwords that it accepts, and each (username, password) that it has been offered.
        self.tokens = set()
        self.offered = []
        # If set, awaited with each request that is let in; a test can hold one up with it.
        self.before = None

    def url(self, name):
        return f"{self.origin}/{name}.git"

    def path(self, name):
        return self.root / f"{name}.git"

    def create(self, name, files):
        """Makes a bare repository with `files`, if any, on branch main, and gives its URL."""
        self.path(name).mkdir(parents=True)
        self.git(name, "init", "--bare", "--template=", "--initial-branch=main")
        if files:
            self.commit(name, "main", files, "Start")
        return self.url(name)

    def commit(self, name, branch, files, message="Someone else's change", links=()):
        """Adds a commit to a branch, which starts from main if it is new, and gives its id."""
        tips = (self.git(name, "for-each-ref", f"refs/heads/{each}") for each in (branch, "main"))
        parent = next((tip.split()[0] for tip in tips if tip), None)
        lines = [f"commit refs/heads/{branch}", "committer Someone <someone@example.com> now"]
        lines += [_data(message), *([f"from {parent}"] if parent else [])]
        lines += [f"M 644 inline {path}\n{_data(text)}" for path, text in files.items()]
        lines += [f"M 160000 {commit} {path}" for path, commit in dict(links).items()]
        self.git(name, "fast-import", "--quiet", "--date-format=now", input="\n".join(lines) + "\n")
        return self.git(name, "rev-parse", f"refs/heads/{branch}")

    def add_submodules(self, name, **submodules):
        """Each is a path, with a URL and a commit."""
        entries = (
            f'[submodule "{path}"]\npath = {path}\nurl = {url}\n'
            for path, (url, _) in submodules.items()
        )
        links = {path: commit for path, (_, commit) in submodules.items()}
        return self.commit(name, "main", {".gitmodules": "".join(entries)}, links=links)

    def files(self, name, commit):
        """By path, the text of each file and the commit of each gitlink."""
        entries = (
            each.split(None, 3) for each in self.git(name, "ls-tree", "-r", commit).split("\n")
        )
        return {
            path: self.git(name, "cat-file", kind, oid) if kind == "blob" else oid
            for _, kind, oid, path in entries
        }

    def git(self, name, *args, input=None):
        """Runs git in a repository, and gives its output."""
        argv = ["git", f"--git-dir={self.path(name)}", *args]
        done = subprocess.run(argv, env=_ENV, input=input, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        response = await self._answer(request, await request.body())
        await response(scope, receive, send)

    async def _answer(self, request, body):
        basic = request.headers.get("authorization", "").removeprefix("Basic ")
        username, _, password = base64.b64decode(basic).decode().partition(":")
        if basic:
            self.offered.append((username, password))
        if password not in self.tokens:
            return Response(status_code=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        if self.before:
            await self.before(request)
        env = _ENV | {
            "GIT_PROJECT_ROOT": str(self.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
            "REMOTE_USER": username,
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.url.path,
            "QUERY_STRING": request.url.query,
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
        }
        done = await asyncio.to_thread(
            subprocess.run, ["git", "http-backend"], env=env, input=body, capture_output=True
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return Response(content, int(headers.pop("Status", "200")[:3]), headers)


def _data(text):
    return f"data {len(text.encode())}\n{text}"


@contextlib.asynccontextmanager
async def git_server(root, tls=None):
    server = GitServer(root)
    async with serve_http(server, "127.0.0.1", 0, tls=tls) as server.origin:
        yield server
