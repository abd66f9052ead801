"""What the service tells Prometheus."""

from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector, generate_latest

_SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5)


class ServiceMetrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        requests = Histogram(
            "ledger_request_seconds",
            "The time to answer a request",
            ["route", "status"],
            buckets=_SECONDS,
            registry=self._registry,
        )
        self._of = cache(requests.labels)

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._of(route, status).observe(seconds)

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"ledger_{name}", meaning, registry=self._registry).set_function(read)

    def as_text(self) -> bytes:
        return generate_latest(self._registry)
