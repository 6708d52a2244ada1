"""`longhaul events`: a session's log."""

import json

from longhaul.cli import connecting
from longhaul.cli.terminal import one_line, print_json
from longhaul.settings import Settings

_PAYLOAD_CHARS = 120


async def main(settings: Settings, session_id: str, after: int, follow: bool, as_json: bool) -> int:
    async with connecting.attached(settings, session_id) as session:
        async for event in session.follow(after) if follow else session.history(after):
            if as_json:
                print_json(event.frame)
                continue
            payload = json.dumps(event.frame["body"]["payload"], ensure_ascii=False)
            line = f"{event.seq:>5}  {event.occurred_at}  {event.type:<30}"
            print(line, one_line(payload, _PAYLOAD_CHARS), flush=follow)
    return 0
