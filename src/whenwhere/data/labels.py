"""Items' attribute values as they were given, for filters such as category=cafe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from whenwhere.data.attributes import Attributes, values_in
from whenwhere.data.layout import plain
from whenwhere.data.vocabulary import key_of
from whenwhere.errors import unknown
from whenwhere.util.arrays import Array, position_in_group, with_room


@dataclass
class Labels:
    codes: dict[str, dict[str, int]] = field(default_factory=dict)  # by attribute, then value
    table: Array = field(
        default_factory=lambda: np.empty((0, 0), np.int32)
    )  # (items, slots); -1 is spare

    def describe(self, items: Array, attributes: Attributes) -> None:
        rows, labels = [np.empty(0, np.int64)], [np.empty(0, np.int32)]
        total = sum(map(len, self.codes.values()))
        for column in attributes.frame:
            pairs, known = values_in(column), self.codes.setdefault(column.name, {})
            for value in pairs["value"].unique(maintain_order=True):
                if value not in known:
                    known[value], total = total, total + 1
            rows.append(pairs["row"].to_numpy())
            labels.append(np.array([known[value] for value in pairs["value"].to_list()], np.int32))
        row, label = np.concatenate(rows), np.concatenate(labels)
        order, sizes = np.argsort(row, kind="stable"), np.bincount(row)
        wider = int(sizes.max(initial=0)) - self.table.shape[1]
        if wider > 0:
            self.table = np.pad(self.table, ((0, 0), (0, wider)), constant_values=-1)
        self.table = with_room(self.table, int(items.max(initial=-1)) + 1, -1)
        self.table[items] = -1
        self.table[items[row[order]], position_in_group(sizes)] = label[order]

    def matching(self, wanted: Mapping[str, Any], n_items: int) -> Array:
        """Which items have, for every attribute named, the value or one of the values given."""
        marks = np.zeros(max(n_items, len(self.table)), bool)
        marks[: len(self.table)] = True
        for name, values in wanted.items():
            known = self.codes.get(plain(name))
            if known is None:
                raise unknown("item attribute", name, self.codes)
            choices = values if isinstance(values, list | tuple | set) else [values]
            codes = [known.get(key_of(value), -2) for value in choices]
            found = np.zeros(len(self.table), bool)
            for slot in self.table.T:  # `any` along such short rows is many times slower
                found |= np.isin(slot, codes, kind="sort")
            marks[: len(self.table)] &= found
        return marks[:n_items]
