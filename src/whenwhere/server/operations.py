"""The routes for operators: health and metrics."""

import os
from functools import cache

import prometheus_client as prometheus
from fastapi import FastAPI, Response
from prometheus_client.multiprocess import MultiProcessCollector

from whenwhere.server.guard import Guard, Tokens
from whenwhere.server.http import reply
from whenwhere.server.live import LiveModel


def add_routes(app: FastAPI, live: LiveModel, tokens: Tokens | str | None) -> None:
    registry = prometheus.CollectorRegistry()
    buckets = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)
    seconds = prometheus.Histogram(
        "whenwhere_request_seconds",
        "Time to answer.",
        ["route", "status"],
        buckets=buckets,
        registry=registry,
    )
    gauges = {
        name: prometheus.Gauge(
            f"whenwhere_{name}", meaning, registry=registry, multiprocess_mode="mostrecent"
        )
        for name, meaning in {
            "journal_position": "The last journal entry that is applied.",
            "reloads": "Times that the model file was reloaded.",
            "reload_failing": "1 while the model file or the journal cannot be read.",
        }.items()
    }
    histogram = cache(seconds.labels)
    app.add_middleware(
        Guard,
        tokens=tokens if isinstance(tokens, Tokens) else Tokens(tokens),
        record=lambda route, status, took: histogram(route, status).observe(took),
    )

    @app.get("/health")
    async def health() -> Response:
        """Whether the server answers, and whether its model file last loaded."""
        return reply(
            {
                "status": "ok",
                "model": live.latest.model,
                "reloads": live.reloads,
                "reload_failing": bool(live.problem),
            }
        )

    @app.get("/metrics")
    def metrics() -> Response:
        """Prometheus metrics."""
        for gauge, value in zip(
            gauges.values(), (live.position(), live.reloads, bool(live.problem)), strict=True
        ):
            gauge.set(value)
        shown = registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(shown := prometheus.CollectorRegistry())  # type: ignore[no-untyped-call]
        return Response(
            prometheus.generate_latest(shown), media_type=prometheus.CONTENT_TYPE_LATEST
        )
