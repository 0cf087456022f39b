"""Reading bodies and writing replies, for all routes."""

from typing import Any

from fastapi import HTTPException, Request, Response
from pydantic import TypeAdapter
from pydantic_core import to_json

from whenwhere.server.guard import MAX_BODY


def as_json(content: Any) -> bytes:
    return to_json(content, inf_nan_mode="null")  # JSON has no word for them


def reply(content: Any, status: int = 200) -> Response:
    """JSON of the content. Bytes are taken to be JSON already."""
    body = content if isinstance(content, bytes) else as_json(content)
    return Response(body, status, {"Cache-Control": "no-store"}, "application/json")


async def body_of(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise HTTPException(
                413, f"The body is larger than {MAX_BODY:,} bytes. Send smaller batches."
            )
    return bytes(body)


def json_body(adapter: TypeAdapter[Any], example: Any = None) -> dict[str, Any]:
    """OpenAPI for a body that the route reads itself, to limit its size and depth."""
    schema = adapter.json_schema()
    definitions = schema.pop("$defs", {})

    def inlined(part: Any) -> Any:
        if isinstance(part, dict):
            return (
                inlined(definitions[part["$ref"].rpartition("/")[2]])
                if "$ref" in part
                else {k: inlined(v) for k, v in part.items()}
            )
        return [inlined(value) for value in part] if isinstance(part, list) else part

    content = {"schema": inlined(schema)} | ({} if example is None else {"example": example})
    return {"requestBody": {"content": {"application/json": content}}}
