"""The application: its routes, and how errors become replies."""

import asyncio
import gc
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException as AnyHttpError
from starlette.requests import ClientDisconnect

from whenwhere import __version__
from whenwhere.errors import WhenwhereError
from whenwhere.server import asking, changing, operations, pages
from whenwhere.server.guard import Tokens
from whenwhere.server.http import reply
from whenwhere.server.live import LiveModel
from whenwhere.storage.journal import JournalError

_TURN_SECONDS = 0.0002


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


async def _hang_up(_: Request, __: Exception) -> Response:
    return reply({"error": "The upload was cut short."}, 400)


def _is_news(record: logging.LogRecord) -> bool:
    """A request that is cut off at shutdown has been reported already, and needs no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


def load_to_serve(model: Path, journal: str | None, shared: Path | None = None) -> LiveModel:
    """The model, in an interpreter that is set up so that no thread holds requests up for long."""
    # By default a busy thread keeps the interpreter for 5 ms whenever a request lets go of it.
    sys.setswitchinterval(_TURN_SECONDS)
    # Collections need not walk the imports. The model comes after, since a reload must free it.
    gc.freeze()
    return LiveModel(model, journal, shared)


def create_app(live: LiveModel, tokens: Tokens) -> FastAPI:
    @asynccontextmanager
    async def watching(_: FastAPI) -> AsyncIterator[None]:
        logging.getLogger("uvicorn.error").addFilter(_is_news)
        stop = threading.Event()
        live.watch(stop)
        yield
        stop.set()

    # FastAPI's own documentation pages load scripts from other sites.
    app = FastAPI(
        title="whenwhere", version=__version__, lifespan=watching, docs_url=None, redoc_url=None
    )
    for kind in (WhenwhereError, ValidationError, RequestValidationError, AnyHttpError):
        app.add_exception_handler(kind, _refuse)
    app.add_exception_handler(ClientDisconnect, _hang_up)
    asking.add_routes(app, live)
    changing.add_routes(app, live)
    operations.add_routes(app, live, tokens)
    pages.add_routes(app, live)
    return app


def worker_app() -> FastAPI:
    """The application of one of several workers, which `serve` describes in the environment."""
    shared = Path(os.environ["PROMETHEUS_MULTIPROC_DIR"])
    threading.Thread(target=_end_with_parent, args=(shared,), daemon=True).start()
    tokens = Tokens(os.environ["WHENWHERE_TOKEN"], os.environ["WHENWHERE_READ_TOKEN"])
    model, journal = Path(os.environ["WHENWHERE_MODEL"]), os.environ["WHENWHERE_JOURNAL"]
    return create_app(load_to_serve(model, journal, shared), tokens)


def _end_with_parent(shared: Path) -> None:
    """A worker that outlived a killed parent would keep its port."""
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        shutil.rmtree(shared, ignore_errors=True)
        os.kill(os.getpid(), signal.SIGTERM)
