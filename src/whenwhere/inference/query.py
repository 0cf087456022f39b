"""What a request consists of. Python, the command line, HTTP and OpenAPI all follow this.

To add an argument, add a field to `Query`, and read it where it takes effect.
This file imports no array library, so that the command's help is quick.
"""

# ruff: noqa: RUF009  (`_argument` returns a dataclass field, and not a shared default)

import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, TypeVar

Kind = Literal[
    "id",
    "ids",
    "length",
    "number",
    "text",
    "time",
    "names",
    "pairs",
    "profile",
    "conditions",
    "switch",
    "repeats",
]
Scope = Literal["row", "single", "batch", "items"]
Method = TypeVar("Method", bound=Callable[..., Any])


class Argument(NamedTuple):
    """What the interfaces need to know about one field of `Query`.

    The kind says how a value is written as a flag, in a query string and in JSON. The scope says
    which calls take it, besides `recommend`:
        row: a table of requests has it as a column, so it can differ from row to row.
        single: no other.
        batch: `recommend_many`, where all requests share it.
        items: `recommend_many` and `similar`, since it concerns the items alone.
    """

    kind: Kind
    scope: Scope
    meaning: str
    example: Any
    flag: str | None = None  # on the command line, where it is not the field's own name


def _argument(*about: Any, default: Any = None, flag: str | None = None) -> Any:
    return field(default=default, metadata={"about": Argument(*about)._replace(flag=flag)})


@dataclass(kw_only=True, slots=True)
class Query:
    """One request for a list. Each field is described beside it."""

    user: Any = _argument(
        "id", "row", "Whom to recommend for. No user, or an unknown one, gets popular items.", "u42"
    )
    k: int = _argument("length", "batch", "Items in the list.", 10, default=10, flag="-k")
    at: Any = _argument(
        "time",
        "row",
        "When: a date and time, an epoch number, or now. Without an offset it is local to tz.",
        "2027-01-04T08:30",
    )
    tz: object = _argument(
        "text", "row", "The zone of the user's clock. Default: that of the fit.", "America/New_York"
    )
    lat: float | None = _argument("number", "row", "The latitude of the user.", 40.75)
    lon: float | None = _argument("number", "row", "The longitude of the user.", -73.99)
    context: Mapping[str, Any] | None = _argument(
        "pairs", "row", "Values of the log's context columns.", {"weather": "rain"}
    )
    repeats: bool | Literal["only"] | None = _argument(
        "repeats",
        "batch",
        "Whether items that the user has had may appear; or only, for nothing else. Default: "
        "follow the log.",
        False,
    )
    diversity: float | None = _argument(
        "number", "batch", "From 0, the plain order, to 1, the most varied items.", 0.5
    )
    allow: Any = _argument(
        "ids", "items", "Only these items. If it is given and empty, none is allowed.", ["v1", "v7"]
    )
    deny: Any = _argument("ids", "items", "Never these items.", ["v2"])
    where: Any = _argument(
        "conditions",
        "items",
        "Conditions on item attributes, with =, !=, <, <=, > or >=.",
        ["price<=5", "category!=Home"],
    )
    fields: Any = _argument(
        "names", "items", "Item attributes to return beside each item.", ["title", "price"]
    )
    within_km: float | None = _argument(
        "number", "single", "Only items listed as this near to lat and lon.", 2
    )
    history: Any = _argument(
        "ids", "single", "Items that the user has had, which count for this request only.", ["v7"]
    )
    attributes: Mapping[str, Any] | None = _argument(
        "profile",
        "single",
        "Describes the user, for this request only.",
        {"age": 30},
        flag="--attribute",
    )


ARGUMENTS: dict[str, Argument] = {each.name: each.metadata["about"] for each in fields(Query)}


def names_in(*scopes: Scope) -> list[str]:
    return [name for name, about in ARGUMENTS.items() if about.scope in scopes]


def query_within(scopes: tuple[Scope, ...], **arguments: Any) -> Query:
    """A query for a call that takes only the arguments of these scopes."""
    if others := arguments.keys() - names_in(*scopes):
        raise TypeError(f"This call takes no argument {min(others)!r}.")
    return Query(**arguments)


def documented(*scopes: Scope) -> Callable[[Method], Method]:
    """Makes `help` show a method's `**arguments` as the fields of `Query` in these scopes.

    Their descriptions replace the line `**arguments` in its docstring.
    """

    def document(method: Method) -> Method:
        signature, offered = inspect.signature(method), inspect.signature(Query).parameters
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        names = names_in(*scopes)
        added = [offered[name] for name in names if name not in signature.parameters]
        method.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        lines = (
            f"{name}: {ARGUMENTS[name].meaning} Example: {ARGUMENTS[name].example!r}."
            for name in names
        )
        text = "\n    ".join(textwrap.fill(line, 88, subsequent_indent=" " * 8) for line in lines)
        method.__doc__ = inspect.cleandoc(method.__doc__ or "").replace("**arguments", text)
        return method

    return document
