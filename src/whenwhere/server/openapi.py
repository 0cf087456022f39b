"""The parts of the API's description that all routes share: the tokens and the errors."""

import json
from typing import Any

from fastapi import FastAPI

from whenwhere.server.guard import LIST_ROUTES, is_open

_INTRODUCTION = """\
Recommendations for a user at a time and a place. [Try the model](./) on a page.

If the server has a token, press **Authorize** and give it. A program sends it as
`Authorization: Bearer TOKEN`. The read token can only ask for lists, and gets no reasons.

Requests sent from this page are real, and those that write change the model.
"""
_TOKENS = {
    "token": "The server's WHENWHERE_TOKEN, which can do everything.",
    "read_token": "The server's WHENWHERE_READ_TOKEN, which can only ask for lists.",
}
_ERROR = {
    "type": "object",
    "required": ["error"],
    "properties": {"error": {"type": "string", "description": "What is wrong, in plain words."}},
}


def _changes(method: str, path: str) -> bool:
    return method != "GET" and (method, path) not in LIST_ROUTES


def _errors(method: str, path: str, operation: dict[str, Any]) -> dict[str, str]:
    """By status, when the route refuses."""
    errors = {}
    if not is_open(path):
        errors["401"] = "The server has a token, and the request lacks it."
        errors["403"] = "The read token may not do this, or another site's page sent the request."
    if "requestBody" in operation:
        errors["413"] = "The body is too large."
    if "requestBody" in operation or "parameters" in operation:
        errors["422"] = "Something in the request is wrong. Nothing was changed."
    if method == "GET" and "{" in path:
        errors["404"] = "The model does not hold this id."
    if _changes(method, path):
        errors["503"] = "The change could not be stored. Send it again later."
    return errors


def complete(app: FastAPI) -> None:
    """Add these parts to the description that FastAPI makes, when it is first asked for."""
    generate = app.openapi

    def described() -> dict[str, Any]:
        return app.openapi_schema or _completed(generate())  # which also keeps it

    app.description = _INTRODUCTION
    app.openapi = described  # type: ignore[method-assign]  # as FastAPI's manual advises


def _completed(api: dict[str, Any]) -> dict[str, Any]:
    components = api.setdefault("components", {})
    components["securitySchemes"] = {
        name: {"type": "http", "scheme": "bearer", "description": meaning}
        for name, meaning in _TOKENS.items()
    }
    schemas = components.setdefault("schemas", {})
    for unused in ("HTTPValidationError", "ValidationError"):  # FastAPI's own form of errors
        schemas.pop(unused, None)
    schemas["Error"] = _ERROR
    for path, operations in api["paths"].items():
        for method, operation in operations.items():
            operation["tags"] = ["Changing" if _changes(method.upper(), path) else "Asking"]
            for parameter in operation.get("parameters", []):
                _show_example(parameter)
            _add_refusals(method.upper(), path, operation)
    return api


def _show_example(parameter: dict[str, Any]) -> None:
    """Swagger UI shows a parameter's example only by filling it in, which also sends it."""
    for example in parameter["schema"].get("examples", [])[:1]:
        value = example[0] if isinstance(example, list) else example
        text = json.dumps(value) if isinstance(value, bool) else value
        parameter["description"] = f"{parameter.get('description', '')} Example: `{text}`"


def _add_refusals(method: str, path: str, operation: dict[str, Any]) -> None:
    if not is_open(path):
        operation["security"] = [{"token": []}]
    if (method, path) in LIST_ROUTES:
        operation["security"].append({"read_token": []})
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    for status, meaning in _errors(method, path, operation).items():
        operation["responses"][status] = {"description": meaning, "content": content}
