"""The experiments of the IMGC-GNN paper, with `most-used` beside them."""

from dataclasses import replace
from typing import Any

import numpy as np

from whenwhere.data.events import Events
from whenwhere.data.splits import k_core
from whenwhere.errors import WhenwhereError
from whenwhere.experiments.papers import usage_figures
from whenwhere.experiments.papers.findings import (
    FAILS,
    HOLDS,
    UNTESTED,
    Claim,
    Paper,
    Plot,
    Reproduction,
    Section,
)
from whenwhere.experiments.papers.plan import CUTOFFS, WHOLE, Entry
from whenwhere.experiments.protocol import Prepared, Protocol
from whenwhere.util.arrays import grouped, position_in_group

OURS, DEFAULT, COUNTING = "IMGC-GNN", "imgc-gnn, our default", "most-used"
# From worst to best, as the paper's text orders them.
BASELINES = ("MF", "SVD++", "NeuMF", "MMCF", "NGCF", "MB-GMN", "GGRM")
_EIGHT = (*BASELINES, OURS)
_ABLATIONS: dict[str, dict[str, Any]] = {
    "-Imp": {"relations": "explicit"},
    "-Dom": {"relations": "implicit"},
    "-Int": {"interactions": False},
}
_GRID = {
    (hops, rings): OURS if (hops, rings) == (5, 3) else f"l={hops}, k_max={rings}"
    for hops in (3, 5, 7)
    for rings in (1, 3, 5)
}
_SPARSE = {f"{low}-{high} records": (low, high) for low, high in ((5, 20), (35, 50), (55, 70))}
_COLD = ("cold users", "cold apps")
_RECIPE = {"loss": "squared", "dim": 64, "batch": 2048, "lr": 0.01, "weight_lr": 0.005}
_RECIPE |= {"epochs": 20, "check_every": 1, "patience": 3, "decay": 0, "averaging": 0.5, "l2": 0}


class ImgcGnnPaper(Paper):
    title = "IMGC-GNN"
    method = (
        "Users with under 15 records and items with under 20 were dropped, and the rest split "
        "7:2:1 at "
        "random. Up to 3,000 (user, context) pairs were asked about, with repeats allowed. The "
        "paper's "
        "eight models were fitted to log(1 + count) by squared error, and stopped on "
        "validation RMSE."
    )

    @staticmethod
    def entries() -> list[Entry]:
        ours = Entry(OURS, "imgc-gnn", _RECIPE | {"preset": "paper", "cold_share": 0})
        others = [
            Entry(label, label.lower().replace("++", "pp"), _RECIPE | {"start": "xavier"})
            for label in BASELINES
        ]
        nine = [*others, ours, Entry(COUNTING, "most-used")]
        return [
            *nine,
            Entry(DEFAULT, "imgc-gnn"),
            *(ours.variant(label, **change) for label, change in _ABLATIONS.items()),
            *(
                ours.variant(label, hops=hops, k_max=rings)
                for (hops, rings), label in _GRID.items()
                if label != OURS
            ),
            *(entry.on(data) for data in (*_SPARSE, *_COLD) for entry in nine),
        ]

    @staticmethod
    def prepare(events: Events) -> dict[str, Prepared]:
        try:
            events = _only_its_items(k_core(events, 15, 20, distinct=False))
        except WhenwhereError:
            raise WhenwhereError(
                "IMGC-GNN's study keeps users with 15 records and items with 20, and this log "
                "has none."
            ) from None
        protocol = Protocol("random", 0.2, 0.1, k=10, per="context", repeats=True, requests=3000)
        whole, rng = protocol.prepare(events), np.random.default_rng(0)
        assert whole.valid is not None
        forms, train = {WHOLE: whole}, whole.train.log
        rows = train.order()[rng.permutation(train.size)]
        rows = rows[grouped(train.user[rows])]
        place = position_in_group(np.bincount(train.user))
        for name, (low, high) in _SPARSE.items():
            kept = rng.integers(low, high + 1, len(events.names.users))[train.user[rows]]
            forms[name] = replace(whole, train=whole.train.take(rows[place < kept]))
        for name, side in zip(_COLD, ("user", "item"), strict=True):
            codes = np.unique(getattr(events.log, side))
            withheld = rng.permutation(codes)[: len(codes) // 10 + 1]
            trained, valid, tested = (
                part.take(np.isin(getattr(part.log, side), withheld) == (part is events))
                for part in (whole.train, whole.valid, events)
            )
            allow = events.names.items.ids(withheld) if side == "item" else None
            forms[name] = Prepared(whole.protocol, trained, valid, tested, allow)
        return {
            name: replace(form, train=_only_its_items(form.train)) for name, form in forms.items()
        }

    figures = staticmethod(usage_figures.figures)

    @staticmethod
    def sections(found: Reproduction) -> list[Section]:
        everyone, errors = (*_EIGHT, DEFAULT, COUNTING), ("mae", "rmse", "f1", "ndcg")
        header = ["MAE", "RMSE", "F1@10", "NDCG@10"]
        over_n = {
            name: Plot(
                "N",
                f"{name}@N",
                {
                    label: [[*CUTOFFS], [found.mean(label, f"{name.lower()}@{n}") for n in CUTOFFS]]
                    for label in everyone
                },
            )
            for name in ("Precision", "Recall", "F1")
        }
        ranks = {label: str(place) for place, label in enumerate(_EIGHT[::-1], 1)}
        columns = [f"{name}@{n}" for name in over_n for n in (1, 10)]

        def across(forms: tuple[str, ...]) -> list[list[str]]:
            return [
                ["Model", *(f"{form}: {name}" for form in forms for name in ("RMSE", "NDCG@10"))],
                *(
                    [
                        label,
                        *(
                            cell
                            for form in forms
                            for cell in found.cells(label, ("rmse", "ndcg"), form)
                        ),
                    ]
                    for label in (*_EIGHT, COUNTING)
                ),
                [
                    "the best constant",
                    *(c for form in forms for c in found.cells(OURS, ("constant_rmse", ""), form)),
                ],
            ]

        curve = _convergence(found)
        epochs = [*curve.pop("epoch", [])]
        return [
            *(
                Section(title, usage_figures.NOTE, plots=[Plot(*plot) for plot in plots])
                for title, plots in found.study["figures"].items()
            ),
            Section(
                "Fig. 10: all models",
                "The paper gives these only as plots, so its order of the models stands "
                "beside ours. "
                "Our default recipe has its own loss, and so no RMSE.",
                [
                    ["Model", "Paper's rank", *columns, "RMSE", "Learning rate"],
                    *(
                        [
                            label,
                            ranks.get(label, "-"),
                            *found.cells(label, [*map(str.lower, columns), "rmse"]),
                            str(found.setting(label, "lr")),
                        ]
                        for label in everyone
                    ),
                ],
                [*over_n.values()],
            ),
            Section(
                "Fig. 8: l and k_max",
                "The paper finds l = 5 and k_max = 3 best.",
                [
                    ["l", "k_max", *header],
                    *(
                        [str(hops), str(rings), *found.cells(label, errors)]
                        for (hops, rings), label in _GRID.items()
                    ),
                ],
            ),
            Section(
                "Fig. 9: convergence",
                "IMGC-GNN's first seed. The paper says that it converges after 10 epochs.",
                plots=[
                    Plot(
                        "Epoch",
                        name.upper(),
                        {part: [epochs, curve[f"{part}_{name}"]] for part in ("train", "valid")},
                    )
                    for name in ("mae", "rmse")
                    if curve
                ],
            ),
            Section(
                "Fig. 11: sparse data",
                "Each user keeps at most this many training records. The paper has IMGC-GNN best "
                "at every level.",
                across((*_SPARSE,)),
            ),
            Section(
                "Fig. 12: cold start",
                "A tenth of the users, or of the items, are withheld from training and all their "
                "events are "
                "the test. Withheld items are ranked among themselves. The paper has IMGC-GNN "
                "best at both.",
                across(_COLD),
            ),
            Section(
                "Fig. 13 to 15: ablations",
                "-Imp has no implicit relations, -Dom no explicit ones, and -Int no interaction "
                "tower. The "
                "paper has each worse than the whole model.",
                [
                    ["Model", *header],
                    *([label, *found.cells(label, errors)] for label in (OURS, *_ABLATIONS)),
                ],
            ),
        ]

    @staticmethod
    def claims(found: Reproduction) -> list[Claim]:
        def ranks(text: str, winners: tuple[str, ...], losers: tuple[str, ...]) -> Claim:
            return found.ahead(text, winners, losers, "f1")

        return [
            ranks("IMGC-GNN ranks better than all seven baselines", (OURS,), BASELINES),
            ranks("GGRM is the best baseline", ("GGRM",), BASELINES[:-1]),
            ranks("MF is the worst", BASELINES[1:], ("MF",)),
            found.ahead(
                "l = 5 and k_max = 3 are best",
                [OURS],
                [x for x in _GRID.values() if x != OURS],
                "rmse",
            ),
            _converges(found),
            *(
                found.ahead(
                    f"It has the least error with {form}", [OURS], BASELINES, "rmse", (form, form)
                )
                for form in (*_SPARSE, *_COLD)
            ),
            ranks("Implicit relations help", (OURS,), ("-Imp",)),
            ranks("Explicit relations help", (OURS,), ("-Dom",)),
            ranks("The interaction tower helps", (OURS,), ("-Int",)),
            ranks("Control: it beats each user's most used items", (OURS,), (COUNTING,)),
        ]


def _only_its_items(events: Events) -> Events:
    """A listed item without events would be drawn as a zero: too easy, and unfair to it if cold."""
    if (table := events.item_attributes) is None:
        return events
    used = np.isin(events.names.items.codes(table.ids.keys), events.log.item)
    return replace(events, item_attributes=table.take(np.flatnonzero(used)))


def _convergence(found: Reproduction) -> dict[str, list[float]]:
    """Each error at each checkpoint of IMGC-GNN's first seed, and the epochs.

    Empty if not known.
    """
    errors = found.runs.get((WHOLE, OURS), [{"fit": {}}])[0]["fit"].get("errors")
    if not errors:
        return {}
    step, last = (found.setting(OURS, name) for name in ("check_every", "epochs"))
    epochs = [min(step * n, last) for n in range(1, len(errors) + 1)]
    return {"epoch": epochs} | {name: [each[name] for each in errors] for name in errors[0]}


def _converges(found: Reproduction) -> Claim:
    text, curve = "It converges within 10 epochs", _convergence(found)
    early = [
        error
        for epoch, error in zip(curve.get("epoch", []), curve.get("valid_rmse", []), strict=True)
        if epoch <= 10
    ]
    if not early or found.setting(OURS, "epochs") <= 10:
        return Claim(text, UNTESTED, "That needs validation errors from before and after epoch 10.")
    best = min(curve["valid_rmse"])
    last = curve["epoch"][-1]
    evidence = f"Least validation RMSE: {min(early):.4f} within 10 epochs, {best:.4f} in all {last}"
    return Claim(text, HOLDS if min(early) <= 1.02 * best else FAILS, evidence)
