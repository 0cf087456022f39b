"""The options of every command that reads a log."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from whenwhere.cli.options import Items, Logs, Users, listed
from whenwhere.data.schema import ROLES
from whenwhere.errors import unknown

if TYPE_CHECKING:
    from whenwhere.data.events import Events

Query = Annotated[
    str | None,
    Option(
        metavar="SQL", help="Selects the events. LOG is then an SQLite file or a PostgreSQL URL."
    ),
]
ItemsQuery = Annotated[
    str | None, Option(metavar="SQL", help="Selects item attributes, from --items or else LOG.")
]
UsersQuery = Annotated[
    str | None, Option(metavar="SQL", help="Selects user attributes, from --users or else LOG.")
]


@dataclass
class Reading:
    """The options of every command that reads a log."""

    logs: Logs
    columns: Annotated[
        str | None,
        Option(
            help=(
                "Such as user=A,item=B.C: a name, a path or a position from 1. "
                f"Roles: {', '.join(ROLES)}."
            )
        ),
    ] = None
    context: Annotated[str | None, Option(help="Categorical columns, such as weather,store.")] = (
        None
    )
    tz: Annotated[str | None, Option(help="A time zone, or a column of zones or offsets.")] = None
    items: Items = None
    users: Users = None
    min_rating: Annotated[float | None, Option(help="Keep only rows rated at least this.")] = None
    date_order: Annotated[str | None, Option(help="dmy or mdy, where dates do not show it.")] = None
    encoding: Annotated[str, Option(help="Of the text files.")] = "utf-8"
    sep: Annotated[str | None, Option(help="The separator, such as ';' or tab.")] = None
    quote: Annotated[
        str | None, Option(help='The quote character, backslash (for \\" within quotes) or none.')
    ] = None
    time_format: Annotated[
        str | None, Option(help="Such as '%d.%m.%Y %H:%M', or a unit: s, ms, us, ns or excel.")
    ] = None
    missing: Annotated[str | None, Option(help="Cells that stand for no id, such as NULL.")] = None
    query: Query = None
    items_query: ItemsQuery = None
    users_query: UsersQuery = None

    def read(self) -> "Events":
        from whenwhere.storage.reading import read

        named: dict[str, Any] = {"tz": self.tz}
        for position, entry in enumerate(self.columns.split(",") if self.columns else [], 1):
            role, equals, column = (part.strip() for part in entry.partition("="))
            if not equals and role in ("", "_"):
                continue
            if role not in ROLES:
                raise unknown("role in --columns", role, ROLES)
            named[role] = _name_or_position(column) if equals else position
        context = [_name_or_position(name) for name in listed(self.context)]
        rest = {
            name: value
            for name, value in vars(self).items()
            if name not in ("logs", "columns", "context", "tz", "missing")
        }
        return read(self.logs, context=context, missing=listed(self.missing), **named, **rest)


def _name_or_position(text: str) -> str | int:
    return int(text) if text.isdecimal() else text
