"""The application: its routes, and how errors become replies."""

import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException as AnyHttpError

from whenwhere import __version__
from whenwhere.errors import WhenwhereError
from whenwhere.server import asking, changing, operations, pages
from whenwhere.server.guard import Tokens
from whenwhere.server.http import reply
from whenwhere.server.live import LiveModel
from whenwhere.storage.journal import JournalError


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError | RequestValidationError):
        problem = max(error.errors(), key=lambda found: len(found["loc"]))
        where = ", ".join(
            f"entry {part} (counting from 0)" if isinstance(part, int) else part
            for part in problem["loc"]
            if str(part).replace("_", "").isalnum()
        )
        return reply({"error": f"{where or 'The body'}: {problem['msg']}."[:500]}, 422)
    if isinstance(error, AnyHttpError):
        return reply({"error": error.detail}, error.status_code)
    return reply({"error": str(error)}, 503 if isinstance(error, JournalError) else 422)


def create_app(live: LiveModel, tokens: Tokens) -> FastAPI:
    @asynccontextmanager
    async def watching(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=live.watch, args=(stop,), daemon=True).start()
        yield
        stop.set()

    # FastAPI's own documentation pages load scripts from other sites.
    app = FastAPI(
        title="whenwhere", version=__version__, lifespan=watching, docs_url=None, redoc_url=None
    )
    for kind in (WhenwhereError, ValidationError, RequestValidationError, AnyHttpError):
        app.add_exception_handler(kind, _refuse)
    asking.add_routes(app, live)
    changing.add_routes(app, live)
    operations.add_routes(app, live, tokens)
    pages.add_routes(app, live)
    return app


def worker_app() -> FastAPI:
    tokens = Tokens(os.environ["WHENWHERE_TOKEN"], os.environ["WHENWHERE_READ_TOKEN"])
    return create_app(LiveModel(Path(os.environ["WHENWHERE_MODEL"])), tokens)
