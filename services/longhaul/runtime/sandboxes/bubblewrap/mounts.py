"""Turns a command's rights to files into the mounts that `bwrap` makes for it."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from longhaul.runtime.sandboxes.confined.access import Right, open_real

_TMP = Path("/tmp")


class Mounts:
    def __init__(self, rights: Mapping[Path, Right], links: Mapping[Path, Path], tmp: Path) -> None:
        """`tmp` is the folder to show as /tmp. It blocks."""
        self.rights, self._tmp = rights, tmp
        self._mounts: dict[Path, Right] = {}
        for path, right in sorted(rights.items()):
            outer, around = self._around(path)
            if right == around != "write":
                continue
            if around == "write":
                # A mount point cannot be renamed. Any other folder on the way could be: the next
                # command would find what was hidden, or the worker a link in a folder's place.
                between = [each for each in path.parents if outer in each.parents]
                self._mounts |= dict.fromkeys(reversed(between), "write")
            self._mounts[path] = right
        self._links: dict[Path, Path] = {}
        for link, target in sorted(links.items()):
            is_shown = link in self._mounts or self._around(link)[1] != "hide"
            if not (is_shown or self._links.keys() & set(link.parents)):
                self._links[link] = target
        # For the same reason, what lies in /tmp gets a mount of its own at the top.
        placed = (each for each in (*self._mounts, *self._links) if _TMP in each.parents)
        self._in_tmp = {_TMP / each.relative_to(_TMP).parts[0] for each in placed}
        self._links = {link: to for link, to in self._links.items() if link.parent != _TMP}
        for each in self._in_tmp:
            self._mounts.setdefault(each, "hide")
        self._mounts = dict(sorted(self._mounts.items()))
        self._files = {each for each in self._mounts if not each.is_dir()}

    def arguments(self, stack: contextlib.ExitStack) -> tuple[list[str], list[int]]:
        """Also gives the descriptors that they name, which are open until `stack` closes."""
        arguments, fds = ["--proc", "/proc", "--dev", "/dev", "--bind", str(self._tmp), "/tmp"], []
        for each in self._in_tmp:
            if (self._tmp / each.name).is_symlink():
                raise OSError(f"{each} is a link in the sandbox")
        # To root, even with no capabilities, the kernel's settings in /proc are writable.
        sealed = ["/", "/proc"] if os.geteuid() == 0 else ["/"]
        for path, right in self._mounts.items():
            name = str(path)
            if right != "hide":
                if right == "read" and not os.path.lexists(path):  # It has been uninstalled.
                    continue
                fds.append(fd := open_real(path))
                stack.callback(os.close, fd)
                arguments += ["--bind-fd" if right == "write" else "--ro-bind-fd", str(fd), name]
            elif path in self._files:
                arguments += ["--ro-bind", os.devnull, name]
            else:
                arguments += ["--tmpfs", name]
                sealed.append(name)
        for link, target in self._links.items():
            arguments += ["--symlink", str(target), str(link)]
        return [*arguments, *(part for each in sealed for part in ("--remount-ro", each))], fds

    def _around(self, path: Path) -> tuple[Path, Right]:
        """The nearest mount above the path, and what it gives."""
        outer = next((each for each in path.parents if each in self._mounts), Path("/"))
        return outer, self._mounts.get(outer, "hide")
