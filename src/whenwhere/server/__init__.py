"""The HTTP service."""

import os
import secrets
import socket
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from whenwhere.errors import WhenwhereError
from whenwhere.server.guard import Tokens
from whenwhere.util.notes import say

_GRACE_SECONDS = 5  # for requests in progress to finish after SIGTERM


def serve(
    model: Path, host: str, port: int, workers: int, tokens: Tokens, journal: str | None = None
) -> None:
    import uvicorn

    tokens.check(host)
    try:
        socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except OSError as error:
        raise WhenwhereError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port."
        ) from error
    with ExitStack() as stack:
        if workers > 1:  # workers are new processes, which learn all this from the environment
            os.environ.update(
                PROMETHEUS_MULTIPROC_DIR=stack.enter_context(
                    TemporaryDirectory(prefix="whenwhere-")
                ),
                WHENWHERE_MODEL=str(model),
                WHENWHERE_JOURNAL=journal or "",
                WHENWHERE_TOKEN=tokens.full or "",
                WHENWHERE_READ_TOKEN=tokens.read or "",
                PYTHONHASHSEED=str(1 + secrets.randbelow(2**32 - 1)),  # equal in all of them
            )
        from whenwhere.server.app import create_app, load_to_serve

        live = load_to_serve(model, journal)  # a bad file is reported here, once
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        say(f"Serving {model} at {address}" + " without taking changes" * live.read_only)
        app = create_app(live, tokens) if workers == 1 else "whenwhere.server.app:worker_app"
        if workers > 1:
            live.close()
        del live
        # No access log: its lines would hold ids and positions.
        uvicorn.run(
            app,
            factory=workers > 1,
            host=host,
            port=port,
            workers=workers,
            access_log=False,
            log_level="warning",
            server_header=False,
            timeout_worker_healthcheck=120,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
