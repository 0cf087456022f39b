"""The experiments of the TA-GCCF paper, and one control that it lacks."""

from dataclasses import replace

import numpy as np

from whenwhere.data.events import Events
from whenwhere.errors import WhenwhereError
from whenwhere.experiments.papers.findings import Claim, Paper, Reproduction, Section
from whenwhere.experiments.papers.plan import WHOLE, Entry
from whenwhere.experiments.protocol import Prepared, Protocol

OURS, SHUFFLED = "TA-GCCF", "times shuffled"
BASELINES = ("GC-MC", "NGCF", "DGCF", "LightGCN", "SGL", "SVD-GCN")
_DEPTHS = {"1 layer": 1, "2 layers": 2, "4 layers": 4}
_QUERIES = {"query layer 1": 1, "query layer 2": 2}
_ABLATIONS = {
    "-G": {"layer_attention": False},
    "-A": {"gru": False},
    "-L": {"gru": False, "layer_attention": False},
}
# Recall@20 and NDCG@20 as printed in the paper's Tables 2 to 4.
_SETS = ("MovieLens-1M", "Gowalla", "Yelp2018", "Amazon-Book")
_PUBLISHED = {
    "GC-MC": ".2691/.2603 .1632/.0919 .0965/.0482 .0908/.0467",
    "NGCF": ".2748/.2619 .1734/.1032 .1035/.0577 .0981/.0557",
    "DGCF": ".2786/.2624 .1831/.1074 .1141/.0649 .1132/.0649",
    "LightGCN": ".2804/.2631 .1983/.1161 .1168/.0658 .1210/.0692",
    "SGL": ".2857/.2655 .2088/.1231 .1294/.0745 .1337/.0781",
    "SVD-GCN": ".2891/.2671 .2131/.1286 .1337/.0781 .1398/.0842",
    OURS: ".2920/.2688 .2169/.1305 .1361/.0819 .1432/.0875",
    "1 layer": ".2847/.2621 .2082/.1261 .1222/.0738 .1349/.0801",
    "2 layers": ".2872/.2658 .2116/.1281 .1273/.0769 .1375/.0826",
    "4 layers": ".2887/.2671 .2128/.1294 .1331/.0792 .1391/.0848",
    "query layer 1": ".2901/.2659 .2152/.1273 .1338/.0791 .1402/.0841",
    "query layer 2": ".2907/.2673 .2157/.1287 .1346/.0803 .1417/.0855",
}


class TaGccfPaper(Paper):
    title = "TA-GCCF"
    method = (
        "Each (user, item) pair counts once, at its latest time. Each user's pairs were split "
        "80/10/10 "
        "at random, and the whole catalogue was ranked with training and validation items left out."
    )

    @staticmethod
    def entries() -> list[Entry]:
        recipe = {"dim": 64, "epochs": 150, "patience": 2}
        spectral = {"rank": 64, "balance": 0.0, "sweeps": 10}
        ours = Entry(OURS, "ta-gccf", recipe, {"layers": 3})
        return [
            *(
                Entry(label, label.lower(), spectral if label == "SVD-GCN" else recipe)
                for label in BASELINES
            ),
            ours,
            *(ours.variant(label, layers=depth) for label, depth in _DEPTHS.items()),
            *(ours.variant(label, **change) for label, change in _ABLATIONS.items()),
            *(ours.variant(label, query_layer=layer) for label, layer in _QUERIES.items()),
            ours.on(SHUFFLED),
        ]

    @staticmethod
    def prepare(events: Events) -> dict[str, Prepared]:
        log = events.log
        if not log.has_time:
            raise WhenwhereError(
                "TA-GCCF's study needs the time of each event, and this log has none. Name "
                "the column "
                "with --columns time=NAME (in Python, time=)."
            )
        rows = log.order()[::-1]
        latest = np.unique(
            log.user[rows].astype(np.int64) << 32 | log.item[rows], return_index=True
        )[1]
        whole = Protocol("random", per="user", repeats=False).prepare(events.take(rows[latest]))
        train = whole.train.log
        shuffled = train._replace(time=np.random.default_rng(0).permutation(train.time))
        return {WHOLE: whole, SHUFFLED: replace(whole, train=replace(whole.train, log=shuffled))}

    @staticmethod
    def sections(found: Reproduction) -> list[Section]:
        measures, header = ("recall", "ndcg"), ["Model", "Recall@20", "NDCG@20"]
        steps = found.setting(OURS, "steps")
        form = (
            "TA-GCCF has 3 layers and "
            f"{f'{steps} GRU steps per node' if steps else 'a GRU step per neighbour'}."
        )
        note = f"{form} The last four columns are the paper's Recall/NDCG on its own data."

        def beside_published(*labels: str) -> list[list[str]]:
            return [
                [*header, "Loss", "Learning rate", *_SETS],
                *(
                    [
                        label,
                        *found.cells(label, measures),
                        *(str(found.setting(label, name)) for name in ("loss", "lr")),
                        *_PUBLISHED[label].split(),
                    ]
                    for label in labels
                ),
            ]

        return [
            Section("Table 2: all models", note, beside_published(*BASELINES, OURS)),
            Section(
                "Table 3: layers", note, beside_published("1 layer", "2 layers", OURS, "4 layers")
            ),
            Section(
                "Fig. 3: ablations",
                f"{form} -G weighs layers equally, -A has no GRU, and -L has neither. The paper "
                "prints no "
                "numbers for these. The last row is our control: training times were dealt out "
                "at random.",
                [
                    header,
                    *([label, *found.cells(label, measures)] for label in (OURS, *_ABLATIONS)),
                    [SHUFFLED, *found.cells(OURS, measures, SHUFFLED)],
                ],
            ),
            Section("Table 4: query layer", note, beside_published(*_QUERIES, OURS)),
        ]

    @staticmethod
    def claims(found: Reproduction) -> list[Claim]:
        ahead = found.ahead
        return [
            ahead("TA-GCCF beats all six baselines", [OURS], BASELINES),
            ahead("TA-GCCF beats LightGCN", [OURS], ["LightGCN"]),
            ahead("SVD-GCN is the best baseline", ["SVD-GCN"], BASELINES[:-1]),
            ahead("Three layers are best", [OURS], [*_DEPTHS]),
            ahead("The GRU helps", [OURS], ["-A"]),
            ahead("Attention over layers helps", [OURS], ["-G"]),
            ahead("The GRU matters more than that attention", ["-G"], ["-A"]),
            ahead("Having neither is worst", [OURS, "-G", "-A"], ["-L"]),
            ahead("The last layer is the best query", [OURS], [*_QUERIES]),
            ahead("Control: true times beat shuffled ones", [OURS], [OURS], data=(WHOLE, SHUFFLED)),
        ]
