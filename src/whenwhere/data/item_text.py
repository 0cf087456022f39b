"""Items' titles and descriptions as hashed terms, and the user's own embeddings of them."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from whenwhere.data.attributes import Attributes
from whenwhere.errors import WhenwhereError
from whenwhere.util.arrays import Array, position_in_group, unit_rows

TERM_BUCKETS = 1 << 22
_SLOTS = 32  # terms kept for an item; those of the shortest column come first
_STEM = 6  # letters kept of a word, so that its endings matter little in any language
_WIDTH = 64  # that embeddings are reduced to
_NARROWEST = 8  # a shorter list of numbers is taken for an ordinary attribute
_USUAL_NAMES = ("title", "name", "description")
# These scripts put no spaces between words, so each pair of characters is a term.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


@dataclass(frozen=True)
class ItemText:
    """Which item attributes are text, and which one is an embedding."""

    columns: Sequence[str] = ()
    embedding: str | None = None
    # (given width + 1, width) onto the embeddings' main directions; the last row centres them.
    projection: Array = field(default_factory=lambda: np.empty((1, 0), np.float32))

    @staticmethod
    def of(table: Attributes | None) -> "ItemText":
        columns = [] if table is None else sorted(table.frame, key=lambda column: column.name)
        texts = [column for column in columns if _is_text(column)]
        texts.sort(key=lambda column: column.str.len_chars().sum() / column.count())
        names = [column.name for column in texts]
        for column in columns:
            vectors = _as_vectors(column)
            if vectors is not None and vectors.shape[1] >= _NARROWEST:
                return ItemText(names, column.name, _main_directions(vectors))
        return ItemText(names)

    @property
    def slots(self) -> int:
        return _SLOTS if self.columns else 0

    @property
    def width(self) -> int:
        return int(self.projection.shape[1])

    def terms(self, attributes: pl.DataFrame, rows: int) -> Array:
        """(rows, slots) distinct terms, each a number below TERM_BUCKETS, and then -1."""
        terms = np.full((rows, self.slots), -1, np.int32)
        present = [
            c
            for name in self.columns
            if (c := attributes.get_column(name, default=None)) is not None
        ]
        found = [_terms_in(column) for column in present if not column.dtype.is_nested()]
        if found:
            pairs = pl.concat(found).unique(maintain_order=True).sort("row", maintain_order=True)
            words = pairs["term"].unique().sort()
            hashes = np.array(
                [zlib.crc32(word.encode()) % TERM_BUCKETS for word in words], np.int32
            )
            row, term = (
                pairs["row"].to_numpy(),
                hashes[words.search_sorted(pairs["term"]).to_numpy()],
            )
            slot = position_in_group(np.bincount(row))
            terms[row[slot < self.slots], slot[slot < self.slots]] = term[slot < self.slots]
        return terms

    def embeddings(self, attributes: pl.DataFrame, rows: int) -> Array:
        """(rows, width) of length 1, and zeros for an item that has none.

        Raises:
            WhenwhereError: If the column does not hold lists as long as those of the fit.
        """
        if self.embedding not in attributes.columns or not attributes[self.embedding].count():
            return np.zeros((rows, self.width), np.float32)
        vectors, given = _as_vectors(attributes[self.embedding]), len(self.projection) - 1
        if vectors is None or vectors.shape[1] != given:
            raise WhenwhereError(
                f"The item attribute {self.embedding!r} must hold lists of {given} numbers, as it "
                "did in the fit."
            )
        reduced = unit_rows(vectors) @ self.projection[:-1] + self.projection[-1]
        return unit_rows(reduced) * vectors.any(axis=1, keepdims=True)


def _is_text(column: pl.Series) -> bool:
    """By its name, or if its values mostly differ and read like phrases and not like codes."""
    if column.dtype != pl.String or not column.count():
        return False
    if column.name.endswith(_USUAL_NAMES):
        return True
    phrases = column.str.contains(rf"\p{{L}}[\s,.:;]+\p{{L}}|[{_UNSPACED}]").sum()
    return min(phrases, column.n_unique()) > column.count() / 2


def _terms_in(column: pl.Series) -> pl.DataFrame:
    """One (row, term) pair for each word, and for each two characters of unspaced scripts."""
    text = column.cast(pl.String).str.head(2000).str.normalize("NFKC").str.to_lowercase()
    runs = text.str.extract_all(rf"[{_UNSPACED}]+|[\w&&[^_{_UNSPACED}]]+")
    term = pl.col("term")
    is_unspaced, length = term.str.contains(f"^[{_UNSPACED}]"), term.str.len_chars().cast(pl.Int64)
    starts = pl.int_ranges(pl.when(is_unspaced).then((length - 1).clip(1)).otherwise(1))
    pairs = pl.DataFrame({"term": runs}).with_row_index("row").explode("term").drop_nulls()
    pieces = term.str.slice("start", pl.when(is_unspaced).then(2).otherwise(_STEM))
    terms = pairs.with_columns(start=starts).explode("start").select("row", pieces)
    # The first word is often a brand or a series, so it counts again as a term of its own.
    first = terms.unique("row", keep="first", maintain_order=True).with_columns(term="^" + term)
    return pl.concat([first, terms])


def _as_vectors(column: pl.Series) -> Array | None:
    """Lists of numbers, all of one length, as rows. Text such as "[0.1, 0.2]" will do."""
    if column.dtype == pl.String and column.str.starts_with("[").any():
        column = column.str.extract_all(r"[^\s,\[\]]+")
    elif column.dtype == pl.Array:
        column = column.arr.to_list()
    if column.dtype != pl.List or column.list.len().drop_nulls().n_unique() != 1:
        return None
    values = column.drop_nulls().explode()
    if values.dtype.is_nested() or values.dtype.is_integer():
        return None
    numbers = values.cast(pl.Float32, strict=False).to_numpy()
    if not np.isfinite(numbers).all() or (numbers == np.rint(numbers)).all() & (numbers.max() > 1):
        return None  # words, or codes such as those of tags
    vectors = np.zeros((len(column), len(numbers) // column.count()), np.float32)
    vectors[column.is_not_null().to_numpy()] = numbers.reshape(column.count(), -1)
    return vectors


def _main_directions(vectors: Array) -> Array:
    sample = unit_rows(vectors[vectors.any(axis=1)][:: len(vectors) // 20_000 + 1])
    mean = sample.mean(axis=0)
    directions = np.linalg.eigh((sample - mean).T @ (sample - mean))[1][:, ::-1][:, :_WIDTH]
    return np.vstack([directions, -mean @ directions]).astype(np.float32)
