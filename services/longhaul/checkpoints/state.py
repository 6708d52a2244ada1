"""What a worker remembers of a session's last checkpoint. Losing it costs one full save."""

import marshal
import zlib
from dataclasses import dataclass, field
from pathlib import Path

from longhaul.checkpoints.manifest import Pack
from longhaul.checkpoints.snapshot import Folder
from longhaul_contracts.model import Stored

_VERSION = 1


@dataclass(frozen=True)
class State:
    # The session has had files, so having none is a change to save.
    begun: bool = False
    manifest: Stored | None = None
    packs: list[Pack] = field(default_factory=list)
    root: Folder = field(default_factory=Folder)
    # The private directory's packs, which hold every object of `root` and of the trees of `packs`.
    local: list[str] = field(default_factory=list)
    compacted_bytes: int = 0

    def write(self, path: Path) -> None:
        manifest = self.manifest.encode() if self.manifest else None
        packs = [each.encode() for each in self.packs]
        plain = (_VERSION, manifest, packs, self.root.plain(), self.local, self.compacted_bytes)
        # Format 2 keeps no table of shared objects, which halves the time.
        data, draft = marshal.dumps(plain, 2), path.with_suffix(".new")
        draft.write_bytes(zlib.crc32(data).to_bytes(4) + data)
        # ext4 flushes a file that is renamed over another, and this one need not be durable.
        path.unlink(missing_ok=True)
        draft.rename(path)

    @classmethod
    def read(cls, path: Path) -> "State":
        try:
            data = path.read_bytes()
            if zlib.crc32(data[4:]).to_bytes(4) == data[:4]:
                version, manifest, packs, root, *rest = marshal.loads(data[4:])
                if version == _VERSION:
                    manifest = manifest and Stored.model_validate_json(manifest)
                    packs = [Pack.model_validate_json(each) for each in packs]
                    return cls(True, manifest, packs, Folder.from_plain(root), *rest)
        except FileNotFoundError:
            return cls(begun=path.with_suffix(".new").exists())
        except (ValueError, EOFError, TypeError):
            pass
        return cls(begun=True)
