"""Users who are withheld from training and folded in by `update`, against the same users trained
on.
"""

import numpy as np
from sets import arguments, parts, show

import whenwhere as ww

args = arguments(__doc__, set="movielens-1m", models="lightgcn,ta-gccf,auto")
train, valid, test = parts(args.data / args.set)
withheld = {key for key in train.names.users.keys if int(key) % 10 == 0}


def theirs(events):
    return np.array([key in withheld for key in events.names.users.keys])[events.log.user]


for name in args.models.split(","):
    folded = ww.fit(train.take(~theirs(train)), name, valid=valid)
    folded.update(train.take(theirs(train)))
    scores = [
        ww.evaluate(recommender, test.take(theirs(test)), deny=valid).metrics["ndcg"]
        for recommender in (folded, ww.fit(train, name, valid=valid))
    ]
    show(model=name, folded=scores[0], trained=scores[1], share=scores[0] / scores[1])
