"""Escapes control characters in untrusted text, and reads lines without blocking."""

import asyncio
import json
import os
import re
import termios
import threading
from collections.abc import Callable
from typing import Any

# Controls other than tab and newline, and the marks that reorder text.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNUSUAL = re.compile("[^\t\n -~]")
# Python calls these printable, but they leave no mark: joiners, fillers and variation selectors.
_INKLESS = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)


def plain(text: str) -> str:
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def visible(text: str) -> str:
    """For what must be read exactly: all that has no shape, but tab and newline, is an escape."""
    return _escaped(text, ascii)


def visible_line(text: str) -> str:
    return visible(text).replace("\n", r"\n").replace("\t", r"\t")


def visible_json(value: Any) -> str:
    return _escaped(json.dumps(value, ensure_ascii=False), json.dumps)


def _escaped(text: str, quote: Callable[[str], str]) -> str:
    def shown(found: re.Match[str]) -> str:
        seen = found[0].isprintable() and not _INKLESS.match(found[0])
        return found[0] if seen else quote(found[0])[1:-1]

    return _UNUSUAL.sub(shown, text)


def one_line(text: str, chars: int) -> str:
    text = " ".join(plain(text[: 4 * chars]).split())
    return text if len(text) <= chars else text[: chars - 1] + "…"


def print_json(value: Any) -> None:
    # In ASCII, so that no reader splits a line at U+2028 and no terminal meets a control.
    print(json.dumps(value, separators=(",", ":")), flush=True)


class Keyboard:
    def __init__(self) -> None:
        self._line: asyncio.Future[bytes] | None = None

    @property
    def is_terminal(self) -> bool:
        return os.isatty(0)

    def forget(self) -> None:
        """Drops what a person typed so far, so that it answers nothing they have not seen."""
        if self.is_terminal:
            termios.tcflush(0, termios.TCIFLUSH)
            if self._line and self._line.done():
                self._line = None

    def unread(self, line: str) -> bool:
        """Whether there is another use for a line that turned out to be no answer."""
        return False

    async def line(self) -> str | None:
        """None at the end of input. A line typed after a cancellation goes to the next call."""
        loop = asyncio.get_running_loop()
        if not self._line:
            line = self._line = loop.create_future()
            # A daemon thread, because an executor's would keep the process from exiting.
            threading.Thread(
                target=lambda: loop.call_soon_threadsafe(line.set_result, _read_line()), daemon=True
            ).start()
        data = await asyncio.shield(self._line)
        self._line = None
        return data.decode("utf-8-sig", "replace").strip() if data else None


def _read_line() -> bytes:
    try:
        with open(0, "rb", buffering=0, closefd=False) as stdin:
            return stdin.readline()
    except OSError:
        return b""
