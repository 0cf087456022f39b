"""The fields of `Query` as options of a command."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

from typer import Option

from whenwhere.cli.options import pairs
from whenwhere.inference.query import ARGUMENTS, Kind, Query, Scope, names_in


class _Form(NamedTuple):
    """How one kind of argument is written on the command line."""

    annotation: Any
    metavar: str | None = None
    parse: Callable[[Any, str], Any] = lambda value, flag: value


_FORMS: dict[Kind, _Form] = {
    "id": _Form(str | None),
    "ids": _Form(list[str] | None, "ITEM"),
    "length": _Form(int),
    "number": _Form(float | None),
    "text": _Form(str | None),
    "time": _Form(str | None),
    "pairs": _Form(list[str] | None, "NAME=VALUE", pairs),
    "profile": _Form(list[str] | None, "NAME=VALUE", pairs),
    "names": _Form(list[str] | None, "NAME,..."),
    "conditions": _Form(list[str] | None, "CONDITION"),
    "switch": _Form(bool | None),
    "repeats": _Form(bool | None),
}


def flag_of(name: str) -> str:
    return ARGUMENTS[name].flag or f"--{name.replace('_', '-')}"


def _parameter(name: str) -> inspect.Parameter:
    about, flag = ARGUMENTS[name], flag_of(name)
    form = _FORMS[about.kind]
    advice = " Repeat for more." * (form.annotation == list[str] | None)
    advice += f" For only, write {flag} only." * (about.kind == "repeats")
    option = Option(
        f"{flag}/--no-{name}" if form.annotation == bool | None else flag,
        metavar=form.metavar,
        help=about.meaning + advice,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=getattr(Query(), name),
        annotation=Annotated[form.annotation, option],
    )


def with_query(*scopes: Scope) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Shows a command's `arguments` as one option for each field of `Query` in these scopes.

    The command gets those that were given, by name.
    """
    names = names_in(*scopes)

    def expand(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def expanded(**given: Any) -> None:
            arguments = {
                name: _FORMS[ARGUMENTS[name].kind].parse(value, flag_of(name))
                for name in names
                if (value := given.pop(name)) is not None
            }
            command(arguments=arguments, **given)

        shown = [
            each.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for each in (map(_parameter, names) if name == "arguments" else [own])
        ]
        expanded.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
        expanded.__annotations__ = {each.name: each.annotation for each in shown}
        return expanded

    return expand
