"""Commands that ask a saved model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option
from typer.core import TyperCommand

from whenwhere.cli.options import AsJson, Length, ModelFile, Ray
from whenwhere.cli.printing import print_lists
from whenwhere.cli.query_options import flag_of, with_query
from whenwhere.errors import WhenwhereError
from whenwhere.inference.query import names_in
from whenwhere.util.notes import say

if TYPE_CHECKING:
    import polars as pl

    from whenwhere.recommender.changing import Recommender

Output = Annotated[Path | None, Option("--output", "-o", help="Write a .csv or .parquet file.")]


class RecommendCommand(TyperCommand):
    """Reads `--repeats only`. Typer has no option that works both with a value and without."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            if word == "only" and words[-1:] == ["--repeats"]:
                words[-1] = "--only-repeats"
            else:
                words.append("--only-repeats" if word == "--repeats=only" else word)
        return super().parse_args(ctx, words)


@with_query("row", "single", "batch", "items")
def recommend(
    model: ModelFile,
    arguments: dict[str, Any],
    only_repeats: Annotated[bool, Option("--only-repeats", hidden=True)] = False,
    everyone: Annotated[bool, Option("--all", help="Recommend for every known user.")] = False,
    requests: Annotated[
        Path | None, Option(help="A table with user, and perhaps time, lat, lon, context.")
    ] = None,
    output: Output = None,
    ray: Ray = None,
    device: Annotated[str, Option(help="Where to score a batch: cpu, cuda or auto.")] = "cpu",
    as_json: AsJson = False,
) -> None:
    """Recommend for one user or visitor, for all users, or for a table of requests."""
    from whenwhere.data.io.export import check_destination
    from whenwhere.recommender.changing import load

    if only_repeats:
        if arguments.get("repeats") is False:
            raise WhenwhereError("Give only one of --no-repeats and --repeats only.")
        arguments["repeats"] = "only"
    is_batch = everyone or requests is not None
    if is_batch:
        _check_batch(arguments, everyone, requests)
    if ray is not None and device == "cuda":
        raise WhenwhereError("With --ray, lists are scored on the cluster's CPUs. Drop --device.")
    if output is not None:
        check_destination(output)
        if requests is not None and output.resolve() == requests.resolve():
            raise WhenwhereError(
                f"Writing to {output} would overwrite the requests. Choose another name."
            )
    recommender = load(model)
    if not is_batch:
        lists = recommender.recommend(**arguments)
    else:
        row = {name: arguments.pop(name) for name in names_in("row") if name in arguments}
        asked = requests or _every_user(recommender, row)
        if ray is None:
            lists = recommender.recommend_many(asked, device=device, **arguments)
        else:
            from whenwhere.experiments.cluster_batch import recommend_on_cluster

            lists = recommend_on_cluster(recommender, asked, address=ray, **arguments)
    _deliver(lists, output, as_json)


def _deliver(frame: "pl.DataFrame", output: Path | None, as_json: bool) -> None:
    from whenwhere.data.io.export import write_table

    if output is None:
        print_lists(frame, as_json)
    else:
        write_table(frame, output)
        say(f"Wrote {frame.height:,} rows to {output}.")


def _check_batch(arguments: dict[str, Any], everyone: bool, requests: Path | None) -> None:
    if everyone + (requests is not None) + ("user" in arguments) > 1:
        raise WhenwhereError("Give only one of --user, --all and --requests.")
    if single := arguments.keys() & names_in("single"):
        raise WhenwhereError(f"{flag_of(min(single))} is for one user at a time.")
    if requests is not None and arguments.keys() & names_in("row"):
        raise WhenwhereError(
            "With --requests, give times, places and contexts as columns of that table."
        )


def _every_user(recommender: "Recommender", row: dict[str, Any]) -> "pl.DataFrame":
    """A table of requests, one for each user, all at the same time and place."""
    import polars as pl

    recommender.recommend(**row)  # so that a mistake is reported as it was typed
    context = row.pop("context", {})
    columns = {"time" if name == "at" else name: value for name, value in row.items()} | context
    return recommender.users.to_frame().with_columns(
        pl.lit(value).alias(name) for name, value in columns.items()
    )


@with_query("items")
def similar(
    model: ModelFile,
    item: Annotated[str, Option(help="The item to match.")],
    arguments: dict[str, Any],
    k: Length = 10,
    as_json: AsJson = False,
) -> None:
    """List the items most like one item."""
    from whenwhere.recommender.changing import load

    print_lists(load(model).similar(item, k, **arguments), as_json)


def audience(
    model: ModelFile,
    item: Annotated[str, Option(help="The item to offer.")],
    k: Annotated[int, Option("-k", help="The most users to list.")] = 10,
    repeats: Annotated[
        bool | None,
        Option(
            "--repeats/--no-repeats", help="List users who have had it. Default: follow the log."
        ),
    ] = None,
    output: Output = None,
    as_json: AsJson = False,
) -> None:
    """List the users most likely to want an item."""
    from whenwhere.recommender.changing import load

    _deliver(load(model).audience(item, k, repeats=repeats), output, as_json)
