"""Why an item is in a list."""

from enum import IntEnum

POPULAR_THERE = 5  # different people who make an item popular near a place, in a context or lately


class Reason(IntEnum):
    POPULAR = 0
    UNUSED = 1
    USED = 2
    SIMILAR_USERS = 3
    SIMILAR_ITEMS = 4
    SIMILAR_ATTRIBUTES = 5
    DESCRIBED_USERS = 6
    OFTEN = 7
    RECENTLY = 8
    THIS_HOUR = 9
    HERE = 10
    HERE_THIS_HOUR = 11
    THIS_CONTEXT = 12
    POPULAR_HERE = 13
    POPULAR_IN_CONTEXT = 14
    TRENDING = 15
    NEARBY = 16
    FOLLOWS = 17
    NEAR_USUAL = 18
    BY_ATTRIBUTES = 19
    NOTICED = 20
    SIMILAR_TEXT = 21
    AVAILABLE = 22  # nothing more can truthfully be said
    # Twins of three of those, for items that fill a list when the model has too few.
    POPULAR_FILLER = 23
    UNUSED_FILLER = 24
    AVAILABLE_FILLER = 25


# For an item that is popular, that nobody has had, and that is neither.
BY_POPULARITY = (Reason.POPULAR, Reason.UNUSED, Reason.AVAILABLE)
FALLBACK_REASONS = (Reason.POPULAR_FILLER, Reason.UNUSED_FILLER, Reason.AVAILABLE_FILLER)

WORDS = {
    Reason.POPULAR: "popular",
    Reason.UNUSED: "not used by anyone yet",
    Reason.USED: "used before",
    Reason.SIMILAR_USERS: "people with similar habits",
    Reason.SIMILAR_ITEMS: "goes with items used before",
    Reason.SIMILAR_ATTRIBUTES: "like items used before",
    Reason.DESCRIBED_USERS: "people with a similar profile",
    Reason.OFTEN: "used often",
    Reason.RECENTLY: "used recently",
    Reason.THIS_HOUR: "often at this hour",
    Reason.HERE: "used here before",
    Reason.HERE_THIS_HOUR: "often here at this hour",
    Reason.THIS_CONTEXT: "used in this context before",
    Reason.POPULAR_HERE: "popular near here",
    Reason.POPULAR_IN_CONTEXT: "popular in this context",
    Reason.TRENDING: "popular lately",
    Reason.NEARBY: "nearby",
    Reason.FOLLOWS: "often follows the last item",
    Reason.NEAR_USUAL: "near usual places",
    Reason.BY_ATTRIBUTES: "new, and its attributes fit",
    Reason.NOTICED: "shown interest before",
    Reason.SIMILAR_TEXT: "described like recent items",
    Reason.AVAILABLE: "also available",
}
WORDS |= {Reason[f"{twin.name}_FILLER"]: WORDS[twin] for twin in BY_POPULARITY}
