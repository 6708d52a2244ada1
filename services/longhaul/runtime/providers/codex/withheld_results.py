"""Recovers the results that Codex withholds while it waits for a person.

While any of its requests is open, Codex does not report a command that ended within its first
moment. Such a command must not keep the session awake, and its result must not be lost in sleep.
"""

from collections import Counter
from collections.abc import Iterable

from longhaul.runtime.providers.jsonrpc import Json

# A command that has just been allowed is not listed either.
_LOOKS = 4


class Withheld:
    def __init__(self) -> None:
        self.ids: set[str] = set()
        # Set while the open requests are being refused, so that Codex reports these commands.
        self.releasing = False
        self.items: dict[str, Json] = {}
        self._missed = Counter[str]()

    def note_missing(self, commands: Iterable[str]) -> list[str]:
        """Takes the running commands that have no process. Gives those now known to have ended."""
        self._missed = Counter({each: self._missed[each] + 1 for each in commands})
        ended = [each for each, looks in self._missed.items() if looks >= _LOOKS]
        self.ids.update(ended)
        return ended

    def take(self, method: str, params: Json) -> None:
        if method == "item/completed" and params["item"]["id"] in self.ids:
            self.items[params["item"]["id"]] = params["item"]
