"""The `where` argument: conditions on item attributes, and the items that meet them."""

import math
import operator
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from whenwhere.data.labels import Attribute, Labels
from whenwhere.data.values import is_missing
from whenwhere.data.vocabulary import key_of
from whenwhere.data.zones import zone_named
from whenwhere.errors import WhenwhereError
from whenwhere.inference.arguments import id_list
from whenwhere.inference.attribute_index import BOOLEANS, AttributeIndex, Reading
from whenwhere.util.arrays import Array

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
OPERATORS = ("=", "!=", *_ORDERS)
# Wider than the operators, so that `==` or `~=` is refused and never read as part of a name.
_OPERATOR = re.compile(r"[~^*:&|?]?[=!<>][=!<>~]*")
MAX_CONDITIONS = 50
_REMEMBERED = 64  # filters, whose matches are kept until an item changes
_EPOCH = datetime(1970, 1, 1)


class Condition(NamedTuple):
    name: str
    operator: str
    values: list[Any]  # with `=` and `!=`, alternatives; otherwise there is one


def failing(labels: Labels, where: Any, zone: str | None, n_items: int) -> Array:
    """Marks the items that fail a condition. Do not write to the result.

    `zone` is that of any date or time without an offset.
    """
    conditions = conditions_in(where, labels)
    if len(conditions) > MAX_CONDITIONS:
        raise WhenwhereError(
            f"where may hold {MAX_CONDITIONS} conditions. Alternatives count as one."
        )
    return _failing(labels, conditions, zone, n_items)


def _failing(labels: Labels, conditions: list[Condition], zone: str | None, n_items: int) -> Array:
    """Each condition is remembered by itself too, since filters often differ in one alone."""
    key = (repr(conditions), n_items)
    marks = labels.matches.pop(key, None)
    if marks is None and len(conditions) == 1:
        marks = _matching(labels.named(conditions[0].name), conditions[0], zone, n_items)
        if conditions[0].operator != "!=":
            np.logical_not(marks, out=marks)
    elif marks is None:
        each = [_failing(labels, [condition], zone, n_items) for condition in conditions]
        marks = reduce(operator.or_, each) if each else np.zeros(n_items, bool)
    if "'now'" not in key[0].lower():
        labels.matches[key] = marks  # last in the dict, as the most recently used
        if len(labels.matches) > _REMEMBERED:
            del labels.matches[next(iter(labels.matches))]
    return marks


def conditions_in(where: Any, labels: Labels) -> list[Condition]:
    """The conditions that must all hold. Several `=` on one attribute become one."""
    if isinstance(where, Mapping):
        for name in where:
            if _OPERATOR.search(str(name)) and name not in labels.titles:
                raise WhenwhereError(
                    f"The key {name!r} of where holds an operator. A dict tests only equality, so "
                    "give conditions as a list, such as ['price<=5']."
                )
        return [Condition(name, "=", id_list(values)) for name, values in where.items()]
    conditions, equal = [], dict[tuple[str, str], Condition]()
    for text in id_list(where):
        name, sign, value = _split(text)
        if sign in _ORDERS:
            conditions.append(Condition(name, sign, [value]))
        else:
            title = labels.named(name).title
            equal.setdefault((title, sign), Condition(title, sign, [])).values.append(value)
    return [*conditions, *equal.values()]


def _split(text: object) -> tuple[str, str, str]:
    found = _OPERATOR.search(text) if isinstance(text, str) else None
    if found is None:
        raise WhenwhereError(
            f"where takes conditions such as 'price<=5', or a dict, and {text!r} is neither. The "
            f"operators are {' '.join(OPERATORS)}."
        )
    name, value = found.string[: found.start()].strip(), found.string[found.end() :].strip()
    if found[0] not in OPERATORS:
        raise WhenwhereError(
            f"Unknown operator {found[0]!r} in {text!r}. Choose from: {' '.join(OPERATORS)}. If "
            "the value itself starts with such a sign, put a space before it."
        )
    if not value:
        raise WhenwhereError(f"The condition {text!r} has no value.")
    return name, found[0], value


def _matching(attribute: Attribute, condition: Condition, zone: str | None, n_items: int) -> Array:
    """Marks the items with a value that passes. For `!=`, those with a value that is equal."""
    order = _ORDERS.get(condition.operator)
    reading = _reading(attribute, ordered=order is not None)
    if reading == "text":
        words = [_word(attribute, value) for value in condition.values]
        if order is None:
            return _having(attribute, words, n_items)
        return _in_alphabetical_order(attribute, condition, n_items)
    index = AttributeIndex.of(attribute, reading)
    if reading == "number":
        numbers = [_number(attribute, index, value, n_items) for value in condition.values]
        if order is not None:
            with np.errstate(over="ignore"):  # a huge bound, in 32 bits
                return index.where(lambda keys: order(keys, numbers[0]), n_items)
        if any(abs(number) >= 2**53 for number in numbers):  # where neighbours round alike
            return _having(attribute, [*map(key_of, condition.values)], n_items)
        return index.among(numbers, n_items)
    place = zone_named(zone or "UTC")
    marks = np.zeros(n_items, bool)
    for value in condition.values:
        marks |= _in_span(
            index, condition.operator, _span(attribute, value, reading, place), n_items
        )
    return marks


def _value_type(attribute: Attribute) -> Any:
    dtype = attribute.dtype
    return dtype.inner if isinstance(dtype, pl.List) else dtype


def _reading(attribute: Attribute, ordered: bool) -> Reading:
    dtype = _value_type(attribute)
    if dtype.is_numeric() or dtype == pl.Boolean:
        return "number"
    if dtype in (pl.Date, pl.Datetime):
        return "instant" if getattr(dtype, "time_zone", None) else "local"
    if ordered and dtype == pl.String:
        # One price written as "on request" must not put all the others in alphabetical order.
        described = AttributeIndex.of(attribute, "text").size
        readings: tuple[Reading, ...] = ("number", "local", "instant")
        for reading in readings:
            if 2 * AttributeIndex.of(attribute, reading).size >= max(described, 1):
                return reading
    return "text"


def _wrong_type(attribute: Attribute, holds: str, value: object) -> WhenwhereError:
    return WhenwhereError(
        f"The attribute {attribute.title!r} holds {holds}, so where cannot compare it with "
        f"{repr(value)[:80]}."
    )


def _word(attribute: Attribute, value: Any) -> str:
    if not isinstance(value, str | int | float | date | time | Decimal | np.generic):
        raise _wrong_type(attribute, "text", value)
    word = key_of(value.item() if isinstance(value, np.generic) else value)
    return BOOLEANS.get(word.strip().lower(), word)


def _having(attribute: Attribute, words: list[str], n_items: int) -> Array:
    index = AttributeIndex.of(attribute, "text")
    return index.among(index.words.codes(words).tolist(), n_items)


def _in_alphabetical_order(attribute: Attribute, condition: Condition, n_items: int) -> Array:
    bound = unicodedata.normalize("NFC", condition.values[0])
    if _value_type(attribute) != pl.String:
        raise _wrong_type(attribute, "values that have no order", bound)
    if re.fullmatch(r"-?\d*\.?\d+|\d{4}-\d\d-\d\d.*", bound):
        raise _wrong_type(attribute, "text", bound)
    cells = pl.DataFrame({"text": attribute.given(np.arange(n_items))}).with_row_index("item")
    cells = cells.explode("text") if attribute.dtype == pl.List else cells
    passes = _ORDERS[condition.operator](cells["text"], bound) & ~is_missing(cells["text"])
    marks = np.zeros(n_items, bool)
    marks[cells.filter(passes)["item"].to_numpy()] = True
    return marks


def _number(attribute: Attribute, index: AttributeIndex, value: Any, n_items: int) -> float:
    """A number, or 0 or 1 for a boolean."""
    is_boolean = _value_type(attribute) == pl.Boolean
    if word := BOOLEANS.get(str(value).strip().lower()):
        # A column of 0 and 1 is how many databases export booleans.
        if is_boolean or not index.where(lambda keys: abs(keys * (keys - 1)) > 0, n_items).any():
            return float(word == "true")
    else:
        with suppress(TypeError, ValueError, OverflowError):
            number = float(value)
            if number in (0, 1) or not (is_boolean or math.isnan(number)):
                return number
    raise _wrong_type(attribute, "true or false" if is_boolean else "numbers", value)


def _span(attribute: Attribute, value: Any, reading: Reading, zone: tzinfo) -> tuple[float, float]:
    """The first and last microsecond that a date or time stands for. A date is its whole day."""
    when = value.astype("datetime64[us]").item() if isinstance(value, np.datetime64) else value
    try:
        if isinstance(when, str):
            text = when.strip()
            read = date if len(text) == len("2027-01-04") else datetime
            is_now = text.lower() == "now"
            when = datetime.now(UTC) if is_now else read.fromisoformat(text)
        if isinstance(when, datetime):
            ends = [when, when]
        else:
            ends = [datetime.combine(when, time.min), datetime.combine(when, time.max)]
        clock = UTC if reading == "instant" else zone
        first, last = (
            (end.replace(tzinfo=end.tzinfo or zone).astimezone(clock).replace(tzinfo=None) - _EPOCH)
            / timedelta(microseconds=1)
            for end in ends
        )
    except (TypeError, ValueError, OverflowError):
        raise _wrong_type(attribute, "dates such as 2027-01-04", value) from None
    if attribute.dtype == pl.Date:  # it is kept as its midnight, and stands for its whole day too
        first -= first % (86_400 * 10**6)
    return first, last


def _in_span(index: AttributeIndex, sign: str, span: tuple[float, float], n_items: int) -> Array:
    first, last = span
    if sign not in _ORDERS:
        return index.where(lambda keys: (keys >= first) & (keys <= last), n_items)
    return index.where(
        lambda keys: _ORDERS[sign](keys, last if sign in ("<=", ">") else first), n_items
    )
