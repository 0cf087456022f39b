"""The routes that store events, change items, and show or forget users."""

import asyncio
from contextlib import suppress
from datetime import timedelta, timezone
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Path, Query, Request, Response
from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, create_model
from pydantic_core import from_json

from whenwhere.data.schema import ROLES, Role
from whenwhere.server.http import body_of, json_body, reply
from whenwhere.server.live import LiveModel
from whenwhere.server.messages import MAX_BATCH, Id, Message, Text, Value

_SMALL_BODY = 50_000
_REQUIRED = ("user", "item")
_TYPES: dict[str, Any] = {"time": Text | int | float, "zone": Text, "number": float}
_REMARKS = {
    "time": " Default: when the event arrives.",
    "count": " A negative one cancels that much of the user's earlier purchases of the item.",
    "id": " An event that was posted before with this id, user and item is not counted again.",
}


def _count(value: float) -> float:
    if not 1e-6 <= abs(value) <= 1e15:
        raise ValueError("its size must be from 0.000001 to 1e15")
    return value


def _field(role: Role) -> tuple[Any, Any]:
    kind: Any = (
        Annotated[float, AfterValidator(_count)]
        if role.name == "count"
        else _TYPES.get(role.kind, Id)
    )
    about: dict[str, Any] = {
        "description": role.meaning + _REMARKS.get(role.name, ""),
        "examples": [role.example],
    }
    return (kind, Field(**about)) if role.name in _REQUIRED else (kind | None, Field(None, **about))


_FIELDS: dict[str, Any] = {role.name: _field(role) for role in ROLES.values() if role.stored}
_FIELDS["context"] = (
    dict[Text, Value] | None,
    Field(None, description="Values of the log's context columns, such as weather.", examples=[{}]),
)
Event = create_model("Event", __base__=Message, **_FIELDS)
Batch = Annotated[list[Event], Field(max_length=MAX_BATCH)]
EVENTS: TypeAdapter[list[Any]] = TypeAdapter(Batch)
_Several = Annotated[list[Value], Field(max_length=4096)]  # as many as an embedding may have
ATTRIBUTES = TypeAdapter[Any](Annotated[dict[Text, Value | _Several], Field(max_length=200)])
ID = TypeAdapter[Any](Id)
ItemId = Annotated[str, Path(description="The item's id.", examples=["v-new"])]
UserId = Annotated[str, Path(description=ROLES["user"].meaning, examples=[ROLES["user"].example])]


class Stored(BaseModel):
    stored: int = Field(description="Events that were new to the journal.", examples=[1])
    duplicates: int = Field(description="Events whose id had been posted before.", examples=[0])
    matched: int = Field(0, description="Stored events that an export holds too. They count once.")
    unmatched: int = Field(0, description="Cancellations skipped for want of an earlier purchase.")
    forgotten: int = Field(
        0, description="Events skipped as being from before a user was forgotten."
    )


class Put(BaseModel):
    item: str = Field(description="The item's id.", examples=["v-new"])


class Retired(BaseModel):
    retired: str = Field(description="The item's id.", examples=["v-new"])


class Forgotten(BaseModel):
    forgotten: bool = Field(description="True, whether or not the user was known.", examples=[True])
    note: str = Field("", description="Only if the model file is read-only, and may hold the user.")


class History(BaseModel):
    user: Id = Field(description=ROLES["user"].meaning, examples=[ROLES["user"].example])
    total: int = Field(description="How many events are held for the user.", examples=[1])
    events: list[dict[str, Any]] = Field(
        description="Oldest first, with what is known of each. Times are on the user's clock.",
        examples=[[{name: ROLES[name].example for name in ("user", "item", "time")}]],
    )


def _posts(body: bytes) -> list[dict[str, Any]]:
    if body.lstrip().startswith(b"{"):
        return [vars(Event.model_validate_json(body))]
    if len(body) > _SMALL_BODY:
        # Validation keeps every other thread waiting, so a long list goes through it in parts.
        with suppress(ValueError):  # the whole list's error has the right index
            if isinstance(given := from_json(body), list) and len(given) <= MAX_BATCH:
                parts = (given[start : start + 200] for start in range(0, len(given), 200))
                return [vars(event) for part in parts for event in EVENTS.validate_python(part)]
    return list(map(vars, EVENTS.validate_json(body)))


def _shown(event: dict[str, Any]) -> dict[str, Any]:
    ahead = timezone(timedelta(seconds=event.pop("offset", None) or 0))
    if event.get("time") is not None:
        event["time"] = event["time"].astimezone(ahead).isoformat()
    return {name: value for name, value in event.items() if value is not None}


def _replying(model: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    return {200: {"model": model}}


def add_routes(app: FastAPI, live: LiveModel) -> None:
    event = {name: ROLES[name].example for name in ("user", "item", "id")}
    body = json_body(TypeAdapter(Batch | Event), [event])

    @app.post("/events", openapi_extra=body, responses=_replying(Stored))
    async def add_events(request: Request) -> Response:
        """Store one event, or a list of them, all or none. They count for every later request."""
        content = await body_of(request)
        return reply(await asyncio.to_thread(lambda: live.post(_posts(content))))

    body = json_body(ATTRIBUTES, {"category": "cafe", "lat": 40.75, "lon": -73.98})

    @app.put("/items/{item:path}", openapi_extra=body, responses=_replying(Put))
    async def put_item(item: ItemId, request: Request) -> Response:
        """Add an item, or replace all of its attributes, lat and lon among them.

        A retired item comes back.
        """
        attributes = ATTRIBUTES.validate_json(await body_of(request) or b"{}")
        await asyncio.to_thread(live.put_item, ID.validate_python(item), attributes)
        return reply({"item": item})

    @app.delete("/items/{item:path}", responses=_replying(Retired))
    def retire_item(item: ItemId) -> Response:
        """Never recommend this item again."""
        live.retire(item)
        return reply({"retired": item})

    @app.get("/users/{user:path}", responses=_replying(History))
    def show_user(
        user: UserId,
        limit: Annotated[
            int | None, Query(ge=0, description="Only the latest so many.", examples=[20])
        ] = None,
    ) -> Response:
        """The events that are held for a user. A user who is not known gives 404."""
        recommender = live.current()
        events = recommender.events(user)
        if not (events.height or recommender.knows(user)):
            raise HTTPException(404, "The model knows no such user.")
        shown = list(map(_shown, events.tail(events.height if limit is None else limit).to_dicts()))
        return reply(
            {
                "user": events["user"][0] if events.height else user,
                "total": events.height,
                "events": shown,
            }
        )

    @app.delete("/users/{user:path}", responses=_replying(Forgotten))
    def forget_user(user: UserId) -> Response:
        """Erase a user from the model file and the journal, and keep their past out of refits."""
        if live.forget(user):
            return reply({"forgotten": True})
        note = "The model file is read-only, and may hold the user until it is replaced."
        return reply({"forgotten": True, "note": note})
