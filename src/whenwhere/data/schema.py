"""What an event consists of. Reading, the log, the journal, HTTP and the flags all follow this.

To add a column, add a `Role` here, a field of the same name to `Log`, and a keyword to `read`.
This file imports no array library, so that the command's help is quick.
"""

from typing import Literal, NamedTuple


class Stored(NamedTuple):
    """One column of a `Log`."""

    name: str
    dtype: str
    blank: float  # its value where nothing is known


class Role(NamedTuple):
    """A part that a column of the user's table can play.

    The kind says how its cells are read and kept:
        id: any text or number, kept as a code in a vocabulary.
        category: likewise, but an event may lack it, and case does not matter.
        key: any text or number, kept only as a 64-bit hash.
        number: kept as it is.
        time, zone: together they give an instant and a local offset.
    """

    name: str
    kind: Literal["id", "category", "key", "number", "time", "zone"]
    meaning: str
    example: str | float
    usual_names: frozenset[str]  # found unaided, without regard to case or punctuation
    stored: Stored | None


def _names(names: str, with_or_without_id: str = "") -> frozenset[str]:
    nouns = with_or_without_id.split()
    return frozenset([*names.split(), *nouns, *(f"{noun}id" for noun in nouns)])


NO_TIME = -(2**63)
NO_OFFSET = -(2**31)  # the local clock is not known

ROLES = {
    role.name: role
    for role in (
        Role(
            "user",
            "id",
            "Who it was.",
            "u42",
            _names(
                "uid username reviewerid", "user customer visitor member client shopper household"
            ),
            Stored("user", "int32", -1),
        ),
        Role(
            "item",
            "id",
            "What they used.",
            "v7",
            _names(
                "iid sku asin stockcode placeid locationid artistid videoid",
                "item app product venue movie poi business track song article book game",
            ),
            Stored("item", "int32", -1),
        ),
        Role(
            "time",
            "time",
            "When it happened.",
            "2027-01-04T08:30:00-05:00",
            _names(
                "time timestamp date datetime ts eventtime eventdate eventtimestamp createdat "
                "utctime utctimestamp localtime checkintime invoicedate orderdate purchasedate "
                "unixtime unixreviewtime transactiontimestamp transactiondate"
            ),
            Stored("time", "int64", NO_TIME),
        ),
        Role(
            "lat",
            "number",
            "The latitude of the user.",
            40.75,
            _names("lat latitude"),
            Stored("lat", "float32", float("nan")),
        ),
        Role(
            "lon",
            "number",
            "The longitude of the user.",
            -73.99,
            _names("lon lng long longitude"),
            Stored("lon", "float32", float("nan")),
        ),
        Role(
            "count",
            "number",
            "A quantity, or a number of plays.",
            1,
            _names("count cnt counts plays playcount quantity qty"),
            Stored("weight", "float32", 1),
        ),
        Role(
            "rating",
            "number",
            "A rating, by which rows can be left out.",
            4,
            _names("rating stars overall"),
            None,
        ),
        Role(
            "tz",
            "zone",
            "The time zone or UTC offset of the user's clock.",
            "America/New_York",
            _names("tz timezone timezoneoffset tzoffset utcoffset"),
            Stored("offset", "int32", NO_OFFSET),
        ),
        Role(
            "id",
            "key",
            "The event's own id, such as an order number.",
            "order-1001",
            _names(""),
            Stored("id", "int64", 0),
        ),
        Role(
            "event",
            "category",
            "The event's type, such as view, cart or buy.",
            "buy",
            _names("eventtype event"),
            Stored("event", "int32", -1),
        ),
    )
}
STORED = {role.stored.name: role.stored for role in ROLES.values() if role.stored is not None}
CATEGORIES = [role.name for role in ROLES.values() if role.kind == "category"]
# Numbers that are kept under their own name. A position and a count have rules of their own.
PLAIN_NUMBERS = [
    role.name
    for role in ROLES.values()
    if role.kind == "number" and role.stored and role.name not in ("lat", "lon", "count")
]
