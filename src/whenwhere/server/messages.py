"""The types and limits of what clients send."""

from typing import Annotated

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    StringConstraints,
)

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
