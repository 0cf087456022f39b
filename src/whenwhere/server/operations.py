"""The routes for operators: health and metrics."""

import math
import os
import time
from functools import cache
from typing import Annotated, Literal

import prometheus_client as prometheus
from fastapi import FastAPI, Query, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.multiprocess import MultiProcessCollector
from pydantic import BaseModel, Field

from whenwhere.server.guard import Guard, Tokens
from whenwhere.server.http import reply
from whenwhere.server.live import LiveModel
from whenwhere.server.quality import Quality

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)
_WRITES = Query(
    description="false asks only whether lists are answered, as a load balancer should.",
    examples=[True],
)


class Health(BaseModel):
    status: Literal["ok", "failing"] = Field(description="failing goes with status 503.")
    model: str = Field(description="The kind of model that is served.", examples=["auto"])
    reloads: int = Field(description="Times that the model file was reloaded.")
    reload_failing: bool = Field(description="A new model file is bad, and the old one serves on.")
    writes_failing: bool = Field(description="Changes cannot be stored. The log says why.")
    read_only: bool = Field(description="The server takes no changes, and that is no fault.")


def _age(since: float | None) -> float:
    return math.nan if since is None else time.time() - since


def _state(live: LiveModel) -> dict[str, tuple[float, str]]:
    """The value and meaning of each gauge."""
    model = live.current()
    return {
        "journal_position": (live.position(), "The last journal entry that is applied."),
        "reloads": (live.reloads, "Times that the model file was reloaded."),
        "reload_failing": (bool(live.problem), "1 while a model file or journal cannot be read."),
        "writes_failing": (bool(live.write_problem), "1 while changes cannot be stored."),
        "model_age_seconds": (_age(model.fitted_at), "Time since the model was fitted."),
        "latest_event_age_seconds": (_age(model.latest_time), "Time since its latest event."),
    }


def add_routes(app: FastAPI, live: LiveModel, tokens: Tokens) -> None:
    """Also puts the guard in front of every route, since that is where requests are counted."""
    prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = prometheus.CollectorRegistry()
    seconds = prometheus.Histogram(
        "whenwhere_request_seconds",
        "Time to answer.",
        ["route", "status"],
        buckets=_SECONDS,
        registry=registry,
    )
    histogram = cache(seconds.labels)
    gauges = {
        name: prometheus.Gauge(
            f"whenwhere_{name}", meaning, registry=registry, multiprocess_mode="mostrecent"
        )
        for name, (_, meaning) in _state(live).items()
    }

    quality = Quality(registry, lambda user: live.latest.user_key(user), live.hashed)
    live.followers.append(quality)
    app.add_middleware(
        Guard,
        tokens=tokens,
        saw_request=lambda route, status, took: histogram(route, status).observe(took),
        saw_lists=quality.saw_lists,
    )

    failing_reply = {"model": Health, "description": "Changes cannot be stored."}

    @app.get("/health", response_model=Health, responses={503: failing_reply})
    async def health(writes: Annotated[bool, _WRITES] = True) -> Response:
        """Whether the server answers and can store changes. It needs no token."""
        failing = writes and bool(live.write_problem)
        state = Health(
            status="failing" if failing else "ok",
            model=live.latest.model,
            reloads=live.reloads,
            reload_failing=bool(live.problem),
            writes_failing=bool(live.write_problem),
            read_only=live.read_only,
        )
        return reply(state, 503 if failing else 200)

    @app.get("/metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        """Prometheus metrics: requests, the quality of lists, and the model's age."""
        for name, (value, _) in _state(live).items():
            gauges[name].set(value)
        shown = registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # the sum over all workers
            shown = prometheus.CollectorRegistry()
            MultiProcessCollector(shown)  # type: ignore[no-untyped-call]
        return Response(
            prometheus.generate_latest(shown), media_type=prometheus.CONTENT_TYPE_LATEST
        )
