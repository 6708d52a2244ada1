"""Spans in OpenTelemetry's conventions. Those still change, so every name is kept here."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from longhaul_contracts import subjects

_tracer = trace.get_tracer("longhaul")
_propagator = TraceContextTextMapPropagator()
_EXPORT_SECONDS = 2
_CONTENT_CHARS = 8192


@contextlib.contextmanager
def exporting(service: str) -> Iterator[None]:
    """Sends spans over OTLP/HTTP while the block runs, if the standard variables say where."""
    endpoints = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if not any(map(os.environ.get, endpoints)) or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        yield
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.environ.get("OTEL_SERVICE_NAME") or service
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    # The default of 10 s would let a dead collector hold up every exit.
    timeout = None if "OTEL_EXPORTER_OTLP_TIMEOUT" in os.environ else _EXPORT_SECONDS
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=timeout)))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


def traceparent(span: Span | None = None) -> str | None:
    """The header value for `span`, or for the current one."""
    carrier: dict[str, str] = {}
    _propagator.inject(carrier, trace.set_span_in_context(span) if span else None)
    return carrier.get(subjects.TRACE_HEADER)


def _under(parent: str | None) -> Context:
    return _propagator.extract({subjects.TRACE_HEADER: parent} if parent else {}, Context())


def header(headers: Mapping[str, str] | None) -> str | None:
    # Libraries that follow HTTP's habits send `Traceparent`.
    found = (v for name, v in (headers or {}).items() if name.lower() == subjects.TRACE_HEADER)
    return next(found, None)


def sending(template: str, subject: str) -> contextlib.AbstractContextManager[Span]:
    return _messaging("send", SpanKind.PRODUCER, template, subject, None)


def processing(
    template: str, subject: str, parent: str | None
) -> contextlib.AbstractContextManager[Span]:
    return _messaging("process", SpanKind.CONSUMER, template, subject, _under(parent))


def _messaging(
    operation: str, kind: SpanKind, template: str, subject: str, context: Context | None
) -> contextlib.AbstractContextManager[Span]:
    attributes = {
        "messaging.system": "nats",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.template": template,
        "messaging.destination.name": subject,
    }
    return _tracer.start_as_current_span(
        f"{operation} {template}", context, kind, attributes, record_exception=False
    )


def continuing(subject: str, parent: str | None) -> contextlib.AbstractContextManager[object]:
    """Like `processing`, for messages that matter only as part of someone's trace."""
    return processing(subject, subject, parent) if parent else contextlib.nullcontext()


def appending() -> contextlib.AbstractContextManager[object]:
    """Covers a change's wait for its group commit. Housekeeping starts no trace of its own."""
    if not trace.get_current_span().is_recording():
        return contextlib.nullcontext()
    attributes = {
        "db.system.name": "postgresql",
        "db.operation.name": "append",
        "db.collection.name": "events",
    }
    return _tracer.start_as_current_span(
        "append events", kind=SpanKind.CLIENT, attributes=attributes, record_exception=False
    )


class TurnSpans:
    """A turn's span, and one beneath it for each tool call. Content is recorded only on request."""

    def __init__(
        self,
        *,
        parent: str | None,
        agent: str,
        session_id: str,
        turn_id: str,
        model: str | None,
        prompt: str,
        content: Callable[[str], str] | None,
    ) -> None:
        """`content`, if given, asks for content and hides the secrets in it."""
        self._content = content
        self._calls: dict[str, Span] = {}
        self._span = _tracer.start_span(
            f"invoke_agent {agent}",
            _under(parent),
            attributes={
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.provider.name": "anthropic" if agent == "claude" else agent,
                "gen_ai.agent.name": agent,
                "gen_ai.conversation.id": session_id,
                "longhaul.turn.id": turn_id,
                **({"gen_ai.request.model": model} if model else {}),
            },
        )
        self._record(self._span, "longhaul.turn.prompt", prompt)
        self.traceparent = traceparent(self._span)

    def call_started(self, call_id: str, name: str, arguments: Callable[[], str]) -> None:
        span = self._calls[call_id] = _tracer.start_span(
            f"execute_tool {name}",
            trace.set_span_in_context(self._span),
            attributes={
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": name,
                "gen_ai.tool.call.id": call_id,
            },
        )
        if self._content:
            self._record(span, "gen_ai.tool.call.arguments", arguments())

    def call_ended(self, call_id: str, status: str, output: str) -> None:
        span = self._calls.pop(call_id)
        self._record(span, "gen_ai.tool.call.result", output)
        _end(span, None if status == "ok" else status)

    def end(self, error_code: str | None, input_tokens: int, output_tokens: int, text: str) -> None:
        for call_id in list(self._calls):
            self.call_ended(call_id, "unknown", "")
        self._span.set_attribute("gen_ai.usage.input_tokens", input_tokens)
        self._span.set_attribute("gen_ai.usage.output_tokens", output_tokens)
        self._record(self._span, "longhaul.turn.text", text)
        _end(self._span, error_code)

    def _record(self, span: Span, name: str, text: str) -> None:
        if self._content:
            span.set_attribute(name, self._content(text)[:_CONTENT_CHARS])


def _end(span: Span, error: str | None) -> None:
    if error:
        span.set_attribute("error.type", str(error))
        span.set_status(StatusCode.ERROR)
    span.end()
