"""Opens the file of an export or a backup, for which `-` is the standard stream."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from longhaul.cli.exits import USAGE, Failure
from longhaul.stack.data_folder import rename_durably

_STANDARD = "-"


@contextlib.contextmanager
def writing(name: str, overwrite: bool) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all, and only its owner can read it."""
    if name == _STANDARD:
        if sys.stdout.isatty():
            raise Failure("It is not for a terminal. Name a file, or redirect the output.", USAGE)
        try:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        except BrokenPipeError:  # Other commands take that for a success.
            raise Failure("The output was closed before the end. It is of no use.") from None
        return
    path = Path(name).expanduser()
    if os.path.lexists(path) and not (overwrite and path.is_file()):
        advice = "Use --overwrite to replace it." if path.is_file() else "Name a plain file."
        raise Failure(f"{path} exists. {advice}")
    try:
        descriptor, draft = tempfile.mkstemp(".part", ".longhaul-", path.parent)
    except OSError as error:
        raise Failure(f"{path} cannot be written: {error.strerror}.") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        rename_durably(Path(draft), path)
    finally:
        Path(draft).unlink(missing_ok=True)


@contextlib.contextmanager
def reading(name: str) -> Iterator[IO[bytes]]:
    """It is read more than once, so a pipe is first copied to a temporary file."""
    with contextlib.ExitStack() as stack:
        file: IO[bytes] = sys.stdin.buffer
        if name != _STANDARD:
            try:
                file = stack.enter_context(Path(name).expanduser().open("rb"))
            except OSError as error:
                raise Failure(f"{name} cannot be read: {error.strerror}.") from None
        if file.isatty():
            raise Failure("It is not read from a terminal. Name a file.", USAGE)
        if not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        yield file


def tell(name: str, text: str) -> None:
    """Keeps the words out of an archive that is going to standard output."""
    print(text, file=sys.stderr if name == _STANDARD else sys.stdout)
