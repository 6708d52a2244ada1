"""Turns on the export of spans and metrics, and loads OpenTelemetry's SDK only if there is any."""

import contextlib
import logging
import os
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from longhaul.settings import BadSettings, Settings

if TYPE_CHECKING:
    from longhaul.observability.metrics import Metrics

Signal = Literal["TRACES", "METRICS"]

_logger = logging.getLogger(__name__)


def service_name(services: Collection[str]) -> str:
    return f"longhaul-{next(iter(services))}" if len(services) == 1 else "longhaul"


def is_exported(signal: Signal) -> bool:
    """Whether the standard variables say where to send it."""
    return bool(
        _given(signal, "ENDPOINT")
        and _variable(f"OTEL_{signal}_EXPORTER").lower() != "none"
        and _variable("OTEL_SDK_DISABLED").lower() != "true"
    )


@contextlib.contextmanager
def tracing(service: str) -> Iterator[None]:
    if not is_exported("TRACES"):
        yield
        return
    _check("TRACES")
    from longhaul.observability import otlp

    with otlp.sending_spans(service):
        yield


@contextlib.contextmanager
def measuring(services: Collection[str], settings: Settings) -> Iterator["Metrics | None"]:
    """Gives nothing to record on unless someone could read it."""
    pushed = is_exported("METRICS")
    if not (pushed or settings.health_listen):
        yield None
        return
    from longhaul.observability import metrics

    if not pushed:
        yield metrics.Metrics(service_name(services), settings)
        return
    _check("METRICS")
    from longhaul.observability import otlp

    with otlp.sending_metrics(service_name(services), settings) as measured:
        yield measured


def _check(signal: Signal) -> None:
    protocol, endpoint = _given(signal, "PROTOCOL"), _given(signal, "ENDPOINT")
    # Such variables are often set for a whole machine, so this is no reason not to start.
    if protocol and _variable(protocol).lower() != "http/protobuf":
        _logger.warning("%s is ignored: longhaul exports http/protobuf only.", protocol)
    elif endpoint and not _is_http(_variable(endpoint)):
        raise BadSettings(f"{endpoint} must be a URL, such as http://collector:4318.")


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _given(signal: Signal, option: str) -> str | None:
    """The name of the variable that sets an option of the exporter, if one does."""
    names = f"OTEL_EXPORTER_OTLP_{signal}_{option}", f"OTEL_EXPORTER_OTLP_{option}"
    return next(filter(_variable, names), None)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
