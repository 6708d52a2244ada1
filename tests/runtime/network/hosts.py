"""Servers for an agent to reach, on loopback addresses that are not the sandbox's own."""

import contextlib
import io
import json
import ssl
import tarfile
import zipfile
from types import SimpleNamespace

from starlette.requests import Request
from starlette.responses import Response

from longhaul.httpd import serve_http
from longhaul.runtime.network.certificates import CertificateAuthority


def trusted_tls(address, folder, monkeypatch):
    """A server's context, whose authority the worker trusts."""
    (folder / "ca.pem").write_bytes((authority := CertificateAuthority()).certificate)
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(folder / "ca.pem"))
    context = authority.context_for(address)
    assert isinstance(context, ssl.SSLContext)
    return context


@contextlib.asynccontextmanager
async def host(address, files=None, tls=None):
    """Serves `files` by path, and for any other path says what headers it got."""
    server = SimpleNamespace(requests=[], files=files or {})

    async def app(scope, receive, send):
        request = Request(scope, receive)
        server.requests.append(dict(request.headers))
        said = json.dumps({**request.headers, "size": len(await request.body())})
        kind = "text/html" if request.url.path.endswith("/") else "application/json"
        await Response(server.files.get(request.url.path, said), 200, None, kind)(
            scope, receive, send
        )

    async with serve_http(app, address, 0, tls=tls) as server.url:
        server.entry = server.url.partition("//")[2]
        yield server


def packages(url):
    """The files of a mirror that has `walrus` for pip and for npm."""
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("walrus.py", "print('from pip')")
        info = "walrus-1.dist-info"
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: walrus\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
    package = {"name": "walrus", "version": "1.0.0"}
    with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w:gz") as archive:
        for name, text in (
            ("package.json", json.dumps(package)),
            ("index.js", "console.log('from npm')"),
        ):
            (member := tarfile.TarInfo(f"package/{name}")).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    versions = {"1.0.0": {**package, "dist": {"tarball": f"{url}/walrus.tgz"}}}
    return {
        "/simple/walrus/": '<a href="/walrus-1-py3-none-any.whl">walrus-1-py3-none-any.whl</a>',
        "/walrus-1-py3-none-any.whl": wheel.getvalue(),
        "/walrus": json.dumps({**package, "dist-tags": {"latest": "1.0.0"}, "versions": versions}),
        "/walrus.tgz": tar.getvalue(),
    }
