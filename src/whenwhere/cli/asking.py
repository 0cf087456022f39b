"""Commands that ask a saved model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from whenwhere.cli.options import AsJson, Length, ModelFile, Ray, Repeats, choices, pairs
from whenwhere.cli.printing import print_frame
from whenwhere.errors import WhenwhereError
from whenwhere.util.notes import say


def _repeated(flag: str, metavar: str, meaning: str) -> object:
    return Option(flag, metavar=metavar, help=f"{meaning} Repeat for more.")


def recommend(
    model: ModelFile,
    user: Annotated[str | None, Option(help="Whom to recommend for.")] = None,
    k: Length = 10,
    at: Annotated[str | None, Option(help='When, such as "2027-01-04 08:30" or now.')] = None,
    tz: Annotated[str | None, Option(help="The zone of --at. Default: that of the fit.")] = None,
    lat: Annotated[float | None, Option(help="Latitude of the user.")] = None,
    lon: Annotated[float | None, Option(help="Longitude of the user.")] = None,
    context: Annotated[
        list[str] | None, _repeated("--context", "COLUMN=VALUE", "The context.")
    ] = None,
    repeats: Repeats = None,
    allow: Annotated[
        list[str] | None, _repeated("--allow", "ITEM", "Recommend only these.")
    ] = None,
    deny: Annotated[list[str] | None, _repeated("--deny", "ITEM", "Never recommend these.")] = None,
    where: Annotated[
        list[str] | None, _repeated("--where", "NAME=VALUE", "Item attributes to match.")
    ] = None,
    within_km: Annotated[
        float | None, Option(help="Only items this near to --lat and --lon.")
    ] = None,
    history: Annotated[
        list[str] | None, _repeated("--history", "ITEM", "What a visitor has had.")
    ] = None,
    attributes: Annotated[
        list[str] | None, _repeated("--attribute", "NAME=VALUE", "Describes a visitor.")
    ] = None,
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
    """Recommend for one user, for all, or for a table of requests."""
    import polars as pl

    from whenwhere.data.io.export import check_destination, write_table
    from whenwhere.recommender.changing import load

    single = user is not None or bool(history or attributes)
    if single + everyone + (requests is not None) != 1:
        raise WhenwhereError(
            "Give exactly one of --user (or --history, --attribute), --all and --requests."
        )
    moment: dict[str, Any] = {
        "at": at,
        "tz": tz,
        "lat": lat,
        "lon": lon,
        "context": pairs(context, "--context") or None,
    }
    if requests is not None and any(value is not None for value in moment.values()):
        raise WhenwhereError(
            "With --requests, give times, places and contexts as columns of that table."
        )
    if within_km is not None and not single:
        raise WhenwhereError("--within-km is for one user at a time.")
    if ray is not None and device == "cuda":
        raise WhenwhereError("With --ray, lists are scored on the cluster's CPUs. Drop --device.")
    if output is not None:
        check_destination(output)
        if requests is not None and output.resolve() == requests.resolve():
            raise WhenwhereError(
                f"Writing to {output} would overwrite the requests. Choose another name."
            )
    recommender = load(model)
    filters: dict[str, Any] = {
        "repeats": repeats,
        "allow": allow,
        "deny": deny,
        "where": choices(where, "--where"),
    }
    if single:
        described = pairs(attributes, "--attribute") or None
        lists = recommender.recommend(
            user, k, within_km=within_km, history=history, attributes=described, **moment, **filters
        )
    else:
        known = {"time": at, "tz": tz, "lat": lat, "lon": lon} | pairs(context, "--context")
        recommender.recommend(None, k, **moment)  # checks them as given
        columns = {name: pl.lit(value) for name, value in known.items() if value is not None}
        asked = requests or recommender.users.to_frame().with_columns(**columns)
        if ray is None:
            lists = recommender.recommend_many(asked, k, device=device, **filters)
        else:
            from whenwhere.experiments.cluster_batch import recommend_on_cluster

            lists = recommend_on_cluster(recommender, asked, k, ray, **filters)
    if output is None:
        print_frame(lists, as_json)
    else:
        write_table(lists, output)
        say(f"Wrote {lists.height:,} rows to {output}.")


def similar(
    model: ModelFile,
    item: Annotated[str, Option(help="The item to match.")],
    k: Length = 10,
    as_json: AsJson = False,
) -> None:
    """List the items most like one item."""
    from whenwhere.recommender.changing import load

    print_frame(load(model).similar(item, k), as_json)
