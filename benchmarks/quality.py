"""A model's quality on one set: on its fixed split if it has one, else by replaying its last
fifth.
"""

import json

from sets import arguments, find, parts, show, timed, whole

import whenwhere as ww
from whenwhere.experiments.costs import peak_gib

args = arguments(
    __doc__, set="foursquare-nyc", model="auto", settings="{}", per="replay", requests=5000
)
folder, settings = args.data / args.set, json.loads(args.settings)
if find(folder, "train"):
    train, valid, test = parts(folder)
    recommender, seconds = timed(ww.fit, train, args.model, settings=settings, valid=valid)
    metrics = ww.evaluate(recommender, test, repeats=False, deny=valid).metrics
    figures = {"recall@20": metrics["recall"], "ndcg@20": metrics["ndcg"]}
else:
    train, _, test = ww.split(whole(folder), valid=0, test=0.2)
    recommender, seconds = timed(ww.fit, train, args.model, settings=settings)
    figures = {
        ("any" if repeats else "new") + "+place" * place: ww.evaluate(
            recommender,
            test,
            10,
            per=args.per,
            repeats=repeats,
            place=place,
            requests=args.requests,
        ).metrics["ndcg"]
        for repeats in sorted({False, recommender.repeats})
        for place in sorted({False, test.log.has_place})
    }
show(set=args.set, model=args.model, **figures, fit_s=seconds, peak_gib=peak_gib())
