"""Every metric, with its unit and its labels. No label takes a value that a user chooses."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, get_args

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader
from opentelemetry.sdk.resources import Resource
from prometheus_client import CollectorRegistry, generate_latest

from longhaul.core.session.tally import Tally
from longhaul.observability import tracing
from longhaul.settings import Settings
from longhaul_contracts.events import DetachReason, TurnStatus

Gauge = Literal[
    "dependency.up",
    "leases",
    "slots",
    "sessions.attached",
    "sessions.queued",
    "sessions.held_back",
    "sessions.set_aside",
    "queue.wait",
    "commands.waiting",
    "unpublished.events",
    "unpublished.age",
]
Readings = Iterable[tuple[float, Mapping[str, str]]]

_GAUGES: dict[Gauge, tuple[str, str]] = {
    "dependency.up": ("", "Whether this process can use NATS, or Postgres."),
    "leases": ("{lease}", "Workers whose lease holds."),
    "slots": ("{slot}", "The sessions that those workers can run at once."),
    "sessions.attached": ("{session}", "Sessions on a worker."),
    "sessions.queued": ("{session}", "Sessions that wait for a worker."),
    "sessions.held_back": ("{session}", "Those of them that their tenant's limit holds back."),
    "sessions.set_aside": ("{session}", "Sessions that are set aside as damaged."),
    "queue.wait": ("s", "How long the first of them has waited."),
    "commands.waiting": ("{command}", "Frames in the cmd stream that no binder has finished."),
    "unpublished.events": ("{event}", "Events that are committed and not marked as published."),
    "unpublished.age": ("s", "The age of the oldest of them."),
}
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_EVENTS = tuple(4**power for power in range(8))
_BYTES = tuple(4**power for power in range(4, 13))
# Stands for a tenant or a pool that is not in this process's settings.
_OTHER = "_other"


class Metrics:
    def __init__(self, service: str, settings: Settings, *readers: MetricReader) -> None:
        self._tenants, self._pools = set(settings.served_tenants), set(settings.known_pools)
        self._registry = CollectorRegistry()
        scraped = PrometheusMetricReader(scope_info_enabled=False, registry=self._registry)
        self._provider = MeterProvider(
            [scraped, *readers],
            Resource.create(tracing.service_attributes(service)),
            AlwaysOffExemplarFilter(),
            shutdown_on_exit=False,
        )
        meter = self._meter = self._provider.get_meter("longhaul")

        def histogram(
            name: str, unit: str, bounds: tuple[float, ...], about: str
        ) -> Callable[[float], None]:
            return meter.create_histogram(
                f"longhaul.{name}", unit, about, explicit_bucket_boundaries_advisory=bounds
            ).record

        def counter(name: str, unit: str, about: str) -> Callable[[float, dict[str, str]], None]:
            return meter.create_counter(f"longhaul.{name}", unit, about).add

        self.ack_latency = histogram(
            "ack.latency", "s", _SECONDS, "From JetStream storing a command to its answer."
        )
        self.publish_lag = histogram(
            "publish.lag", "s", _SECONDS, "From a commit to JetStream storing its events."
        )
        self._commit_seconds = histogram("commit.duration", "s", _SECONDS, "A commit's statement.")
        self._commit_events = histogram("commit.events", "{event}", _EVENTS, "A commit's events.")
        self._commit_bytes = histogram("commit.size", "By", _BYTES, "The size of those events.")
        self._turns = counter("turns", "{turn}", "Turns that have ended.")
        self._detachments = counter("detachments", "{session}", "Sessions that left a worker.")
        self._takeovers = counter("takeovers", "{turn}", "Turns taken from a lost worker.")
        self._tokens = counter("tokens", "{token}", "Tokens used; input includes cached ones.")
        self._unpriced = counter("unpriced.tokens", "{token}", "Those of them of unknown price.")
        self._cost = counter("cost.usd", "{USD}", "What the others cost, in US dollars.")

    def start_counting(self) -> None:
        """Prometheus sees no increase in a series' first value, so each one begins at zero."""
        for tenant in self._tenants:
            self.spent(tenant, Tally())
        for pool, status in itertools.product(self._pools, get_args(TurnStatus)):
            self._turns(0, {"pool": pool, "status": status})
        for pool, reason in itertools.product(self._pools, get_args(DetachReason)):
            self._detachments(0, {"pool": pool, "reason": reason})
        for pool in self._pools:
            self._takeovers(0, {"pool": pool})

    def committed(self, events: int, size: int, seconds: float) -> None:
        self._commit_events(events)
        self._commit_bytes(size)
        self._commit_seconds(seconds)

    def turn_ended(self, pool: str, status: TurnStatus) -> None:
        self._turns(1, {**self._pool(pool), "status": status})

    def detached(self, pool: str, reason: DetachReason, *, in_turn: bool) -> None:
        self._detachments(1, {**self._pool(pool), "reason": reason})
        if in_turn and reason == "lost":
            self._takeovers(1, self._pool(pool))

    def spent(self, tenant: str, tally: Tally) -> None:
        labels = {"tenant": tenant if tenant in self._tenants else _OTHER}
        self._tokens(tally.input_tokens, {**labels, "type": "input"})
        self._tokens(tally.output_tokens, {**labels, "type": "output"})
        self._unpriced(tally.unpriced_tokens, labels)
        # A turn's total may correct its parts downwards, and a counter cannot follow.
        self._cost(max(tally.usd or 0, 0), labels)

    def gauge(self, name: Gauge, read: Callable[[], Readings]) -> None:
        """`read` is called from an exporter's thread, and must not wait."""

        def observe(_: CallbackOptions) -> list[Observation]:
            return list(itertools.starmap(Observation, read()))

        self._meter.create_observable_gauge(f"longhaul.{name}", [observe], *_GAUGES[name])

    def as_text(self) -> bytes:
        """In Prometheus' format."""
        return generate_latest(self._registry)

    def shut_down(self) -> None:
        self._provider.shutdown()

    def _pool(self, pool: str) -> dict[str, str]:
        return {"pool": pool if pool in self._pools else _OTHER}
