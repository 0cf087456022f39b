"""JSON Lines, and JSON lists of objects."""

import json
import re
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.io.frames import as_frame
from whenwhere.data.io.limits import check_memory
from whenwhere.data.table import MAX_COLUMNS, Table
from whenwhere.errors import WhenwhereError

# Also after a comment or a code fence, or in single quotes, so that the message is about JSON and
# not about commas.
_START = re.compile(rb"""\s*((#|//|```)[^\n]*\n\s*){0,5}((\[\s*)?\{\s*["']|\[\s*\]\s*$)""")
_MAX_BRACKETS = 200  # on a line that Polars reads, since deep nesting overflows its stack
_PYTHON_BYTES = 8  # that Python's objects take for each byte of JSON


def is_json(text: bytes) -> bool:
    return _START.match(text) is not None


def read_json(name: str, text: bytes) -> Table:
    is_list = re.match(rb"\s*\[", text) is not None
    frame = None if is_list else _read_fast(name, text)
    if frame is None:
        check_memory(name, _PYTHON_BYTES * len(text))
        frame = as_frame(_objects(name, text, is_list), name)
    return Table(name, frame, written=True, typed=True)


def _read_fast(name: str, text: bytes) -> pl.DataFrame | None:
    """The lines as Polars reads them, or None if they are too irregular for it."""
    check_memory(name, 2 * len(text))
    content = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(content == ord("\n"))
    brackets = np.flatnonzero((content | 0x20) == ord("{"))  # [ and { differ in that one bit
    if np.bincount(np.searchsorted(ends, brackets)).max() > _MAX_BRACKETS:
        return None
    try:
        schema = pl.scan_ndjson(text, infer_schema_length=None).collect_schema()
        # Objects whose keys are ids would make a column of each.
        if (columns := sum(map(_leaves, schema.values()))) > MAX_COLUMNS:
            return None
        check_memory(name, len(text), len(ends), columns)
        frame = pl.read_ndjson(text, schema=schema)
    except pl.exceptions.PolarsError:
        return None  # the slow way names the line
    return None if any(map(_is_rounded, frame)) else frame


def _leaves(kind: Any) -> int:
    if isinstance(kind, pl.Struct):
        return sum(_leaves(field.dtype) for field in kind.fields)
    return _leaves(kind.inner) if isinstance(kind, pl.List) else 1


def _is_rounded(column: pl.Series) -> bool:
    """Polars reads long ids beside fractions, and the very longest ones, as rounded floats."""
    if isinstance(column.dtype, pl.Struct):
        return any(_is_rounded(column.struct.field(name)) for name in column.struct.fields)
    if isinstance(column.dtype, pl.List):
        return _is_rounded(column.explode())
    return column.dtype.is_float() and (column.abs() >= 2**53).any()


def _objects(name: str, text: bytes, is_list: bool) -> list[Any]:
    rows: list[Any] = []
    record, line = text, 0
    try:
        if is_list or re.match(rb"\s*\{\s*\n.*\n\}\s*$", text, re.DOTALL):  # or spread over lines
            rows = json.loads(text) if is_list else [json.loads(text)]
        else:
            for line, record in enumerate(text.splitlines(), 1):  # noqa: B007
                rows += [json.loads(record)] if record.strip() else []
    except (ValueError, RecursionError) as error:
        place = f"row {line}" if line else f"line {getattr(error, 'lineno', 1)}"
        advice = "Write a list of objects, or one object on each line."
        if re.match(rb"[\s\[]*\{\s*'", record):
            advice = "It has single quotes, as Python prints a dict. Write it with json.dumps."
        raise WhenwhereError(
            f"{name}, {place} is not valid JSON, or is nested too deeply. {advice}"
        ) from error
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise WhenwhereError(f"{name}, row {number} is not a JSON object with named fields.")
    return rows
