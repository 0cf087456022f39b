"""The pages for people, and the data that only they need."""

import asyncio
from functools import partial
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from pydantic import Field

from whenwhere.recommender.changing import Recommender
from whenwhere.server import openapi
from whenwhere.server.http import body_of, reply
from whenwhere.server.live import LiveModel
from whenwhere.server.messages import Message, Text

_OWN = Path(__file__).parent / "static"
_SWAGGER = Path(str(files("fastapi_offline"))) / "static"
_FILES = {"/": _OWN / "page.html", "/docs": _OWN / "docs.html"}
_FILES |= {f"/static/{file.name}": file for file in (*_OWN.glob("*.js"), *_OWN.glob("*.css"))}
_FILES |= {
    f"/static/swagger/{name}": _SWAGGER / name
    for name in ("swagger-ui-bundle.js", "swagger-ui.css")
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",  # the page's address holds a user's id
    "Cache-Control": "no-cache",  # so that an upgrade never mixes old and new files
}


class Shown(Message):
    """The items on the page, and whose page it is."""

    items: list[Text] = Field(max_length=100)
    user: Text | None = None


def _file(path: Path, _: Request) -> Response:
    return FileResponse(path, headers=_HEADERS)


def _details(recommender: Recommender, shown: Shown) -> Response:
    attributes = recommender.describe(shown.items, recommender.item_attributes)
    places = recommender.places(shown.items, shown.user)
    return reply(
        [
            {
                "attributes": {name: row[name] for name in recommender.item_attributes},
                "place": place,
            }
            for row, place in zip(attributes.to_dicts(), places, strict=True)
        ]
    )


def add_routes(app: FastAPI, live: LiveModel) -> None:
    openapi.complete(app)
    for route, path in _FILES.items():
        app.add_route(route, partial(_file, path), include_in_schema=False)

    # These two follow the page's needs, and so are no part of the API.
    @app.get("/overview", include_in_schema=False)
    def overview() -> Response:
        return reply(live.current().overview())

    @app.post("/overview/items", include_in_schema=False)
    async def items(request: Request) -> Response:
        shown = Shown.model_validate_json(await body_of(request))
        return await asyncio.to_thread(lambda: _details(live.current(), shown))
