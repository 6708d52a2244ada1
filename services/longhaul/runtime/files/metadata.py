"""Reads what others say of a file: its name, its media type, and a context file's headers."""

import re
from email.message import Message

from longhaul.transport.files import NAME_BYTES, NAME_HEADER, decode_name
from longhaul.transport.payloads import OCTETS, SIZE_HEADER
from longhaul_contracts import limits
from longhaul_contracts.errors import Code, Refusal

_WORD = r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}"
_MEDIA_TYPE = re.compile(rf"{_WORD}/{_WORD}")


def checked_name(name: str) -> str:
    parts = re.split(r"[/\\]", name)
    if "\0" in name or ".." in parts or not parts[0] or parts[-1].strip() in ("", "."):
        raise Refusal(Code.INVALID_FILE, "Its name leaves its folder, or names no file.")
    return name


def media_type(given: str) -> str:
    """Without its parameters."""
    essence = given.partition(";")[0].strip().lower()
    return essence if _MEDIA_TYPE.fullmatch(essence) else OCTETS


def context_name(headers: Message) -> str:
    if not (name := decode_name(_only(headers, NAME_HEADER))):
        detail = f"{NAME_HEADER} must be 1 to {NAME_BYTES} UTF-8 bytes in unpadded base64url."
        raise Refusal(Code.INVALID_FILE, detail)
    return checked_name(name)


def context_size(headers: Message) -> int:
    """Checks the name too, so that no body is read for a file that will be refused."""
    context_name(headers)
    if not re.fullmatch("0|[1-9][0-9]{0,19}", digits := _only(headers, SIZE_HEADER)):
        raise Refusal(Code.INVALID_FILE, f"{SIZE_HEADER} must be a whole number of bytes.")
    if (size := int(digits)) > limits.ATTACHMENT_BYTES:
        detail = f"It is {size:,} bytes, over the limit of {limits.ATTACHMENT_BYTES:,}."
        raise Refusal(Code.FRAME_TOO_LARGE, detail)
    return size


def _only(headers: Message, name: str) -> str:
    values = headers.get_all(name, [])
    if len(values) != 1:
        raise Refusal(Code.INVALID_FILE, f"Its server must send the header {name}, once.")
    return str(values[0]).strip(" \t")
