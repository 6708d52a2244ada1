"""Decides which of the worker's files a confined command sees, as arguments for `bwrap`.

Nothing is there unless it is listed. Of two listed paths, the inner one decides for what is in it.
"""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Enclosure
from longhaul_contracts.errors import Code

Access = Literal["read", "write", "hide"]

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
# Not all of /etc: it holds keys, and under root no file's mode would keep them from the agent.
_ETC = (
    *("alternatives", "ld.so.*", "localtime", "timezone", "locale.*", "os-release", "mime.types"),
    *("passwd", "group", "nsswitch.conf", "hosts", "host.conf", "resolv.conf", "gai.conf"),
    *("services", "protocols", "ca-certificates*", "crypto-policies", "ssl/certs", "ssl/cert.pem"),
    *("ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "fonts", "terminfo"),
    *("java*", "python3*", "perl", "debian_version", "shells"),
)
_OWN = (Path("/"), Path("/proc"), Path("/dev"))


class View:
    def __init__(
        self, enclosure: Enclosure, read_only: Sequence[Path], needed: Sequence[Path]
    ) -> None:
        """`needed` is what the agent's program takes to run. It blocks."""
        private = [each.resolve() for each in enclosure.private]
        secret = [*private, Path.home().resolve()]
        chosen = [each.expanduser().absolute() for each in read_only]
        for each in chosen:
            each.stat()
        system = [Path("/", each) for each in _SYSTEM]
        system += [path for each in _ETC for path in Path("/etc").glob(each)]
        readable = [each for each in (*system, *chosen, *needed) if each.exists()]
        writable = [enclosure.home, *enclosure.folders]
        for each in (*enclosure.folders[1:], *map(Path.resolve, chosen)):
            if each in secret or each in _OWN or any(map(each.is_relative_to, private)):
                message = (
                    f"bubblewrap cannot show {each}: it would give away the worker's own files or "
                    "other sessions'. Choose another folder."
                )
                raise AgentError(Code.SANDBOX_FAILED, message)

        wanted: dict[Path, Access] = {each.resolve(): "read" for each in readable}
        wanted |= dict.fromkeys(writable, "write")
        wanted |= {each: "hide" for each in secret if each.exists() and each != Path("/")}
        self._mounts: dict[Path, Access] = {}
        for path, access in sorted(wanted.items()):
            outer, around = self._around(path)
            if access == around != "write":
                continue
            if around == "write":
                # A mount point cannot be renamed. Any other folder on the way could be: the next
                # command would find what was hidden, or the worker a link in a folder's place.
                between = [each for each in path.parents if outer in each.parents]
                self._mounts |= dict.fromkeys(reversed(between), "write")
            self._mounts[path] = access
        self._files = {each for each in self._mounts if not each.is_dir()}
        self._links: dict[Path, Path] = {}
        for each in sorted(readable):
            is_there = self._around(each)[1] != "hide" or self._links.keys() & set(each.parents)
            if each.resolve() != each and not is_there:
                self._links[each] = each.resolve()

    def arguments(self, stack: contextlib.ExitStack) -> tuple[list[str], list[int]]:
        """Also gives the descriptors that they name, which are open until `stack` closes."""
        arguments, fds = ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"], []
        # To root, even with no capabilities, the kernel's settings in /proc are writable.
        sealed = ["/", "/proc"] if os.geteuid() == 0 else ["/"]
        for path, access in self._mounts.items():
            name = str(path)
            if access == "write":
                # By descriptor, since another session may be able to put a link in its place.
                fds.append(fd := os.open(path, os.O_PATH | os.O_DIRECTORY))
                stack.callback(os.close, fd)
                if Path(f"/proc/self/fd/{fd}").readlink() != path:
                    raise OSError(f"{path} has become a link")
                arguments += ["--bind-fd", str(fd), name]
            elif access == "read":
                arguments += ["--ro-bind", name, name]
            elif path in self._files:
                arguments += ["--ro-bind", os.devnull, name]
            else:
                arguments += ["--tmpfs", name]
                sealed.append(name)
        for link, target in self._links.items():
            arguments += ["--symlink", str(target), str(link)]
        return [*arguments, *(part for each in sealed for part in ("--remount-ro", each))], fds

    def _around(self, path: Path) -> tuple[Path, Access]:
        """The nearest mount above the path, and what it gives."""
        outer = next((each for each in path.parents if each in self._mounts), Path("/"))
        return outer, self._mounts.get(outer, "hide")
