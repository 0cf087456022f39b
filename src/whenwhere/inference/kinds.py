"""The attributes that say what kind of thing an item is, such as its category or genre."""

import re

import numpy as np

from whenwhere.data.labels import Labels
from whenwhere.inference.attribute_index import AttributeIndex
from whenwhere.util.arrays import Array

_NAMES = re.compile(
    "categor|genre|cuisine|department|aisle|^(item|product|venue)?(type|kind|class|group)s?(id)?$"
)


def kind_attributes(labels: Labels) -> list[str]:
    return [name for name in labels.attributes if _NAMES.search(name)]


def sharing_a_kind(labels: Labels, item: int, n_items: int) -> Array:
    """For each item, the share of those attributes in which it has a value of this item's."""
    names, shared = kind_attributes(labels), np.zeros(n_items, np.float32)
    for name in names:
        index = AttributeIndex.of(labels.attributes[name], "text")
        shared += index.among(index.keys_of(item), n_items)
    return shared / max(len(names), 1)
