"""`auto`: candidates from several sources, their features, and a learned ranker.

`model` fits it with the help of `training`, and `scorer` answers requests.
"""
