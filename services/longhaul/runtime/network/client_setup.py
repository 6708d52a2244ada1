"""Points an agent's programs at the proxy, and has them trust its certificates.

The files lie in a folder of the home that no checkpoint keeps. It blocks.
"""

import os
import shlex
import shutil
from pathlib import Path

from longhaul.runtime.network import certificates
from longhaul.runtime.network.streams import LOOPBACK
from longhaul.runtime.sandboxes.confined.installations import PYTHON
from longhaul.runtime.system import nofollow
from longhaul.runtime.workspace.exclusions import INHERITED
from longhaul.settings import variables

# The variables that name the files, and any folder to put first on the PATH.
Written = tuple[dict[str, str], Path | None]

_FOLDER = f"{INHERITED}/egress"
_BUNDLE = f"{_FOLDER}/authorities.pem"
_BUNDLE_VARIABLES = (*variables.CA_FILES, "PIP_CERT", "CARGO_HTTP_CAINFO", "DENO_CERT")
# Servers that the agent starts are on its own loopback.
_OWN = "localhost,127.0.0.1,::1,0.0.0.0"
_TUNNEL = """
import os, socket, sys, threading
proxy = socket.create_connection(("{host}", {port}))
host = f"[{{sys.argv[1]}}]" if ":" in sys.argv[1] else sys.argv[1]
proxy.sendall(f"CONNECT {{host}}:{{sys.argv[2]}} HTTP/1.1\\r\\nHost: {{host}}\\r\\n\\r\\n".encode())
answer = proxy.makefile("rb")
if (status := answer.readline().decode().split(None, 2))[1] != "200":
    sys.exit(status[2].strip())
while answer.readline().strip():
    pass
def upload():
    while data := os.read(0, 65536):
        proxy.sendall(data)
    proxy.shutdown(socket.SHUT_WR)
threading.Thread(target=upload, daemon=True).start()
while data := answer.read1():
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
"""


def proxy_variables(port: int) -> dict[str, str]:
    url = f"http://{LOOPBACK}:{port}"
    named = dict.fromkeys(variables.PROXIES, url)
    return {**named, "NO_PROXY": _OWN, "no_proxy": _OWN, "NODE_USE_ENV_PROXY": "1"}


def write(home: Path, authority: bytes, tunnel_port: int | None) -> Written:
    nofollow.replace(home, bundle := home / _BUNDLE, certificates.trusted() + b"\n" + authority)
    tunnels, shims = _write_tunnels(home, tunnel_port) if tunnel_port else ({}, None)
    return dict.fromkeys(_BUNDLE_VARIABLES, str(bundle)) | tunnels, shims


def is_written(home: Path) -> bool:
    return os.path.lexists(home / _BUNDLE)


def _write_tunnels(home: Path, port: int) -> Written:
    """For ssh and git://, which read no proxy's variable."""
    folder = home / _FOLDER
    script = _TUNNEL.format(host=LOOPBACK, port=port)
    _write_script(home, tunnel := folder / "tunnel", str(PYTHON), "-I", "-S", "-c", script)
    if ssh := shutil.which("ssh"):
        # ssh takes its user's home from the system, and the agent's is another.
        own = str(home / ".ssh").replace("%", "%%")
        lines = [
            f'Include "{home}/.ssh/config"',
            f"ProxyCommand {shlex.quote(str(tunnel)).replace('%', '%%')} %h %p",
            f'UserKnownHostsFile "{own}/known_hosts"',
            *(f'IdentityFile "{own}/id_{kind}"' for kind in ("ed25519", "ecdsa", "rsa")),
        ]
        nofollow.replace(home, config := folder / "ssh_config", os.fsencode("\n".join(lines)))
        _write_script(home, folder / "bin" / "ssh", ssh, "-F", str(config))
    return {"GIT_PROXY_COMMAND": str(tunnel)}, folder / "bin"


def _write_script(home: Path, path: Path, *argv: str) -> None:
    nofollow.replace(home, path, os.fsencode(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'), 0o700)
