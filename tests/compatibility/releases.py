"""Each release's record: its surface, and data that it stored."""

import json
import lzma
from pathlib import Path

FOLDER = Path(__file__).with_name("released")
RELEASES = sorted(FOLDER.glob("*.*"), key=lambda each: [int(n) for n in each.name.split(".")])

_SURFACE = "surface.json.xz"


def surface_of(release):
    return json.loads(lzma.decompress((release / _SURFACE).read_bytes()))


def keep_surface(release, surface):
    (release / _SURFACE).write_bytes(lzma.compress(json.dumps(surface).encode()))
