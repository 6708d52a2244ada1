"""How a service writes its log: as text, or as JSON that names the trace of each line."""

import json
import logging
from datetime import UTC, datetime

from longhaul.observability import tracing
from longhaul.settings import Settings

_TEXT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class _Json(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC)
        line = {
            "time": at.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "service": self._service,
            "logger": record.name,
            "message": record.getMessage(),
            **tracing.current_ids(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        # In ASCII, so that no reader splits a line at U+2028 and no terminal meets a control.
        return json.dumps(line, separators=(",", ":"))


def configure(settings: Settings, service: str) -> None:
    handler = logging.StreamHandler()
    if settings.log_format == "json":
        handler.setFormatter(_Json(tracing.service_name(service)))
        logging.captureWarnings(True)
    logging.basicConfig(format=_TEXT, handlers=[handler])
    logging.getLogger("longhaul").setLevel(settings.log_level.upper())
    # The pool reports every failed attempt of an outage that longhaul reports once.
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
