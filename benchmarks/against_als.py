"""`ease` and `auto` beside implicit's 256-factor ALS on Gowalla."""

import implicit
import numpy as np
from race import matrix
from sets import arguments, parts, show, timed, whole
from threadpoolctl import threadpool_limits

import whenwhere as ww
from whenwhere.experiment.costs import request_ms
from whenwhere.questions import Questions

args = arguments(__doc__, regularization=100.0, alpha=30.0)
train, _, test = parts(args.data / "gowalla")
shape = (len(train.names.users), len(train.names.items))
had = matrix(np.stack([train.log.user, train.log.item]), shape).astype(np.float32)

with threadpool_limits(1, "blas"):  # as implicit asks: it has threads of its own
    als = implicit.als.AlternatingLeastSquares(
        256, args.regularization, args.alpha, random_state=0, use_gpu=False
    )
    _, als_fit = timed(als.fit, had, show_progress=False)
questions = Questions.of(train.names.translate(test.log, test.names, absorb=False), "user")
(lists, _), als_rank = timed(als.recommend, np.arange(shape[0]), had, 20)
grades = questions.grade(lists[questions.moments.user], 20)
als_ms = 1000 * np.median([timed(als.recommend, user, had[user], 10)[1] for user in range(500)])
show(
    who="als",
    recall=grades["recall"].mean(),
    ndcg=grades["ndcg"].mean(),
    fit_s=als_fit,
    rank_s=als_rank,
    request_ms=als_ms,
)

small = ww.generate(
    5000, 100, 200
)  # loads the compiled code, which is compiled once per installation
ww.fit(small.events, "ease", settings={"exact_up_to": 0}).recommend("u1")
ease, fit = timed(ww.fit, train, "ease")
_, rank = timed(ease.recommend_many, ease.users, 20)
metrics = ww.evaluate(ease, test).metrics
show(
    who="ease",
    recall=metrics["recall"],
    ndcg=metrics["ndcg"],
    fit_s=fit,
    rank_s=rank,
    sooner=(als_fit + als_rank) / (fit + rank),
)

ww.fit(small.events).recommend("u1")
train, _, test = ww.split(whole(args.data / "foursquare-nyc"), valid=0, test=0.2)
auto, fit = timed(ww.fit, train)
ms = request_ms(auto, test)
show(
    who="auto on foursquare-nyc",
    fit_s=fit,
    fit_to_als=fit / als_fit,
    request_ms=ms,
    request_to_als=ms / als_ms,
)
