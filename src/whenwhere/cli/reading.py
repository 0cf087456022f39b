"""The options of every command that reads a log."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from whenwhere.cli.options import Items, Logs, Users, listed
from whenwhere.data.schema import ROLES
from whenwhere.errors import unknown

if TYPE_CHECKING:
    from whenwhere.data.events import Events


@dataclass
class Reading:
    """The options of every command that reads a log."""

    logs: Logs
    columns: Annotated[
        str | None,
        Option(
            help=(
                f"Such as user=A,item=B, by name or by position from 1. Roles: {', '.join(ROLES)}."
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
            name: getattr(self, name)
            for name in ("items", "users", "min_rating", "date_order", "encoding")
        }
        return read(self.logs, context=context, **named, **rest)


def _name_or_position(text: str) -> str | int:
    return int(text) if text.isdecimal() else text
