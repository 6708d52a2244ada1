"""Decides what the scripted model does next, from the conversation alone.

It keeps nothing between requests, because a conversation may go on with another worker's model.
Each id names its script and its position, so the calls made so far say where the play is. After a
move, a bookmark says where the log has it.
"""

import itertools
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from longhaul.scripted import places, script
from longhaul.scripted.script import Ask, Fail, Rpc, Say, Shell, Sleep, Spend, Think, Tool


@dataclass(frozen=True)
class Prompted:
    text: str


@dataclass(frozen=True)
class Steered:
    text: str


@dataclass(frozen=True)
class Returned:
    """A call ended. For a question, `output` is the answer."""

    call_id: str
    output: str


@dataclass(frozen=True)
class Ended:
    """The model replied without a call, so it had played all there was."""


@dataclass(frozen=True)
class Resumed:
    started: list[str]
    waiting: list[str]


@dataclass(frozen=True)
class Move:
    # An API puts its own prefix before this. No two are alike, even for one step.
    id: str
    step: Say | Think | Shell | Tool | Ask | Sleep | Spend | Fail


Entry = Prompted | Steered | Returned | Ended | Resumed


def reply(conversation: Sequence[Entry]) -> Iterator[Move]:
    """The moves of one reply. It ends at a call, a failure or the end of the script."""
    try:
        play = _Play()
        for entry in conversation:
            play.take(entry)
        yield from play.moves()
    except script.ScriptError as error:
        yield Move("", Fail(fail=str(error)))


class _Play:
    def __init__(self) -> None:
        # The prompt and then its steers, by key.
        self._texts: dict[str, str] = {}
        # The next position of each unfinished script: steers as they came, then the prompt.
        self._positions: dict[str, int] = {}
        self._returned: tuple[str, int, str] | None = None

    def take(self, entry: Entry) -> None:
        match entry:
            case Prompted():
                self._texts = {}
                self._positions, self._returned = {self._add(entry.text): 0}, None
            case Ended():
                self._positions, self._returned = {}, None
            case Steered():
                self._positions[self._add(entry.text)] = 0
                if (prompt := next(iter(self._texts))) in self._positions:
                    self._positions[prompt] = self._positions.pop(prompt)
            case Resumed() if self._texts:
                self._returned = None
                # A wrong script fails only its own turn, not those that follow it.
                try:
                    self._positions = places.remaining(self._texts, entry.started, entry.waiting)
                except script.ScriptError:
                    self._positions = dict.fromkeys(reversed(self._texts), 0)
            case Returned() if (place := places.of(entry.call_id)) and place[0] in self._positions:
                key, position = place
                while (first := next(iter(self._positions))) != key:
                    del self._positions[first]
                self._positions[key] = position + 1
                self._returned = key, position, entry.output

    def moves(self) -> Iterator[Move]:
        if self._returned:
            key, position, output = self._returned
            if isinstance(script.parse(self._texts[key]).at(position), Ask):
                yield Move(_id(key, position), Say(say=output))
        for key, start in self._positions.items():
            for position, step in script.parse(self._texts[key]).played(start):
                if isinstance(step, Rpc):
                    step = Fail(fail="Only the scripted provider plays rpc steps.")
                yield Move(_id(key, position), step)
                if isinstance(step, Shell | Tool | Ask | Fail):
                    return

    def _add(self, text: str) -> str:
        """The key does not depend on how the text was shown, and tells repeats apart."""
        keys = (places.key(text.strip(), repeat) for repeat in itertools.count())
        key = next(each for each in keys if each not in self._texts)
        self._texts[key] = text
        return key


def _id(key: str, position: int) -> str:
    return f"{places.name(key, position)}_{secrets.token_hex(6)}"
