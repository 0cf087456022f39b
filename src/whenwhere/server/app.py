"""The routes."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import prometheus_client as prometheus
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from prometheus_client.multiprocess import MultiProcessCollector
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException as AnyHttpError

from whenwhere import __version__
from whenwhere.data.journal import Entry, JournalError
from whenwhere.data.vocabulary import key_of
from whenwhere.errors import WhenwhereError
from whenwhere.recommender import Answer
from whenwhere.server import messages
from whenwhere.server.guard import MAX_BODY, Guard
from whenwhere.server.live import LiveModel
from whenwhere.server.messages import MAX_K, Question

_STATIC = Path(__file__).parent / "static"
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'"}
_SAMPLE_USERS, _SAMPLE_ITEMS = 200, 5000


def reply(content: Any, status: int = 200) -> Response:
    return Response(to_json(content), status, {"Cache-Control": "no-store"}, "application/json")


def listed(answer: Answer) -> dict[str, Any]:
    return {
        "items": [
            {"item": item, "score": score, "reason": reason}
            for item, score, reason in zip(*answer, strict=True)
        ]
    }


async def body_of(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise HTTPException(
                413, f"The body is larger than {MAX_BODY:,} bytes. Send smaller batches."
            )
    return bytes(body)


def _takes(adapter: TypeAdapter[Any]) -> dict[str, Any]:
    """OpenAPI for a body that the route reads itself, to limit its size and depth."""
    schema = adapter.json_schema()
    definitions = schema.pop("$defs", {})

    def inlined(part: Any) -> Any:
        if isinstance(part, dict):
            return (
                inlined(definitions[part["$ref"].rpartition("/")[2]])
                if "$ref" in part
                else {k: inlined(v) for k, v in part.items()}
            )
        return [inlined(value) for value in part] if isinstance(part, list) else part

    return {"requestBody": {"content": {"application/json": {"schema": inlined(schema)}}}}


def _query_parameters() -> dict[str, Any]:
    repeated = {"type": "array", "items": {"type": "string"}}
    return {
        "parameters": [
            {
                "name": name,
                "in": "query",
                "description": schema.get("description", ""),
                "schema": repeated if "In a query" in schema.get("description", "") else schema,
            }
            for name, schema in Question.model_json_schema()["properties"].items()
        ]
    }


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError | RequestValidationError):
        problem = max(error.errors(), key=lambda found: len(found["loc"]))
        where = ", ".join(
            f"entry {part} (counting from 0)" if isinstance(part, int) else part
            for part in problem["loc"]
            if str(part).replace("_", "").isalnum()
        )
        return reply({"error": f"{where or 'The body'}: {problem['msg']}."[:500]}, 422)
    if isinstance(error, AnyHttpError):
        return reply({"error": error.detail}, error.status_code)
    return reply({"error": str(error)}, 503 if isinstance(error, JournalError) else 422)


def create_app(live: LiveModel, token: str | None) -> FastAPI:
    @asynccontextmanager
    async def watching(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=live.watch, args=(stop,), daemon=True).start()
        yield
        stop.set()

    # FastAPI's own documentation pages load scripts from other sites.
    app = FastAPI(
        title="whenwhere", version=__version__, lifespan=watching, docs_url=None, redoc_url=None
    )
    for kind in (WhenwhereError, ValidationError, RequestValidationError, AnyHttpError):
        app.add_exception_handler(kind, _refuse)
    _add_asking(app, live)
    _add_changing(app, live)
    _add_operations(app, live, token)
    _add_pages(app, live)
    return app


def worker_app() -> FastAPI:
    return create_app(
        LiveModel(Path(os.environ["WHENWHERE_MODEL"])), os.environ["WHENWHERE_TOKEN"] or None
    )


def _add_asking(app: FastAPI, live: LiveModel) -> None:
    @app.get("/recommend", openapi_extra=_query_parameters())
    async def recommend(request: Request) -> Response:
        """The best items for one user: {"items": [{item, score, reason}]}."""
        return reply(
            listed(await live.answer(Question.from_query(request.scope["query_string"]).ask()))
        )

    @app.post("/recommend", openapi_extra=_takes(TypeAdapter(Question | messages.Batch)))
    async def recommend_batch(request: Request) -> Response:
        """One request as JSON, answered as by GET; or a list of them, answered by a list in the
        same order.
        """
        body = await body_of(request)
        if not body.lstrip().startswith(b"["):
            return reply(listed(await live.answer(Question.model_validate_json(body).ask())))
        asks = [question.ask() for question in messages.BATCH.validate_json(body)]
        if sum(ask.k for ask in asks) > messages.MAX_BATCH_ITEMS:
            raise WhenwhereError(
                f"A batch may ask for {messages.MAX_BATCH_ITEMS:,} items in all. Send smaller ones."
            )
        return reply(
            [
                listed(answer)
                for answer in await asyncio.to_thread(lambda: live.current().answer(asks))
            ]
        )

    @app.get("/similar")
    def similar(item: str, k: Annotated[int, Query(ge=1, le=MAX_K)] = 10) -> Response:
        """The items most like one item: {"items": [{item, score}]}."""
        return reply({"items": live.current().similar(item, k).to_dicts()})


def _add_changing(app: FastAPI, live: LiveModel) -> None:
    @app.post("/events", openapi_extra=_takes(messages.EVENTS))
    async def add_events(request: Request) -> Response:
        """Store a list of events, all or none. They count for every later request."""
        events = messages.EVENTS.validate_json(await body_of(request))
        ids = [None if event.id is None else key_of(event.id) for event in events]
        stored = await asyncio.to_thread(
            lambda: live.record(messages.event_entries(live.latest, events), ids)
        )
        return reply({"stored": stored, "duplicates": len(events) - stored})

    @app.put("/items/{item:path}", openapi_extra=_takes(messages.ATTRIBUTES))
    async def put_item(item: str, request: Request) -> Response:
        """Add an item or replace its attributes, lat and lon among them.

        A retired item comes back.
        """
        attributes = messages.ATTRIBUTES.validate_json(await body_of(request) or b"{}")
        await asyncio.to_thread(
            lambda: live.record([messages.item_entry(live.latest, item, attributes)])
        )
        return reply({"item": item})

    @app.delete("/items/{item:path}")
    def retire_item(item: str) -> Response:
        """Never recommend this item again."""
        live.record([Entry("retire", item=item)])
        return reply({"retired": item})

    @app.delete("/users/{user:path}")
    def forget_user(user: str) -> Response:
        """Erase a user from the model file and the journal."""
        live.forget(user)
        return reply({"forgotten": True})


def _add_operations(app: FastAPI, live: LiveModel, token: str | None) -> None:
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
        token=token,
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


def _static(name: str, _: Request) -> Response:
    return FileResponse(_STATIC / name, headers=_PAGE_HEADERS)


def _add_pages(app: FastAPI, live: LiveModel) -> None:
    files = {"/": "page.html", "/docs": "docs.html"} | {
        f"/static/{name}": name for name in ("page.js", "docs.js", "page.css")
    }
    for route, name in files.items():
        app.add_route(route, partial(_static, name), include_in_schema=False)

    @app.get("/overview")
    def overview() -> Response:
        """What the page at / shows: some users, and the listed positions of popular items."""
        recommender = live.current()
        with recommender.lock:
            history, coding = recommender.fitted.scorer.history, recommender.fitted.coding
            items = np.argsort(-history.popularity, kind="stable")
            items = items[~np.isnan(history.catalogue.item_place[items, 0])][:_SAMPLE_ITEMS]
            places = zip(
                coding.names.items.subset(items).keys,
                *history.catalogue.item_place[items].T.tolist(),
                strict=True,
            )
            users = [key for key in coding.names.users.keys[:_SAMPLE_USERS] if key is not None]
            day = str(np.datetime64(history.latest, "ns"))[:10] if coding.timed else None
            return reply(
                {"model": recommender.model, "users": users, "places": list(places), "day": day}
            )
