"""The routes that ask for lists."""

import asyncio
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Path, Request, Response
from pydantic import BaseModel, Field, TypeAdapter

from whenwhere.errors import WhenwhereError
from whenwhere.inference.filters import only_repeats
from whenwhere.inference.query import ARGUMENTS, Argument, Query, names_in
from whenwhere.recommender.asking import Answer
from whenwhere.recommender.items import UnknownItem
from whenwhere.server.http import as_json, body_of, json_body, reply
from whenwhere.server.live import LiveModel
from whenwhere.server.messages import MAX_BATCH, MAX_BATCH_ITEMS
from whenwhere.server.queries import QueryForm

_RECOMMEND = QueryForm("Query", list(ARGUMENTS))
_ITEM = Argument("id", "single", "The id of an item that the model knows.", "v7")
_SIMILAR = QueryForm("Similar", ["k", *names_in("items")], item=_ITEM)
_AUDIENCE = QueryForm(
    "Audience",
    [],
    item=_ITEM,
    k=ARGUMENTS["k"]._replace(meaning="The most users to list."),
    repeats=Argument(
        "switch",
        "single",
        "Whether users who have had it may appear. Default: follow the log.",
        False,
    ),
)
_Query: Any = _RECOMMEND.model
_Batch: Any = Annotated[list[_Query], Field(max_length=MAX_BATCH)]
_BATCH: TypeAdapter[list[Any]] = TypeAdapter(_Batch)
_ONE_OR_BATCH: TypeAdapter[Any] = TypeAdapter(_Query | _Batch)


# These describe replies in OpenAPI. Replies are written from plain values, which is faster.
class ScoredItem(BaseModel, extra="allow"):
    """It also has a key for each of `fields`."""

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


class ScoredUser(BaseModel):
    user: str | int | float = Field(description="The user's id.", examples=["u42"])
    score: float = Field(description="Compares across users.", examples=[1.8])


class AudienceUsers(BaseModel):
    users: list[ScoredUser] = Field(description="Likeliest first.")


class ItemDetails(BaseModel):
    item: str | int | float = Field(description="The item's id.", examples=["v7"])
    retired: bool = Field(description="Whether it is kept out of lists.", examples=[False])
    attributes: dict[str, Any] = Field(
        description="As they were given, in the form that PUT takes.",
        examples=[{"title": "Blue mug", "price": 4.5}],
    )


def _permitted(request: Request, arguments: dict[str, Any]) -> Query:
    query = Query(**arguments)
    if request.scope.get("lists_only") and only_repeats(query):
        raise HTTPException(403, "repeats=only shows what a user has had. It needs the full token.")
    return query


def _listed(answer: Answer, request: Request) -> dict[str, Any]:
    if request.scope.get("lists_only"):  # reasons tell what the user has done
        pairs = zip(answer.items, answer.scores, strict=True)
        rows = [{"item": item, "score": score} for item, score in pairs]
    else:
        triples = zip(answer.items, answer.scores, answer.reasons, strict=True)
        rows = [{"item": item, "score": score, "reason": why} for item, score, why in triples]
    for name, values in answer.fields.items():
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    if request.scope.get("lists_only"):
        _hide_fields(rows, answer.private)
    return {"items": rows}


def _hide_fields(rows: list[dict[str, Any]], private: Sequence[int]) -> None:
    """The name and position of someone's home are not for a token that may only ask for lists."""
    for place in private:
        rows[place].update(dict.fromkeys(rows[place].keys() - {"item", "score"}))


def add_routes(app: FastAPI, live: LiveModel) -> None:
    async def answer_one(request: Request, arguments: dict[str, Any]) -> Response:
        query = _permitted(request, arguments)
        answer = await live.answer(query)
        request.scope["served"] = [query], [answer]
        return reply(_listed(answer, request))

    def answer_batch(request: Request, body: bytes) -> Response:
        queries = [_permitted(request, vars(message)) for message in _BATCH.validate_json(body)]
        if sum(query.k for query in queries) > MAX_BATCH_ITEMS:
            raise WhenwhereError(
                f"A batch may ask for {MAX_BATCH_ITEMS:,} items in all. Send smaller ones."
            )
        answers = live.current().answer(queries)
        request.scope["served"] = queries, answers
        # Written one at a time, since no other thread runs during a call that writes them all.
        return reply(b"[%b]" % b",".join(as_json(_listed(answer, request)) for answer in answers))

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
        recommender = live.current()
        rows = recommender.similar(**arguments).to_dicts()
        if request.scope.get("lists_only"):
            _hide_fields(rows, recommender.private_among([row["item"] for row in rows]))
        return reply({"items": rows})

    @app.get("/audience", response_model=AudienceUsers, openapi_extra=_AUDIENCE.openapi())
    def audience(request: Request) -> Response:
        """The users most likely to want an item."""
        arguments = _AUDIENCE.from_query_string(request.scope["query_string"])
        return reply({"users": live.current().audience(**arguments).to_dicts()})

    @app.get("/items/{item:path}", response_model=ItemDetails)
    def get_item(
        item: Annotated[str, Path(description=_ITEM.meaning, examples=[_ITEM.example])],
    ) -> Response:
        """An item's attributes. An unknown item gets status 404."""
        try:
            return reply(live.current().item(item))
        except UnknownItem as error:
            raise HTTPException(404, str(error)) from error
