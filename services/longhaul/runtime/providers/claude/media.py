"""Shows a prompt's files to the model: images and PDFs themselves, and every file by its path.

Claude Code decodes each image, scales down a large one and drops a damaged one. When the API
refuses an image or a document, it asks again without it.
"""

import base64
import contextlib
import re
import zlib
from collections.abc import Sequence

from longhaul.extensions.agents import PromptFile
from longhaul.runtime.providers import media
from longhaul.runtime.providers.claude.transport import Frame
from longhaul_contracts import limits

# Claude Code never drops a document that overflows the model's context, and a page can take 3,000
# tokens.
PROMPT_PAGES = 30

_TRAILER_BYTES = limits.KIB
_PAGE = re.compile(rb"/Type\s{0,8}/Page\b")
_PACKED_OBJECTS = re.compile(rb"/ObjStm\b.{0,512}?stream\r?\n", re.DOTALL)
_PACKS = 2000
_PACK_BYTES = 256 * limits.KIB


def blocks(files: Sequence[PromptFile]) -> list[Frame]:
    """What goes ahead of the prompt's text. It blocks."""
    shown: dict[PromptFile, Frame] = {}
    room, pages = media.PROMPT_BYTES, PROMPT_PAGES
    for file in files:
        if len(shown) == media.PROMPT_BLOCKS:
            break
        media_type, data = media.read(file, room, media.IMAGES_AND_PDF)
        needs = _pages(data) if media_type == media.PDF else 0
        if media_type and needs is not None and needs <= pages:
            room, pages = room - len(data), pages - needs
            encoded = base64.b64encode(data).decode()
            shown[file] = {
                "type": "document" if media_type == media.PDF else "image",
                "source": {"type": "base64", "media_type": media_type, "data": encoded},
            }
    return [*shown.values(), {"type": "text", "text": media.listing(files, shown)}]


def _pages(pdf: bytes) -> int | None:
    """An estimate, from its page objects. None if it is cut short or encrypted."""
    if b"%%EOF" not in pdf[-_TRAILER_BYTES:] or re.search(rb"/Encrypt\s*(\d|<<)", pdf):
        return None
    pages = len(_PAGE.findall(pdf))
    for _, pack in zip(range(_PACKS), _PACKED_OBJECTS.finditer(pdf), strict=False):
        with contextlib.suppress(zlib.error):
            packed = pdf[pack.end() : pack.end() + _PACK_BYTES]
            pages += len(_PAGE.findall(zlib.decompressobj().decompress(packed, _PACK_BYTES)))
    return pages
