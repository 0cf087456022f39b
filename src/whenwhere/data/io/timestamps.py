"""Reading a column of times as it is written, before any zone is applied."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from whenwhere.data.io.text import first_line
from whenwhere.data.layout import TIME_UNITS, Layout
from whenwhere.data.log import DAY, NO_OFFSET, NO_TIME, SECOND
from whenwhere.data.table import Column
from whenwhere.data.values import as_numbers, factorise, is_missing
from whenwhere.data.vocabulary import keys_of
from whenwhere.data.zones import fixed_offset
from whenwhere.errors import WhenwhereError
from whenwhere.util.arrays import Array
from whenwhere.util.forking import refuse_if_forked

LOCAL = NO_OFFSET  # the value is a reading of the local clock
INSTANT = NO_OFFSET + 1  # the value is in UTC, and says nothing of the local clock

_UNREADABLE = (
    "is not a time that can be read. Write times like 2027-01-04 08:30:00, or give their form with "
    "--time-format (in Python, time_format=), such as '%d.%m.%Y %H:%M'."
)
_SAMPLE = 100
_EXCEL_DAYS = (15_000, 80_000)  # 1941 to 2119
_EXCEL_1970 = 25_569
_LAST_SECOND = 9 * 10**9  # nanoseconds in 64 bits reach from 1684 to 2255 with room for offsets
_DAY_AND_MONTH = r"^(\d\d?)[-/.](\d\d?)[-/.]\d"
_YEAR_LAST = r"^[A-Za-z]{3} ([A-Za-z]{3}) +(\d\d?) ([\d:.]+)( \S+)? (\d{4})$"
_FORM = re.compile(
    r"(?P<weekday>(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[A-Za-z]{3,9})(?P<ab>[-/. ])(?P<b>\d\d?|[A-Za-z]{3,9})(?P<bc>[-/. ]|, )"
    r"(?P<c>\d{4}|\d\d?)"
    r"(?:(?P<gap>T|,? +)\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?(?P<half> ?[AaPp][Mm])?"
    r"(?P<zone> ?(?:Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?))?)?"
)


class Timestamps(NamedTuple):
    value: Array  # nanoseconds since 1970: on the local clock where `offset` is LOCAL, else in UTC
    offset: Array  # seconds east of UTC as written, LOCAL or INSTANT
    zone: str | None = None  # the zone of a typed column
    date_order: str | None = None
    number_times: str | None = None  # see `Layout`


def read_timestamps(column: Column, layout: Layout) -> Timestamps:
    """Empty cells give NO_TIME. An inherited date order yields to what the column proves."""
    refuse_if_forked()
    values = column.values
    if values.dtype in (pl.Datetime, pl.Date):
        zone = getattr(values.dtype, "time_zone", None)
        column.refuse(
            values.dt.epoch("s").abs() > _LAST_SECOND, "is outside the years 1685 to 2254."
        )
        value = values.dt.epoch("ns").fill_null(NO_TIME).to_numpy()
        return Timestamps(value, np.full(len(value), INSTANT if zone else LOCAL, np.int32), zone)
    if values.dtype.is_nested() or values.dtype in (pl.Time, pl.Duration, pl.Boolean):
        column.refuse(values.is_not_null(), _UNREADABLE)
    if layout.time_format is not None and layout.time_format not in TIME_UNITS:
        return _from_pattern(column, layout)
    if values.dtype.is_numeric() or _mostly_numbers(keys_of(values)):
        return _from_numbers(column, layout)
    return _from_text(column, layout.date_order, layout.inherited)


def _mostly_numbers(text: pl.Series) -> bool:
    """The majority decides, so that a message blames a stray value and not all the others."""
    present = text.drop_nulls() if text.has_nulls() else text
    sample = present.gather_every(max(len(present) // _SAMPLE, 1))
    numbers = as_numbers(sample).count()
    return numbers > 0 and 2 * numbers > (~is_missing(sample)).sum()


def _from_pattern(column: Column, layout: Layout) -> Timestamps:
    """Times in the given format. Updates and requests may also use the forms found unaided."""
    text = keys_of(column.values).str.strip_chars().replace("", None)
    # Python's %f is the digits after a mark, and Polars' %.f includes the point.
    pattern = (
        re.sub("[.,]%f", "%.f", str(layout.time_format)).replace("%f", "%6f").replace("%:z", "%z")
    )
    cells = text.str.replace(r"(:\d\d),(\d)", "$1.$2") if ",%f" in str(layout.time_format) else text
    if re.search("%[HI]", pattern) and "%M" not in pattern:  # Polars wants both or neither
        pattern, cells = f"{pattern} %M", cells + " 00"
    try:
        if "%Z" in pattern:
            raise ValueError("a zone's abbreviation is ambiguous, so write it out and give --tz")
        times = cells.str.to_datetime(pattern.replace("%z", "%#z"), time_unit="us", strict=False)
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise WhenwhereError(
            f"The time format {layout.time_format!r} cannot be used: {first_line(error)}"
        ) from error
    micro = times.to_physical()
    fits = (micro.abs() < _LAST_SECOND * 10**6).fill_null(False).to_numpy()
    value = np.where(fits, micro.fill_null(0).to_numpy() * 1000, NO_TIME)
    offset = np.full(len(value), INSTANT if "%s" in pattern else LOCAL, np.int32)
    if "%z" in pattern:
        ending = "$" if pattern.endswith("%z") else r"(?:[\s\]]|$)"
        codes, zones = factorise(text.str.extract(rf"(Z|[+-]\d\d(?::?\d\d)?){ending}"))
        offset = np.array([*(fixed_offset(zone) or 0 for zone in zones), INSTANT], np.int32)[codes]
    if (unread := text.is_not_null().to_numpy() & ~fits).any():
        if not layout.inherited:
            column.refuse(unread, f"does not fit the --time-format {layout.time_format!r}.")
        rest = column._replace(values=text.set(pl.Series(fits), None).alias(column.values.name))
        others = read_timestamps(rest, replace(layout, time_format=None))
        value, offset = np.where(fits, value, others.value), np.where(fits, offset, others.offset)
    return Timestamps(value, offset)


def _number_form(low: float, high: float, earlier: str | None) -> str:
    """What numbers from `low` to `high` are. In doubt, the earlier log decides."""
    if earlier == "counter":
        return "epoch"
    if earlier == "excel" and low > 0 and high < _EXCEL_1970 + _LAST_SECOND // 86400:
        return "excel"
    if earlier != "epoch" and _EXCEL_DAYS[0] <= low and high <= _EXCEL_DAYS[1]:
        return "excel"
    compact = any(19e6 * scale < low and high < 21e6 * scale for scale in (1, 1e6))
    return "compact" if compact else "epoch"


def _from_numbers(column: Column, layout: Layout) -> Timestamps:
    values = column.values
    if values.dtype == pl.String:
        values = values.str.strip_chars().replace("", None)
    numbers = as_numbers(values)
    blank = numbers.is_null()
    if not values.dtype.is_numeric():
        column.refuse(blank & values.is_not_null(), _UNREADABLE)
    column.refuse(numbers.abs() > _LAST_SECOND * 1e9, _UNREADABLE)
    number = numbers.fill_null(0).to_numpy()
    low, high = numbers.drop_nulls().to_numpy().min(initial=np.inf), number.max(initial=0)
    offset, form = LOCAL, _number_form(low, high, layout.number_times)
    if layout.time_format is not None:
        form = "excel" if layout.time_format == "excel" else "epoch"
    if form == "excel":
        column.refuse((numbers - _EXCEL_1970).abs() > _LAST_SECOND / 86400, _UNREADABLE)
        value = np.rint((number - _EXCEL_1970) * (DAY / 10**6)).astype(np.int64) * 10**6
    elif form == "compact":
        digits = numbers.cast(pl.Int64).cast(pl.String).str.pad_end(14, "0")
        times = digits.str.to_datetime("%Y%m%d%H%M%S", time_unit="ns", strict=False)
        column.refuse(times.is_null() & ~blank, _UNREADABLE)
        value = times.to_physical().fill_null(0).to_numpy()
    else:
        size = np.abs(number)
        unit = np.select([size < 1e11, size < 1e14, size < 1e17], [SECOND, 10**6, 10**3], 1)
        if layout.time_format is not None:
            unit.fill(TIME_UNITS[layout.time_format])
        column.refuse(size * unit > _LAST_SECOND * 1e9, _UNREADABLE)
        value, offset = _scaled(values, number, unit), INSTANT
    return Timestamps(
        np.where(blank.to_numpy(), NO_TIME, value),
        np.full(len(value), offset, np.int32),
        number_times=None if form == "compact" or blank.all() else form,
    )


def _scaled(values: pl.Series, number: Array, unit: Array) -> Array:
    """`values * unit` without the rounding of floats, which hold only 16 digits."""
    whole = values.cast(pl.Int64, strict=False)
    if (
        not values.dtype.is_float()
        and not values.dtype.is_decimal()
        and whole.count() == values.count()
    ):
        return np.asarray(whole.fill_null(0).to_numpy() * unit)
    text = values.cast(pl.String).str.replace(",", ".", literal=True)
    parts = text.str.extract_groups(r"^(\d+)(?:\.(\d*))?$").struct.unnest()
    whole = parts.to_series(0).cast(pl.Int64, strict=False)
    billionths = parts.to_series(1).fill_null("").str.pad_end(9, "0").str.head(9).cast(pl.Int64)
    exact = whole.fill_null(0).to_numpy() * unit + billionths.to_numpy() * unit // SECOND
    return np.where(whole.is_null().to_numpy(), np.rint(number * unit).astype(np.int64), exact)


def _from_text(column: Column, date_order: str | None, order_is_hint: bool) -> Timestamps:
    """Take the form of the first unread value, read all that share it, and repeat."""
    text = keys_of(column.values)
    form = _FORM.fullmatch(text[0] or "") if len(text) else None
    if form is not None and len(form["a"]) == 4:  # most logs have one form, with the year first
        value, offset, done = _read_form(text, form, date_order)
        if done.all():
            return Timestamps(value, offset, None, date_order)
        value, offset = np.where(done, value, NO_TIME), np.where(done, offset, np.int32(LOCAL))
        text = text.set(pl.Series(done), None)
    else:
        value, offset = np.full(len(text), NO_TIME), np.full(len(text), LOCAL, np.int32)
    rows = np.flatnonzero(text.is_not_null().to_numpy())
    rest, tidied = text.drop_nulls(), False
    while len(rest):
        form = _FORM.fullmatch(rest[0])
        if not tidied and (form is None or len(form["a"]) < 4):
            rest = rest.str.normalize("NFKC").str.strip_chars()
            rest = rest.str.replace(_YEAR_LAST, "$2 $1 $5 $3$4")
            rows, rest, tidied = rows[(rest != "").to_numpy()], rest.filter(rest != ""), True
            if date_order is None or order_is_hint:
                date_order = _proven_order(column, rest, rows, date_order)
            continue
        done = np.zeros(len(rest), bool)
        if form is not None:
            clock, ahead, done = _read_form(rest, form, date_order)
            value[rows[done]], offset[rows[done]] = clock[done], ahead[done]
        if not done[0]:
            column.refuse(np.arange(len(text)) == rows[0], _UNREADABLE)
        rows, rest = rows[~done], rest.filter(~done)
    return Timestamps(value, offset, None, date_order)


def _proven_order(column: Column, text: pl.Series, rows: Array, hint: str | None) -> str | None:
    groups = text.str.extract_groups(_DAY_AND_MONTH).struct.unnest()
    first, second = (part.cast(pl.Int32) for part in groups)
    proofs = {order for order, day in (("dmy", first), ("mdy", second)) if (day > 12).any()}
    if len(proofs) == 1:
        return proofs.pop()
    marked = np.zeros(len(column.values), bool)
    if proofs:
        marked[rows] = (second > 12).fill_null(False).to_numpy()
        column.refuse(
            marked, "has the month first, but other rows have the day first. Use one order."
        )
    if hint is None:
        marked[rows] = (first != second).fill_null(False).to_numpy()
        column.refuse(
            marked,
            "could have the day or the month first, and no row proves which. Say so with "
            "--date-order dmy or mdy (in Python, date_order=).",
        )
    return hint


def _read_form(
    text: pl.Series, form: re.Match[str], order: str | None
) -> tuple[Array, Array, Array]:
    """Values, offsets, and which rows have this form."""
    year = "%Y" if len(form["c"]) == 4 else "%y"
    if form["a"].isalpha():
        date = ["%B", "%d", year]
    elif len(form["a"]) == 4:
        date = ["%Y", "%B" if form["b"].isalpha() else "%m", "%d"]
    elif form["b"].isalpha():
        date = ["%d", "%B", year]
    else:
        date = ["%m", "%d", year] if order == "mdy" else ["%d", "%m", year]
    pattern = re.sub("[A-Za-z]+", "%A", form["weekday"] or "")
    pattern += date[0] + form["ab"] + date[1] + form["bc"] + date[2]
    if form["gap"]:
        pattern += form["gap"] + ("%I:%M" if form["half"] else "%H:%M")
        pattern += ":%S" * bool(form["seconds"]) + "%.f" * bool(form["fraction"])
        pattern += form["half"][:-2] + "%p" if form["half"] else ""
    offset = np.full(len(text), LOCAL, np.int32)
    fits = np.ones(len(text), bool)
    if form["zone"] == "Z":  # the commonest by far, and cheaper as a literal
        pattern += "Z"
        offset[:] = 0
    elif form["zone"]:
        codes, zones = factorise(text.str.tail(len(form["zone"])))
        known = [LOCAL if (found := fixed_offset(zone)) is None else found for zone in zones]
        offset = np.array([*known, LOCAL], np.int32)[codes]
        text, fits = text.str.head(-len(form["zone"])), offset != LOCAL
    # Microseconds reach far enough to show a year that nanoseconds would wrap around.
    times = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False).to_physical()
    fits &= (times.abs() < _LAST_SECOND * 10**6).fill_null(False).to_numpy()
    clock = times.fill_null(0).to_numpy() * 1000
    if form["fraction"] and text.str.contains(r"\.\d{7}").any():
        finer = text.str.extract(r"\.\d{6}(\d{1,3})").str.pad_end(3, "0").cast(pl.Int64)
        clock += finer.fill_null(0).to_numpy()
    return clock - offset.astype(np.int64) * SECOND if form["zone"] else clock, offset, fits
