"""The fields of `Query` as clients write them: in a query string, or as JSON."""

from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

from pydantic import Field, create_model

from whenwhere.errors import WhenwhereError
from whenwhere.inference.query import ARGUMENTS, Argument, Kind, Query
from whenwhere.server.messages import MAX_K, Id, Ids, Message, Text, Value, Values

_Texts = Annotated[list[Text], Field(max_length=1000)] | Text
_TYPES: dict[Kind, Any] = {
    "id": Id | None,
    "ids": Ids | None,
    "length": Annotated[int, Field(ge=1, le=MAX_K)],
    "number": float | None,
    "switch": bool | None,
    "text": Text | None,
    "time": Text | int | float | None,
    "pairs": dict[Text, Value] | None,
    "profile": Values | None,
    "names": _Texts | None,
    "conditions": _Texts | Values | None,
    "repeats": bool | Literal["only"] | None,
}
# In a query string, a parameter of these kinds is repeated: once per value, or once per NAME=VALUE.
_LISTS, _MAPPINGS = {"ids", "names", "conditions"}, {"pairs", "profile"}


class QueryForm:
    """The arguments of one route: some fields of `Query`, and any of the route's own.

    One of its own is required, unless `Query` has a default under its name.
    """

    def __init__(self, title: str, names: list[str], **own: Argument) -> None:
        self.arguments = own | {name: ARGUMENTS[name] for name in names}
        self._kinds = {name: about.kind for name, about in self.arguments.items()}
        defaults = {name: getattr(Query(), name, ...) for name in self.arguments}
        fields: dict[str, Any] = {
            name: (
                _TYPES[about.kind],
                Field(defaults[name], description=about.meaning, examples=[about.example]),
            )
            for name, about in self.arguments.items()
        }
        self.model: type[Message] = create_model(title, __base__=Message, **fields)

    def from_json(self, body: bytes) -> dict[str, Any]:
        return vars(self.model.model_validate_json(body))

    def from_query_string(self, query: bytes) -> dict[str, Any]:
        given: dict[str, Any] = {}
        for name, value in parse_qsl(query.decode(errors="replace"), keep_blank_values=True):
            kind = self._kinds.get(name)
            if not value:
                # A form sends its empty boxes too. They say nothing, but that nothing is allowed.
                if name == "allow":
                    given.setdefault(name, [])
            elif kind in _LISTS:
                given.setdefault(name, []).append(value)
            elif kind in _MAPPINGS:
                key, equals, part = value.partition("=")
                if not equals:
                    example = _as_parameter(self.arguments[name])[0]
                    raise WhenwhereError(f"{name} takes NAME=VALUE, as in {name}={example}.")
                entries = given.setdefault(name, {})
                entries[key] = part if kind == "pairs" else [*entries.get(key, []), part]
            else:
                given[name] = value
        return vars(self.model.model_validate(given))

    def openapi(self) -> dict[str, Any]:
        """OpenAPI for the query string, which routes read themselves because that is faster."""
        schemas = self.model.model_json_schema()["properties"]
        parameters = []
        for name, about in self.arguments.items():
            # A query string holds only text, so the first of the JSON types describes it.
            schema = schemas[name].get("anyOf", [schemas[name]])[0]
            advice = ""
            if about.kind in _LISTS | _MAPPINGS:
                schema = {"type": "array", "items": {"type": "string"}}
                advice = " Write NAME=VALUE." * (about.kind in _MAPPINGS) + " Repeat for more."
            elif about.kind == "repeats":
                schema = {"type": "string", "enum": ["true", "false", "only"]}
            parameters.append(
                {
                    "name": name,
                    "in": "query",
                    "required": name not in ARGUMENTS,
                    "description": about.meaning + advice,
                    "schema": schema | {"examples": [_as_parameter(about)]},
                }
            )
        return {"parameters": parameters}


def _as_parameter(about: Argument) -> Any:
    """An argument's example, as a query string would hold it."""
    if about.kind in _MAPPINGS:
        return [f"{name}={value}" for name, value in about.example.items()]
    return str(about.example).lower() if about.kind == "repeats" else about.example
