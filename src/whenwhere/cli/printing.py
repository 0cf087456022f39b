"""Results on standard output."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, time
from typing import TYPE_CHECKING, Any

from whenwhere.util.notes import printable

if TYPE_CHECKING:
    import polars as pl


def cell(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{printable(key)}: {cell(part)}" for key, part in value.items()) or "-"
    if isinstance(value, list):
        return ", ".join(map(cell, value)) or "-"
    return (
        "-" if value is None else f"{value:.4g}" if isinstance(value, float) else printable(value)
    )


def print_rows(rows: Iterable[Sequence[Any]]) -> None:
    from rich.cells import cell_len

    lines = [[cell(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (
            text + " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)
        )
        print("  ".join(padded).rstrip())


def print_frame(frame: "pl.DataFrame", as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(frame.to_dicts(), default=_as_text))
    else:
        print_rows([frame.columns, *frame.rows()])


def print_lists(frame: "pl.DataFrame", as_json: bool) -> None:
    """As `print_frame`, but only scores are rounded. Ids and prices are printed in full."""
    exact = [each.cast(str) for each in frame if each.dtype.is_float() and each.name != "score"]
    print_frame(frame if as_json else frame.with_columns(exact), as_json)


def _as_text(value: Any) -> str:
    return value.isoformat() if isinstance(value, date | time) else str(value)


def print_facts(facts: Mapping[str, Any], as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(facts))
    else:
        print_rows((key.replace("_", " "), value) for key, value in facts.items())
