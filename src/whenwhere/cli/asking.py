"""Commands that ask a saved model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from whenwhere.cli.options import AsJson, Length, ModelFile, Ray
from whenwhere.cli.printing import print_frame
from whenwhere.cli.query_options import flag_of, with_query
from whenwhere.errors import WhenwhereError
from whenwhere.inference.query import names_in
from whenwhere.util.notes import say

if TYPE_CHECKING:
    import polars as pl

    from whenwhere.recommender.changing import Recommender


@with_query("row", "single", "batch", "items")
def recommend(
    model: ModelFile,
    arguments: dict[str, Any],
    everyone: Annotated[bool, Option("--all", help="Recommend for every known user.")] = False,
    requests: Annotated[
        Path | None, Option(help="A table with user, and perhaps time, lat, lon, context.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write a .csv or .parquet file.")
    ] = None,
    ray: Ray = None,
    device: Annotated[str, Option(help="Where to score a batch: cpu, cuda or auto.")] = "cpu",
    as_json: AsJson = False,
) -> None:
    """Recommend for one user or visitor, for all users, or for a table of requests."""
    from whenwhere.data.io.export import check_destination, write_table
    from whenwhere.recommender.changing import load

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
    if output is None:
        print_frame(lists, as_json)
    else:
        write_table(lists, output)
        say(f"Wrote {lists.height:,} rows to {output}.")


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


def similar(
    model: ModelFile,
    item: Annotated[str, Option(help="The item to match.")],
    k: Length = 10,
    as_json: AsJson = False,
) -> None:
    """List the items most like one item."""
    from whenwhere.recommender.changing import load

    print_frame(load(model).similar(item, k), as_json)
