"""The routes that ask for lists."""

import asyncio
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import FastAPI, Query, Request, Response
from pydantic import (
    Field,
    TypeAdapter,
)

from whenwhere.errors import WhenwhereError
from whenwhere.inference import query as asking
from whenwhere.recommender.asking import Answer
from whenwhere.server.http import body_of, json_body, reply
from whenwhere.server.live import LiveModel
from whenwhere.server.messages import (
    MAX_BATCH,
    MAX_BATCH_ITEMS,
    MAX_K,
    Id,
    Ids,
    Message,
    Text,
    Value,
    Values,
)


class Question(Message):
    user: Id | None = Field(
        None, description="Whom to recommend for. Unknown users get popular items."
    )
    k: int = Field(10, ge=1, le=MAX_K, description="Items in the list.")
    at: Text | int | float | None = Field(
        None, description="A time such as 2027-01-04T08:30, or now."
    )
    tz: Text | None = Field(None, description="The zone of `at`. Default: that of the fit.")
    lat: float | None = None
    lon: float | None = None
    context: dict[Text, Value] | None = Field(
        None, description="In a query: context=weather=rain, repeated."
    )
    repeats: bool | None = Field(None, description="Allow items that the user has had.")
    allow: Ids | None = Field(None, description="Only these items. In a query, repeat it.")
    deny: Ids | None = Field(None, description="Never these items. In a query, repeat it.")
    where: Values | None = Field(
        None, description="Item attributes. In a query: where=category=cafe, repeated."
    )
    within_km: float | None = Field(None, ge=0, description="Only items this near to lat and lon.")
    history: Ids | None = Field(
        None, description="Items that a visitor has had. In a query, repeat it."
    )
    attributes: Values | None = Field(
        None, description="Describes a visitor. In a query: attributes=age=30."
    )

    def ask(self) -> asking.Ask:
        return asking.Ask(**vars(self))

    @staticmethod
    def from_query(query: bytes) -> "Question":
        given: dict[str, Any] = {}
        for name, value in parse_qsl(query.decode(errors="replace")):  # leaves out empty values
            if name in ("allow", "deny", "history"):
                given.setdefault(name, []).append(value)
            elif name in ("context", "where", "attributes"):
                key, equals, part = value.partition("=")
                if not equals:
                    raise WhenwhereError(
                        f"{name} takes NAME=VALUE in a query, as in {name}=weather=rain."
                    )
                entries = given.setdefault(name, {})
                entries[key] = part if name == "context" else [*entries.get(key, []), part]
            else:
                given[name] = value
        return Question.model_validate(given)


Batch = Annotated[list[Question], Field(max_length=MAX_BATCH)]
BATCH: TypeAdapter[list[Question]] = TypeAdapter(Batch)


def listed(answer: Answer) -> dict[str, Any]:
    return {
        "items": [
            {"item": item, "score": score, "reason": reason}
            for item, score, reason in zip(*answer, strict=True)
        ]
    }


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


def add_routes(app: FastAPI, live: LiveModel) -> None:
    @app.get("/recommend", openapi_extra=_query_parameters())
    async def recommend(request: Request) -> Response:
        """The best items for one user: {"items": [{item, score, reason}]}."""
        return reply(
            listed(await live.answer(Question.from_query(request.scope["query_string"]).ask()))
        )

    @app.post("/recommend", openapi_extra=json_body(TypeAdapter(Question | Batch)))
    async def recommend_batch(request: Request) -> Response:
        """One request as JSON, answered as by GET; or a list of them, answered by a list in the
        same order.
        """
        body = await body_of(request)
        if not body.lstrip().startswith(b"["):
            return reply(listed(await live.answer(Question.model_validate_json(body).ask())))
        asks = [question.ask() for question in BATCH.validate_json(body)]
        if sum(ask.k for ask in asks) > MAX_BATCH_ITEMS:
            raise WhenwhereError(
                f"A batch may ask for {MAX_BATCH_ITEMS:,} items in all. Send smaller ones."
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
