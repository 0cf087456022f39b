"""The scorer of `auto`: candidates from several sources, their features, and a learned ranker."""
