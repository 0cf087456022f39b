"""What clients send, checked, and turned into requests and journal entries."""

import json
import math
import time
from typing import Annotated, Any
from urllib.parse import parse_qsl

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    StringConstraints,
    TypeAdapter,
)

from whenwhere import asking
from whenwhere.data.attributes import read_attributes
from whenwhere.data.journal import Entry
from whenwhere.data.log import DAY, NO_TIME
from whenwhere.data.vocabulary import key_of
from whenwhere.errors import WhenwhereError
from whenwhere.recommender import Recommender

MAX_K = 1000
MAX_BATCH = 10_000
MAX_BATCH_ITEMS = 200_000

Text = Annotated[str, StringConstraints(max_length=1000)]
Id = Annotated[str, StringConstraints(max_length=1000, pattern=r"\S")] | StrictInt | StrictFloat
Value = Text | bool | int | float | None
Ids = Annotated[list[Id], Field(max_length=100_000)]
Values = Annotated[
    dict[Text, Value | Annotated[list[Value], Field(max_length=100)]], Field(max_length=200)
]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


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


Batch = Annotated[list[Question], Field(max_length=MAX_BATCH)]
BATCH: TypeAdapter[list[Question]] = TypeAdapter(Batch)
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
