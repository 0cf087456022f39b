"""What every request passes first: who may ask, how much they may send, and counting."""

import hmac
import ipaddress
import json
import time
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

MAX_BODY = 8 * 2**20
MAX_QUERY = 2**15
# These hold no data, so they need no token.
_OPEN = {
    "/",
    "/docs",
    "/health",
    "/openapi.json",
    "/static/page.js",
    "/static/docs.js",
    "/static/page.css",
}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def refusal(scope: "Scope", token: str | None) -> tuple[int, str] | None:
    headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
    host, is_open = headers.get(b"host", ""), scope["path"] in _OPEN
    if token:
        given = headers.get(b"authorization", "").encode("latin-1")
        if not is_open and not hmac.compare_digest(given, f"Bearer {token}".encode()):
            return 401, "Send the server's token as 'Authorization: Bearer TOKEN'."
    # Another site can point its own name at this machine, but cannot make the browser send ours.
    elif not is_loopback(host.rpartition("]")[0].lstrip("[") or host.partition(":")[0].lower()):
        return 403, "Without a token, the server answers only to localhost and loopback addresses."
    foreign = headers.get(b"sec-fetch-site", "none") not in ("none", "same-origin")
    if not is_open and (foreign or (b"origin" in headers and _host_of(headers[b"origin"]) != host)):
        return 403, "Requests from other sites' pages are refused."
    if len(scope["query_string"]) > MAX_QUERY:
        return 414, f"The query is longer than {MAX_QUERY:,} bytes. Use POST /recommend."
    length = headers.get(b"content-length", "0")
    if not length.isdecimal() or int(length) > MAX_BODY:
        return 413, f"The body is larger than {MAX_BODY:,} bytes. Send smaller batches."
    return None


def _host_of(origin: str) -> str:
    try:
        return urlsplit(origin).netloc
    except ValueError:
        return ""


class Guard:
    def __init__(
        self, app: "ASGIApp", token: str | None, record: Callable[[str, int, float], None]
    ) -> None:
        self.app, self.token, self.record = app, token, record

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting(message: dict) -> None:  # type: ignore[type-arg]
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if refused := refusal(scope, self.token):
                await noting(
                    {
                        "type": "http.response.start",
                        "status": refused[0],
                        "headers": [(b"content-type", b"application/json")],
                    }
                )
                await send(
                    {
                        "type": "http.response.body",
                        "body": json.dumps({"error": refused[1]}).encode(),
                    }
                )
            else:
                await self.app(scope, receive, noting)  # type: ignore[arg-type]
        finally:
            # The route's pattern and never the path, which can hold an id.
            self.record(
                getattr(scope.get("route"), "path", "other"), status, time.perf_counter() - started
            )
        return None
