"""The routes that ask for lists."""

import asyncio
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, Field, TypeAdapter

from whenwhere.errors import WhenwhereError
from whenwhere.inference.query import ARGUMENTS, Argument, Query
from whenwhere.recommender.asking import Answer
from whenwhere.server.http import body_of, json_body, reply
from whenwhere.server.live import LiveModel
from whenwhere.server.messages import MAX_BATCH, MAX_BATCH_ITEMS
from whenwhere.server.queries import QueryForm

_RECOMMEND = QueryForm("Query", list(ARGUMENTS))
_SIMILAR = QueryForm("Similar", ["k"], item=Argument("id", "single", "The item to match.", "v7"))
_Query: Any = _RECOMMEND.model
_Batch: Any = Annotated[list[_Query], Field(max_length=MAX_BATCH)]
_BATCH: TypeAdapter[list[Any]] = TypeAdapter(_Batch)
_ONE_OR_BATCH: TypeAdapter[Any] = TypeAdapter(_Query | _Batch)


# These describe replies in OpenAPI. Replies are written from plain values, which is faster.
class ScoredItem(BaseModel, extra="allow"):
    item: str | int | float = Field(description="The item's id.", examples=["v7"])
    score: float = Field(description="Orders this list, and no other.", examples=[2.5])


class RecommendedItem(ScoredItem):
    reason: str = Field(
        "",
        description="Why it is listed. A token that may only ask for lists does not get it.",
        examples=["often at this hour"],
    )


class Recommendations(BaseModel):
    items: list[RecommendedItem] = Field(description="Best first.")


class SimilarItems(BaseModel):
    items: list[ScoredItem] = Field(description="Most alike first.")


def _listed(answer: Answer, request: Request) -> dict[str, Any]:
    if request.scope.get("lists_only"):  # reasons tell what the user has done
        pairs = zip(answer.items, answer.scores, strict=True)
        return {"items": [{"item": item, "score": score} for item, score in pairs]}
    rows = zip(answer.items, answer.scores, answer.reasons, strict=True)
    return {"items": [{"item": item, "score": score, "reason": why} for item, score, why in rows]}


def add_routes(app: FastAPI, live: LiveModel) -> None:
    async def answer_one(request: Request, arguments: dict[str, Any]) -> Response:
        query = Query(**arguments)
        answer = await live.answer(query)
        request.scope["served"] = [query], [answer]
        return reply(_listed(answer, request))

    def answer_batch(request: Request, body: bytes) -> Response:
        queries = [Query(**vars(message)) for message in _BATCH.validate_json(body)]
        if sum(query.k for query in queries) > MAX_BATCH_ITEMS:
            raise WhenwhereError(
                f"A batch may ask for {MAX_BATCH_ITEMS:,} items in all. Send smaller ones."
            )
        answers = live.current().answer(queries)
        request.scope["served"] = queries, answers
        return reply([_listed(answer, request) for answer in answers])

    @app.get("/recommend", response_model=Recommendations, openapi_extra=_RECOMMEND.openapi())
    async def recommend(request: Request) -> Response:
        """The best items for one user."""
        return await answer_one(
            request, _RECOMMEND.from_query_string(request.scope["query_string"])
        )

    @app.post(
        "/recommend",
        response_model=Recommendations | list[Recommendations],
        openapi_extra=json_body(_ONE_OR_BATCH, example={"user": "u42", "k": 5}),
    )
    async def recommend_batch(request: Request) -> Response:
        """One request, answered as by GET; or a list of them, answered in the same order."""
        body = await body_of(request)
        if body.lstrip().startswith(b"["):
            return await asyncio.to_thread(answer_batch, request, body)
        return await answer_one(request, _RECOMMEND.from_json(body))

    @app.get("/similar", response_model=SimilarItems, openapi_extra=_SIMILAR.openapi())
    def similar(request: Request) -> Response:
        """The items most like one item."""
        arguments = _SIMILAR.from_query_string(request.scope["query_string"])
        return reply({"items": live.current().similar(**arguments).to_dicts()})
