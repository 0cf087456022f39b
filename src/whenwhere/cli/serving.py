"""The command that starts the server."""

from typing import Annotated

from typer import Option

from whenwhere.cli.options import ModelFile


def serve(
    model: ModelFile,
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    workers: Annotated[
        int, Option(min=1, help="Processes, each with its own copy of the model.")
    ] = 1,
    token: Annotated[
        str | None, Option(envvar="WHENWHERE_TOKEN", help="Clients send it as a bearer token.")
    ] = None,
    read_token: Annotated[
        str | None,
        Option(envvar="WHENWHERE_READ_TOKEN", help="A second token, which can only ask for lists."),
    ] = None,
    journal: Annotated[
        str | None,
        Option(
            metavar="URL",
            envvar="WHENWHERE_JOURNAL",
            help="A PostgreSQL database for the journal, which several servers can share.",
        ),
    ] = None,
) -> None:
    """Answer requests and take new events over HTTP."""
    from whenwhere.server import serve
    from whenwhere.server.guard import Tokens

    serve(model, host, port, workers, Tokens(token, read_token), journal)
