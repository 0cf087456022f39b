"""Commands that measure models."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from whenwhere.cli.options import (
    AsJson,
    Choice,
    Device,
    Goal,
    Length,
    Ray,
    Repeats,
    Seed,
    listed,
    read_settings,
    settings_from,
    with_options,
)
from whenwhere.cli.printing import print_facts, print_frame, print_rows
from whenwhere.cli.reading import Reading
from whenwhere.models import DEFAULT
from whenwhere.util.notes import printable, quietly, say

if TYPE_CHECKING:
    from whenwhere.experiments.results import Comparison

Folder = Annotated[
    Path | None,
    Option("--output", "-o", help="A folder for the results. A second run resumes from it."),
]


@dataclass
class Measuring:
    """The options that make a `Protocol`."""

    split: Annotated[
        str | None, Option(help="time, random or last. Default: time if there are times.")
    ] = None
    valid: Annotated[float, Option(help="Share of events to validate on.")] = 0.1
    test: Annotated[float, Option(help="Share of events to test on.")] = 0.1
    core: Annotated[int, Option(help="Keep only users and items with this many of each other.")] = 0
    k: Length = 20
    per: Annotated[
        str | None, Option(help="One request per user, context or moment; or replay.")
    ] = None
    repeats: Repeats = None
    goal: Goal = None
    place: Annotated[bool, Option(help="Give requests their place.")] = True
    requests: Annotated[
        int | None, Option(min=1, help="Ask only this many. Default: 3,000 for replay, else all.")
    ] = None


def demo(
    output: Annotated[Path, Option("--output", "-o", help="A folder for what it makes.")] = Path(
        "whenwhere-demo"
    ),
) -> None:
    """Generate a log, compare models on it, fit one and recommend."""
    import whenwhere as ww
    from whenwhere.data.io.export import write_table
    from whenwhere.data.synthetic import ZONE

    generated = ww.generate(12_000, 200, 450)
    events = ww.read(generated.events, tz=ZONE, items=generated.items)
    say(f"Generated {len(events):,} check-ins. No real person or place is in them.")
    say(
        "Comparing models on the latest tenth. The first run also compiles, which takes about "
        "a minute."
    )
    models = [DEFAULT, "ta-gccf", "ease"]
    _show(ww.compare(events, models, seeds=1, output=output, isolate=False, k=10, requests=400))
    write_table(generated.events, output / "events.csv")
    write_table(generated.items, output / "items.csv")
    with quietly():
        recommender = ww.fit(events)
    recommender.save(output / "model.ww")
    user = generated.events["user"].mode().sort()[0]
    own = generated.events.filter(user=user)
    for hour in (8, 22):
        then = own.filter(own["time"].dt.hour() == hour)
        lat, lon = (round(then[axis].to_numpy()[-1], 4) for axis in ("lat", "lon"))
        at = f"2026-08-31 {hour:02}:30"
        flags = f'--user {user} -k 3 --at "{at}" --lat {lat} --lon {lon}'
        print(f"\nwhenwhere recommend {output / 'model.ww'} {flags}")
        lists = recommender.recommend(user, 3, at=at, lat=lat, lon=lon)
        print_frame(
            lists.join(generated.items.select("item", "category"), "item", maintain_order="left")
        )
    print(f"\nThe report is in {ww.report(output)}")


def _show(comparison: "Comparison") -> None:
    from whenwhere.reporting.tables import leaderboard_rows

    print_rows(leaderboard_rows(comparison))
    print(f"\n{printable(comparison.verdict)}")
    for label, message in comparison.failures.items():
        print(printable(f"{label} failed. {message}"))


@with_options
def evaluate(
    reading: Reading,
    choice: Choice,
    measuring: Measuring,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Split a log, fit a model to one part and measure it on another."""
    from whenwhere.experiments.count_errors import count_errors
    from whenwhere.experiments.protocol import Protocol
    from whenwhere.model import Run

    model = choice.configured()
    prepared = Protocol(**vars(measuring)).prepare(reading.read())
    recommender = prepared.fit(model, Run(seed, device))
    facts = {"model": model.name, "split": prepared.protocol.split, "per": prepared.protocol.per}
    errors = (
        count_errors(recommender, prepared.test)
        if recommender.settings.get("loss") == "squared"
        else {}
    )
    print_facts(facts | prepared.measure(recommender).summary() | errors, as_json)


@with_options
def compare(
    reading: Reading,
    measuring: Measuring,
    models: Annotated[
        str, Option(help="Names, or JSON files from tune, separated by commas.")
    ] = DEFAULT,
    seeds: Annotated[int, Option(help="Runs of each model.")] = 3,
    output: Folder = None,
    ray: Ray = None,
    device: Device = "auto",
) -> None:
    """Compare models on one split, with intervals and paired tests."""
    import whenwhere as ww
    from whenwhere.models import configure

    chosen = [
        configure(*read_settings(Path(name))) if name.endswith(".json") else configure(name)
        for name in listed(models)
    ]
    _show(
        ww.compare(
            reading.read(),
            chosen,
            seeds=seeds,
            output=output,
            ray=ray,
            device=device,
            **vars(measuring),
        )
    )
    if output is not None:
        say(f"The report is in {ww.report(output)}")


@with_options
def tune(
    reading: Reading,
    choice: Choice,
    measuring: Measuring,
    trials: Annotated[int, Option(help="The most settings to try.")] = 40,
    seconds: Annotated[float, Option(help="The time budget.")] = 600,
    output: Folder = None,
    seed: Seed = 0,
    ray: Ray = None,
    device: Device = "auto",
) -> None:
    """Search a model's settings on validation events.

    The JSON it prints is what fit --settings takes.
    """
    import whenwhere as ww

    model = choice.configured()
    tuned = ww.tune(
        reading.read(),
        model,
        trials=trials,
        seconds=seconds,
        output=output,
        seed=seed,
        ray=ray,
        device=device,
        **vars(measuring),
    )
    print(json.dumps(vars(tuned), indent=1))


@with_options
def reproduce(
    paper: Annotated[str, Argument(help="ta-gccf or imgc-gnn.")],
    reading: Reading,
    seeds: Annotated[int, Option(help="Runs of each model.")] = 5,
    trials: Annotated[int, Option(help="Learning rates that each model tries.")] = 3,
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting, for every model that has it."),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Tiny models, to see that it runs.")] = False,
    traces: Annotated[bool, Option("--traces", help="Also plot one user's own events.")] = False,
    output: Folder = None,
    ray: Ray = None,
    device: Device = "auto",
) -> None:
    """Run a paper's experiments on a log, and say which of its claims hold.

    Without -o, results go to the folder PAPER-study.
    """
    import whenwhere as ww

    output = output or Path(f"{paper}-study")
    found = ww.reproduce(
        paper,
        reading.read(),
        seeds=seeds,
        trials=trials,
        settings=settings_from(changes),
        quick=quick,
        traces=traces,
        output=output,
        ray=ray,
        device=device,
    )
    print_rows(found.claims)
    say(f"The report is in {ww.report(output)}")


def report(
    results: Annotated[
        Path, Argument(metavar="DIR", help="A folder written by compare or reproduce.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", help="The page. Default: report.html in DIR.")
    ] = None,
) -> None:
    """Write results as one HTML page, and as Markdown, LaTeX and CSV."""
    import whenwhere as ww

    print(ww.report(results, output))
