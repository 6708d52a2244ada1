"""What can go wrong with a checkpoint, told apart by what the caller can do next."""

import contextlib
import errno
from collections.abc import Iterator


class CheckpointError(Exception):
    """A checkpoint could not be made or used. Earlier ones are as they were."""


class Oversize(CheckpointError):
    """There is more to keep than the limits allow."""


class Damaged(CheckpointError):
    """This checkpoint is unusable on any machine; an earlier one may do."""

    def __str__(self) -> str:
        return f"The checkpoint cannot be used: {self.args[0]}. An earlier one may do."


class GitFailed(CheckpointError):
    """git gave up, and not for lack of space."""


def too_big_to_restore() -> Oversize:
    """Not `Damaged`: going back to an earlier checkpoint would drop sound work."""
    return Oversize(
        "The checkpoint expands past checkpoint_bytes or checkpoint_files. "
        "Raise them to those of the worker that saved it."
    )


def disk_full() -> CheckpointError:
    return CheckpointError(
        "This machine's disk is full. Free some space; the stored checkpoints are unharmed."
    )


@contextlib.contextmanager
def local_faults() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # Whoever was reading a diff has seen enough.
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full() from error
        message = f"A checkpoint's files cannot be used on this machine: {error}. Check its disk."
        raise CheckpointError(message) from error
