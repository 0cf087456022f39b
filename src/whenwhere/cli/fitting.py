"""Commands that read logs and make or change models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whenwhere.cli.options import (
    AsJson,
    Choice,
    Device,
    Goal,
    Items,
    ModelFile,
    Seed,
    Users,
    with_options,
)
from whenwhere.cli.printing import print_facts, print_rows
from whenwhere.cli.reading import ItemsQuery, Query, Reading, UsersQuery
from whenwhere.errors import WhenwhereError
from whenwhere.models import model_class, model_names
from whenwhere.util.notes import say


@with_options
def inspect(reading: Reading, as_json: AsJson = False) -> None:
    """Show how a log is understood, before anything is trained. Or show what a model holds."""
    from whenwhere.storage.header import is_model_file

    if len(reading.logs) == 1 and is_model_file(reading.logs[0]):
        from whenwhere.recommender.changing import load

        print_facts(load(reading.logs[0]).summary(), as_json)
    else:
        print_facts(reading.read().summary(), as_json)


@with_options
def fit(
    reading: Reading,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    choice: Choice,
    goal: Goal = None,
    valid: Annotated[
        str | None, Option(metavar="LOG", help="Events to stop and select on.")
    ] = None,
    warm_start: Annotated[
        Path | None, Option(metavar="MODEL", help="An earlier model to go on from.")
    ] = None,
    fresh: Annotated[
        bool,
        Option(
            "--fresh",
            help="Drop the earlier model's updates and retirements, as after a corrected export.",
        ),
    ] = False,
    journal: Annotated[
        str | None, Option(metavar="URL", help="The PostgreSQL journal of the model's servers.")
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Fit a model to a log and save it. The changes of a model that it replaces are kept."""
    from whenwhere.recommender.fitting import fit
    from whenwhere.storage.header import check_replaceable
    from whenwhere.storage.saving import use_shared_journal

    chosen = choice.configured()
    check_replaceable(output)
    if journal:
        use_shared_journal(output, journal)
    fit(
        reading.read(),
        chosen,
        goal=goal,
        valid=valid,
        seed=seed,
        device=device,
        warm_start=warm_start,
        over=output,
        fresh=fresh,
    ).save(output)
    say(f"Saved {output}.")


def update(
    model: ModelFile,
    logs: Annotated[list[str] | None, Argument(metavar="[LOG...]", help="New events.")] = None,
    items: Items = None,
    users: Users = None,
    query: Query = None,
    items_query: ItemsQuery = None,
    users_query: UsersQuery = None,
) -> None:
    """Add new events or attributes to a saved model."""
    from whenwhere.recommender.changing import editing

    if not (logs or items or users):
        raise WhenwhereError("Nothing to add. Give a log, --items or --users.")
    with editing(model) as recommender:
        added = recommender.update(
            logs or None,
            items=items,
            users=users,
            query=query,
            items_query=items_query,
            users_query=users_query,
        )
    say(f"Added {added:,} event{'s' * (added != 1)} to {model}.")


def retire(model: ModelFile, items: Annotated[list[str], Argument(metavar="ITEM...")]) -> None:
    """Never recommend these items again."""
    from whenwhere.recommender.changing import editing

    with editing(model) as recommender:
        before = len(recommender.items)
        recommender.retire(items)
    say(f"Retired {before - len(recommender.items):,} of the {len(items):,} items given.")


def forget(model: ModelFile, users: Annotated[list[str], Argument(metavar="USER...")]) -> None:
    """Remove users' ids, events, attributes and vectors from a saved model."""
    from whenwhere.recommender.changing import editing

    with editing(model) as recommender:
        known = sum(map(recommender.forget, users))
    say(
        f"Forgot {known:,} of the {len(users):,} users given."
        + " The others were not known." * (known < len(users))
    )


def backup(
    model: ModelFile, copy: Annotated[Path, Argument(metavar="COPY", help="The file to write.")]
) -> None:
    """Write a model and all of its journal into one file. Its servers may be running."""
    from whenwhere.recommender.changing import load

    if copy.expanduser().resolve() == model.expanduser().resolve():
        raise WhenwhereError("The copy needs another name than the model's.")
    load(model).save(copy, fresh=True)
    say(f"Saved {copy}.")


def models(
    name: Annotated[str | None, Argument(help="Show this model's settings.")] = None,
) -> None:
    """List the models, or one model's settings."""
    if name is None:
        print_rows((key, model_class(key).summary()) for key in model_names())
    else:
        model = model_class(name)
        print(model.summary(), end="\n\n")
        print_rows([("setting", "default", "meaning"), *model.described_settings()])
