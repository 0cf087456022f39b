"""What every request passes first: who may ask, how much they may send, and counting."""

import hmac
import ipaddress
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from whenwhere.errors import WhenwhereError

MAX_BODY = 8 * 2**20
MAX_QUERY = 2**15
_SHORTEST_TOKEN = 16
# These hold no data, so they need no token. Nor do the pages' files, under /static/.
_OPEN = {"/", "/docs", "/health", "/openapi.json"}
# All that the read token reaches. A new route is closed to it until it is named here.
LIST_ROUTES = {("GET", "/recommend"), ("POST", "/recommend"), ("GET", "/similar")}


class Tokens(NamedTuple):
    full: str | None = None
    read: str | None = None  # can only ask for lists

    def check(self, host: str) -> None:
        """Raises WhenwhereError unless these tokens make it safe to listen on `host`."""
        if self.read and not self.full:
            raise WhenwhereError(
                "A read token needs a full token beside it, or a request with no token could do "
                "more than one with it. Set WHENWHERE_TOKEN (or --token) too."
            )
        if not self.full and not is_loopback(host):
            raise WhenwhereError(
                f"Listening on {host or 'all addresses'} would open users' histories to the "
                "network. Set a secret in WHENWHERE_TOKEN (or --token), which clients then send "
                "as a bearer token."
            )
        for name, token in (("token", self.full), ("read token", self.read)):
            if token and len(token) < _SHORTEST_TOKEN:
                raise WhenwhereError(f"The {name} must have at least {_SHORTEST_TOKEN} characters.")
        if self.read and self.read == self.full:
            raise WhenwhereError("The read token must differ from the full token.")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def is_open(path: str) -> bool:
    return path in _OPEN or path.startswith("/static/")


def _carries(authorization: str, token: str | None) -> bool:
    return bool(token) and hmac.compare_digest(
        authorization.encode("latin-1"), f"Bearer {token}".encode()
    )


def _host_of(origin: str) -> str:
    try:
        return urlsplit(origin).netloc
    except ValueError:
        return ""


def admit(scope: Scope, tokens: Tokens) -> tuple[int, str] | None:
    """The status and message that refuse a request, or None to let it in.

    A request with the read token is marked `scope["lists_only"]`, for the routes to honour.
    """
    headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
    host, guarded = headers.get(b"host", ""), not is_open(scope["path"])
    authorization = headers.get(b"authorization", "")
    scope["preview"] = b"x-preview" in headers  # its lists are shown to no user
    if not tokens.full:
        # Another site can point its own name at this machine, but its requests carry that name.
        if not is_loopback(host.rpartition("]")[0].lstrip("[") or host.partition(":")[0].lower()):
            return 403, "Without a token, the server answers only to localhost and loopback."
    elif guarded and not _carries(authorization, tokens.full):
        if not _carries(authorization, tokens.read):
            return 401, "Send the server's token as 'Authorization: Bearer TOKEN'."
        if (scope["method"], scope["path"]) not in LIST_ROUTES:
            return 403, "The read token can only ask for lists, at /recommend and /similar."
        scope["lists_only"] = True
    foreign = headers.get(b"sec-fetch-site", "none") not in ("none", "same-origin")
    if guarded and (foreign or (b"origin" in headers and _host_of(headers[b"origin"]) != host)):
        return 403, "Requests from other sites' pages are refused."
    if len(scope["query_string"]) > MAX_QUERY:
        return 414, f"The query is longer than {MAX_QUERY:,} bytes. Use POST /recommend."
    length = headers.get(b"content-length", "0")
    if not length.isdecimal() or int(length) > MAX_BODY:
        return 413, f"The body is larger than {MAX_BODY:,} bytes. Send smaller batches."
    return None


@dataclass
class Guard:
    """ASGI middleware. A route that serves lists leaves `scope["served"]`: queries and answers."""

    app: ASGIApp
    tokens: Tokens
    saw_request: Callable[[str, int, float], None]  # the route, status and seconds
    saw_lists: Callable[[Any], Awaitable[None]]  # the queries, answers and time of arrival

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            if (served := scope.pop("served", None)) and not scope["preview"]:
                await self.saw_lists((*served, started))
            await send(message)

        try:
            if refusal := admit(scope, self.tokens):
                await _refuse(noting, *refusal)
            else:
                await self.app(scope, receive, noting)
        finally:
            # The route's pattern and never the path, which can hold an id.
            route = getattr(scope.get("route"), "path", "other")
            self.saw_request(route, status, time.perf_counter() - started)
        return None


async def _refuse(send: Send, status: int, reason: str) -> None:
    headers = [(b"content-type", b"application/json")]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": json.dumps({"error": reason}).encode()})
