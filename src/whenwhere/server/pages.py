"""The pages for people, and the data behind them."""

from functools import partial
from pathlib import Path

import numpy as np
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse

from whenwhere.server.http import reply
from whenwhere.server.live import LiveModel

_STATIC = Path(__file__).parent / "static"
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'"}
_SAMPLE_USERS, _SAMPLE_ITEMS = 200, 5000


def _static(name: str, _: Request) -> Response:
    return FileResponse(_STATIC / name, headers=_PAGE_HEADERS)


def add_routes(app: FastAPI, live: LiveModel) -> None:
    files = {"/": "page.html", "/docs": "docs.html"} | {
        f"/static/{name}": name for name in ("page.js", "docs.js", "page.css")
    }
    for route, name in files.items():
        app.add_route(route, partial(_static, name), include_in_schema=False)

    @app.get("/overview")
    def overview() -> Response:
        """What the page at / shows: some users, and the listed positions of popular items."""
        recommender = live.current()
        with recommender.lock:
            history, coding = recommender.fitted.scorer.history, recommender.fitted.coding
            items = np.argsort(-history.popularity, kind="stable")
            items = items[~np.isnan(history.catalogue.item_place[items, 0])][:_SAMPLE_ITEMS]
            places = zip(
                coding.names.items.subset(items).keys,
                *history.catalogue.item_place[items].T.tolist(),
                strict=True,
            )
            users = [key for key in coding.names.users.keys[:_SAMPLE_USERS] if key is not None]
            day = str(np.datetime64(history.latest, "ns"))[:10] if coding.timed else None
            return reply(
                {"model": recommender.model, "users": users, "places": list(places), "day": day}
            )
