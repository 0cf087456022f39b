"""Fitting and ranking beside implicit's ALS. With --tune, a search of its settings instead."""

import itertools
import json

import implicit
import numpy as np
from race import matrix
from sets import arguments, coded, median_ms, parts, show, timed, whole
from threadpoolctl import threadpool_limits

import whenwhere as ww
from whenwhere.data.log import Log
from whenwhere.experiments.costs import request_ms
from whenwhere.inference.scorers.vectors import Vectors
from whenwhere.metrics.ground_truth import GroundTruth

# Factors, regularization and alpha: the best that --tune found on a tenth of the training events.
TUNED = {"gowalla": (256, 30, 30), "yelp2018": (256, 100, 30), "movielens-1m": (64, 60, 6)}


def fit_als(pairs, shape, *settings):
    with threadpool_limits(1, "blas"):  # as implicit asks: it has threads of its own
        als = implicit.als.AlternatingLeastSquares(*settings, random_state=0, use_gpu=False)
        return als, timed(als.fit, matrix(pairs, shape).astype(np.float32), show_progress=False)[1]


def lists_of(als, masked):
    """With one BLAS thread or all, whichever is faster for it."""
    runs = []
    for threads in (1, None):
        with threadpool_limits(threads, "blas"):
            runs.append(timed(als.recommend, np.arange(masked.shape[0]), masked, 20))
    return runs[0][0][0], min(seconds for _, seconds in runs)


def one_request_ms(als, masked):
    times = []
    for threads in (1, None):
        with threadpool_limits(threads, "blas"):
            times.append(
                median_ms(lambda user: als.recommend(user, masked[user], 20), range(0, 6000, 6))
            )
    return min(times)


def quality(lists, pairs):
    ground_truth = GroundTruth.of(Log.of(pairs.shape[1], user=pairs[0], item=pairs[1]), "user")
    grades = ground_truth.grade(lists[ground_truth.asked.user], 20)
    return {name: grades[name].mean() for name in ("recall", "ndcg")}


def tune(name, split):
    held = np.random.default_rng(0).random(split["train"].shape[1]) < 0.1
    kept, shape = split["train"][:, ~held], split["shape"]
    for settings in itertools.product(*json.loads(args.tune)):
        lists = fit_als(kept, shape, *settings)[0].recommend(
            np.arange(shape[0]), matrix(kept, shape), 20
        )[0]
        show(set=name, settings=settings, **quality(lists, split["train"][:, held]))


def fit_and_rank(name, split, masked):
    als, fit = fit_als(split["train"], split["shape"], *TUNED[name])
    lists, rank = lists_of(als, masked)
    ms = one_request_ms(als, masked)
    show(
        set=name, who="als", **quality(lists, split["test"]), fit_s=fit, rank_s=rank, request_ms=ms
    )
    train, valid, test = parts(args.data / name)
    for model in (ww.configure("ease"), ww.configure("svd-gcn")):
        ours, our_fit = timed(ww.fit, train, model)
        our_rank = timed(ours.recommend_many, ours.users, 20, deny=valid)[1]
        metrics = ww.evaluate(ours, test, deny=valid).metrics
        figures = {
            "recall": metrics["recall"],
            "ndcg": metrics["ndcg"],
            "fit_s": our_fit,
            "rank_s": our_rank,
        }
        show(set=name, who=model.label(), **figures, sooner=(fit + rank) / (our_fit + our_rank))
    return fit, ms


def same_vectors(data, split, masked):
    """Both libraries rank from the same 64-wide vectors: ALS's, and then LightGCN's."""
    als, _ = fit_als(split["train"], split["shape"], 64, *TUNED["gowalla"][1:])
    ours = ww.fit(
        parts(args.data / "gowalla")[0],
        "lightgcn",
        settings={"dim": 64, "epochs": 20, "patience": 0},
    )
    trained = ours.fitted.scorer
    vectors = {
        "als": (als.user_factors, als.item_factors),
        "lightgcn": (trained.users, trained.items),
    }
    for whose, (als.user_factors, als.item_factors) in vectors.items():
        ours.fitted.scorer = Vectors.trained_on(data.log, als.user_factors, als.item_factors)
        ours.fitted.scorer.attach(trained.history)
        lists, theirs = lists_of(als, masked)
        table, seconds = timed(ours.recommend_many, ours.users, 20)
        same = (table["item"] == ours.items.gather(lists.ravel())).mean()
        show(
            vectors=whose,
            same_places=same,
            all_s=seconds,
            implicit_s=theirs,
            times=theirs / seconds,
        )
        theirs, ms = (
            one_request_ms(als, masked),
            median_ms(lambda user: ours.recommend(user, 20), ours.users[:6000:6]),
        )
        show(vectors=whose, request_ms=ms, implicit_ms=theirs, times=theirs / ms)


args = arguments(__doc__, sets=",".join(TUNED), tune=None, parts="fit,vectors,auto")
small = ww.generate(5000, 100, 200).events  # loads the compiled code
for model, settings in (("ease", {"exact_up_to": 0}), ("ease", {}), ("svd-gcn", {})):
    ww.fit(small, model, settings=settings)
for name in args.sets.split(","):
    data, split = coded(args.data / name)
    masked = matrix(split["masked"], split["shape"]).astype(np.float32)
    if args.tune:
        tune(name, split)
        continue
    if name == "gowalla" and "vectors" in args.parts:
        same_vectors(data, split, masked)
    if "fit" not in args.parts:
        continue
    als_fit, als_ms = fit_and_rank(name, split, masked)
    if name == "gowalla" and "auto" in args.parts:
        ww.fit(small)
        train, _, test = ww.split(whole(args.data / "foursquare-nyc"), valid=0, test=0.2)
        auto, fit = timed(ww.fit, train)
        ms = np.median([request_ms(auto, test.take(np.arange(n, len(test), 9))) for n in range(9)])
        show(
            who="auto on foursquare-nyc",
            fit_s=fit,
            to_als=fit / als_fit,
            request_ms=ms,
            request_to_als=ms / als_ms,
        )
