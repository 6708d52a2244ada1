"""What a file or the variables say, and the messages that point into it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from longhaul.documents.spelling import Fault, Keys, Speller, fault_of, fold
from longhaul_contracts import limits, parsing

M = TypeVar("M", bound=BaseModel)
# Each field at fault, as in `policy.allow.3`, and why.
Faults = Iterator[tuple[str, str]]

FILE_BYTES = 256 * limits.KIB

# Any other key may be a value that lost its colon, and so a secret.
_SHOWN_KEY = re.compile(r"[\w./$ -]{1,40}")


class BadFile(Exception):
    """Its message names the place, and quotes no value but a policy's pattern."""


def contents(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(FILE_BYTES + 1)
    except OSError as error:
        raise BadFile(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > FILE_BYTES:
        raise BadFile(f"{path} is over the limit of {FILE_BYTES // limits.KIB} KiB.")
    return data


def text(path: Path) -> str:
    try:
        return contents(path).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadFile(f"{path} cannot be read as UTF-8, at line {line}. Save it as that.") from None


def message(place: str, keys: Keys, why: str) -> str:
    name = ".".join(str(key) if _SHOWN_KEY.fullmatch(str(key)) else "…" for key in keys)
    return f"{place}: {name}: {why}" if name else f"{place}: {why}"


@dataclass(frozen=True)
class Document:
    value: Any
    # The file and line, or the variable, that holds these keys.
    place: Callable[[Keys], str]
    # How each value that is not a string was written, for a field that wants text.
    texts: Mapping[Keys, str] = field(default_factory=dict)
    # Reads a string where a list is wanted.
    split: Callable[[str], Any] | None = None

    def spelt_for(self, model: type[BaseModel]) -> Any:
        """The value, with its keys and choices as `model` spells them."""
        try:
            return Speller(self.texts, self.split).respell(self.value, model, ())
        except Fault as fault:
            raise self.mistake(fault.keys, fault.why) from None

    def parse(self, model: type[M], faults: Callable[[M], Faults] = lambda _: iter(())) -> M:
        try:
            parsed = model.model_validate(self.spelt_for(model))
        except ValidationError as error:
            fault = fault_of(error)
            raise self.mistake(fault.keys, fault.why) from None
        if unfit := parsing.json_fault(parsed.model_dump()):
            raise self.mistake(*unfit)
        for name, why in faults(parsed):
            raise self.mistake(name.split(".") if name else (), why)
        return parsed

    def written(self, keys: Iterable[str | int]) -> Keys:
        """As many of the keys as it has, in its own spelling."""
        found: list[str | int] = []
        value = self.value
        for key in keys:
            if isinstance(value, list) and str(key).isdecimal() and int(key) < len(value):
                key = int(key)
            elif not isinstance(value, dict):
                break
            elif key not in value:
                key = next((each for each in value if fold(each) == fold(str(key))), key)
                if key not in value:
                    break
            found.append(key)
            value = value[key]
        return tuple(found)

    def mistake(self, keys: Iterable[str | int], why: str) -> BadFile:
        keys = tuple(keys)
        written = self.written(keys)
        return BadFile(message(self.place(written), written + keys[len(written) :], why))
