"""The routes that store events, change items and forget users."""

import asyncio
import json
import math
import time
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from pydantic import (
    Field,
    TypeAdapter,
)

from whenwhere.data.attributes import read_attributes
from whenwhere.data.log import DAY, NO_TIME
from whenwhere.data.vocabulary import key_of
from whenwhere.errors import WhenwhereError
from whenwhere.inference import query as asking
from whenwhere.recommender.changing import Recommender
from whenwhere.server.http import body_of, json_body, reply
from whenwhere.server.live import LiveModel
from whenwhere.server.messages import MAX_BATCH, Id, Message, Text, Value, Values
from whenwhere.storage.journal import Entry


class Event(Message):
    user: Id
    item: Id
    time: Text | int | float | None = Field(None, description="Default: when the event arrives.")
    tz: Text | None = None
    lat: float | None = None
    lon: float | None = None
    count: float | None = Field(None, ge=1e-6, le=1e15)
    context: dict[Text, Value] | None = None
    id: Id | None = Field(
        None, description="An event whose id was seen before is not counted again."
    )


EVENTS = TypeAdapter(Annotated[list[Event], Field(max_length=MAX_BATCH)])
ATTRIBUTES = TypeAdapter(Values)


def event_entries(recommender: Recommender, events: list[Event]) -> list[Entry]:
    """Refuses the whole batch at its first bad event."""
    entries = []
    with recommender.lock:
        for index, event in enumerate(events):
            try:
                entries.append(_event_entry(recommender, event))
            except WhenwhereError as error:
                raise WhenwhereError(
                    f"Event {index} (counting from 0): {error} No event was stored."
                ) from error
    return entries


def _event_entry(recommender: Recommender, event: Event) -> Entry:
    coding, history = recommender.fitted.coding, recommender.fitted.scorer.history
    at = "now" if event.time in (None, "") else event.time
    instant, offset = asking.time_of(
        coding, history, coding.names.users.code(event.user), at, event.tz
    )
    # One wrong clock would otherwise make every real event look old.
    if instant == NO_TIME or instant > max(time.time_ns(), history.latest) + DAY:
        raise WhenwhereError(f"The time {event.time!r} is more than a day in the future.")
    lat, lon = (
        None if math.isnan(part) else part for part in asking.place_of(event.lat, event.lon)
    )
    values = asking.context_of(coding, event.context or {})
    context = {
        name: coding.names.contexts[name].key(value)
        for name, value in values.items()
        if value not in (None, "")
    }
    user, item = coding.names.users.key(event.user), _item_key(recommender, event.item)
    return Entry(
        "event",
        user,
        item,
        event.count or 1,
        instant,
        offset,
        lat,
        lon,
        json.dumps(context) if context else None,
    )


def _item_key(recommender: Recommender, item: object) -> str:
    items = recommender.fitted.coding.names.items
    if (
        items.code(item) < 0
        and items.kind != "String"
        and items.kind_with([key_of(item)]) == "String"
    ):
        raise WhenwhereError(f"This model's item ids are numbers, and {item!r} is not one.")
    return items.key(item)


def item_entry(recommender: Recommender, item: str, attributes: dict[str, Any]) -> Entry:
    coding = recommender.fitted.coding
    with recommender.lock:
        key = _item_key(recommender, TypeAdapter(Id).validate_python(item))
        # Read now as it will be when applied, so that the journal never holds what cannot be.
        read_attributes([attributes | {"item": key}], "item", coding.layout, coding.names.items)
    return Entry("item", item=key, detail=json.dumps(attributes))


def add_routes(app: FastAPI, live: LiveModel) -> None:
    @app.post("/events", openapi_extra=json_body(EVENTS))
    async def add_events(request: Request) -> Response:
        """Store a list of events, all or none. They count for every later request."""
        events = EVENTS.validate_json(await body_of(request))
        ids = [None if event.id is None else key_of(event.id) for event in events]
        stored = await asyncio.to_thread(
            lambda: live.record(event_entries(live.latest, events), ids)
        )
        return reply({"stored": stored, "duplicates": len(events) - stored})

    @app.put("/items/{item:path}", openapi_extra=json_body(ATTRIBUTES))
    async def put_item(item: str, request: Request) -> Response:
        """Add an item or replace its attributes, lat and lon among them.

        A retired item comes back.
        """
        attributes = ATTRIBUTES.validate_json(await body_of(request) or b"{}")
        await asyncio.to_thread(lambda: live.record([item_entry(live.latest, item, attributes)]))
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
