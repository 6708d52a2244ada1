"""Finding the servers, and fetching them from sources on loopback."""

import hashlib
import http.server
import io
import os
import shutil
import subprocess
import sys
import tarfile
import threading

import pytest

from longhaul.cache_folder import cache_dir
from longhaul.stack.downloads import NATS_RELEASE, release_name
from longhaul.stack.programs import find_nats, find_postgres

ENSURE = """
import asyncio, sys
from longhaul.stack import StackError, programs
try:
    print(asyncio.run(programs.ensure_{}).path)
except StackError as error:
    sys.exit(str(error))
"""


def script(version):
    return f"#!/bin/sh\necho {version}\n"


def install(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(script(version))
    path.chmod(0o755)
    return path


@pytest.fixture
def site():
    """Serves `files`, and as a proxy refuses everything, so nothing leaves this machine."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            body = server.files.get(self.path, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def ensure(site, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if find_nats():
        pytest.skip("nats-server is installed, so it is never fetched")

    def ensure(call="nats()", **env):
        clean = {
            "PATH": str(tmp_path / "nothing"),
            "HOME": str(tmp_path),
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
            "https_proxy": site.url,
            "LONGHAUL_NATS_RELEASES_URL": site.url,
        }
        argv, pipe = [sys.executable, "-c", ENSURE.format(call)], subprocess.PIPE
        return subprocess.Popen(argv, env=clean | env, stdout=pipe, stderr=pipe, text=True)

    return ensure


def publish_release(site, checksum=None):
    name, program, archive = release_name(), script(NATS_RELEASE).encode(), io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        member = tarfile.TarInfo(f"{name}/nats-server")
        member.size = len(program)
        tar.addfile(member, io.BytesIO(program))
    checksum = checksum or hashlib.sha256(archive.getvalue()).hexdigest()
    site.files[f"/{NATS_RELEASE}/{name}.tar.gz"] = archive.getvalue()
    site.files[f"/{NATS_RELEASE}/SHA256SUMS"] = f"{checksum}  {name}.tar.gz\n".encode()


def test_a_server_that_is_too_old_is_passed_over(tmp_path, monkeypatch):
    for folder, nats, postgres in (("old", "v2.9.9", "14.9"), ("new", "v2.10.0", "99.1")):
        install(tmp_path / folder / "nats-server", f"nats-server: {nats}")
        install(tmp_path / folder / "postgres", f"postgres PostgreSQL {postgres}")
        install(tmp_path / folder / "initdb", "")
    monkeypatch.setenv("PATH", f"{tmp_path}/old:{tmp_path}/new")
    assert find_nats().path == tmp_path / "new" / "nats-server"
    assert find_postgres().path == find_postgres(99).path == tmp_path / "new" / "postgres"
    assert find_postgres(98) is None


def test_racing_processes_fetch_the_release_once(site, ensure):
    publish_release(site)
    outputs = [process.communicate() for process in [ensure(), ensure()]]
    assert [path for path, _ in outputs] == [f"{find_nats().path}\n"] * 2
    assert find_nats().path.is_relative_to(cache_dir().resolve())
    assert sum(path.endswith(".tar.gz") for path in site.asked) == 1
    assert sum("100%" in progress for _, progress in outputs) == 1


def test_a_release_with_the_wrong_checksum_is_not_installed(site, ensure):
    publish_release(site, checksum="0" * 64)
    _, error = ensure().communicate()
    assert "does not match its published checksum" in error
    assert "Put version 2.9.10 or later on the PATH" in error
    assert find_nats() is None


@pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt-get")
def test_debians_package_is_fetched_though_apt_has_no_lists(site, ensure, tmp_path):
    control = "Package: nats-server\nVersion: 2.9.10\nArchitecture: all\nDescription: test\n"
    install(tmp_path / "package/usr/sbin/nats-server", "v2.9.10")
    (tmp_path / "package/DEBIAN").mkdir(mode=0o755)
    (tmp_path / "package/DEBIAN/control").write_text(control)
    subprocess.run(["dpkg-deb", "-b", "package", "n.deb"], cwd=tmp_path, check=True)
    package = site.files["/n.deb"] = (tmp_path / "n.deb").read_bytes()
    entry = f"Filename: n.deb\nSize: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}"
    site.files["/Packages"] = f"{control}{entry}\n".encode()
    etc, lists = tmp_path / "etc", tmp_path / "lists"
    for folder in (etc, lists):
        folder.mkdir()
    (etc / "sources.list").write_text(f"deb [trusted=yes] {site.url} /\n")
    (etc / "apt.conf").write_text(f'Dir::Etc "{etc}";\nDir::State::Lists "{lists}";\n')
    path, error = ensure(PATH=os.defpath, APT_CONFIG=str(etc / "apt.conf")).communicate()
    assert path, error
    assert find_nats().version == (2, 9, 10)
    assert list(lists.iterdir()) == []


def test_a_postgres_that_cannot_be_fetched_says_what_to_install(ensure):
    _, error = ensure("postgres(98)").communicate()
    assert "Install version 98" in error
