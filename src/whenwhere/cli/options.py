"""Options that several commands share."""

import functools
import inspect
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from whenwhere.errors import WhenwhereError
from whenwhere.models import DEFAULT, configure

if TYPE_CHECKING:
    from whenwhere.model import Model

Logs = Annotated[
    list[str], Argument(metavar="LOG...", help="Files, folders or globs; - is standard input.")
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A file written by fit.")]
Items = Annotated[str | None, Option(metavar="FILE", help="A table of item attributes.")]
Users = Annotated[str | None, Option(metavar="FILE", help="A table of user attributes.")]
Length = Annotated[int, Option("-k", help="Items in each list.")]
Goal = Annotated[
    str | None,
    Option(metavar="TYPE,...", help="The types of event that lists aim for, such as buy."),
]
Seed = Annotated[int, Option(help="Seeds every random choice.")]
Device = Annotated[str, Option(help="auto, cpu or cuda.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster to run on.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Repeats = Annotated[
    bool | None,
    Option("--repeats/--no-repeats", help="Allow items the user has had. Default: follow the log."),
]


@dataclass
class Choice:
    """The options that choose a model and its settings."""

    model: Annotated[
        str | None, Option(help=f"A name from `whenwhere models`. Default: {DEFAULT}.")
    ] = None
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting. Repeat for more.")
    ] = None
    settings: Annotated[
        Path | None, Option(metavar="FILE", help="A model and settings, as tune writes them.")
    ] = None

    def configured(self) -> "Model":
        name, settings = (DEFAULT, {}) if self.settings is None else read_settings(self.settings)
        return configure(self.model or name, settings | settings_from(self.changes))


def read_settings(path: Path) -> tuple[str, dict[str, Any]]:
    from whenwhere.experiments.records import read_json

    content = read_json(path)
    if not (
        isinstance(content, dict)
        and "model" in content
        and isinstance(content.get("settings"), dict)
    ):
        raise WhenwhereError(f'{path} must hold {{"model": NAME, "settings": {{...}}}}.')
    return content["model"], content["settings"]


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show each parameter whose type is a dataclass as that dataclass's fields."""
    own = inspect.signature(command).parameters
    groups = {
        name: (parameter.annotation, inspect.signature(parameter.annotation).parameters)
        for name, parameter in own.items()
        if hasattr(parameter.annotation, "__dataclass_fields__")
    }

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        built = {
            name: kind(**{key: given.pop(key) for key in keys})
            for name, (kind, keys) in groups.items()
        }
        command(**built, **given)

    shown = [parameter for name, parameter in own.items() if name not in groups]
    shown += [parameter for _, fields in groups.values() for parameter in fields.values()]
    parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in shown]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def listed(text: str | None) -> list[str]:
    return [part.strip() for part in (text or "").split(",") if part.strip()]


def choices(entries: Iterable[str] | None, flag: str) -> dict[str, list[str]]:
    """Every value given for each key."""
    result: dict[str, list[str]] = {}
    for entry in entries or ():
        key, equals, value = entry.partition("=")
        if not equals:
            raise WhenwhereError(f"{flag} takes KEY=VALUE, not {entry!r}.")
        result.setdefault(key.strip(), []).append(value.strip())
    return result


def pairs(entries: Iterable[str] | None, flag: str) -> dict[str, str]:
    """The last value given for each key."""
    return {key: values[-1] for key, values in choices(entries, flag).items()}


def settings_from(entries: Iterable[str] | None) -> dict[str, Any]:
    """Values stay text, which the model's settings convert, except none and JSON lists."""
    settings: dict[str, Any] = {}
    for key, text in pairs(entries, "--set").items():
        try:
            value = json.loads(text) if text.startswith("[") else text
        except (ValueError, RecursionError):
            raise WhenwhereError(f"--set {key}: {text[:80]!r} is not a JSON list.") from None
        settings[key.replace("-", "_")] = None if text.lower() in ("none", "null") else value
    return settings
