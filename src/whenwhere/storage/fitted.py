"""Everything that a fitted model consists of, and its form in a model file."""

import os
from dataclasses import dataclass, field
from typing import Any

from whenwhere.data.coding import Coding
from whenwhere.data.events import Names
from whenwhere.data.history import History
from whenwhere.data.io.sources import Fingerprint
from whenwhere.data.log import TYPE_SLOTS, Log
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.inference.scorer import Scorer, require
from whenwhere.storage.model_file import MALFORMED, damaged, read_model_file, write_model_file


@dataclass
class Fitted:
    model: str
    settings: dict[str, Any]
    coding: Coding
    scorer: Scorer
    repeats: bool
    facts: dict[str, Any] = field(default_factory=dict)  # about the fit, for people
    files: list[Fingerprint] = field(default_factory=list)  # whose events are already counted
    retired: list[str] = field(default_factory=list)
    journals: dict[str, list[int]] = field(default_factory=dict)  # see `following.catch_up`

    def save(self, path: str | os.PathLike[str]) -> None:
        coding, history = self.coding, self.scorer.history
        log = history.everything()
        own = {name: value for name, value in vars(self).items() if name != "coding"}
        write_model_file(
            path,
            own
            | {
                "events": log.known_columns() | {"context": log.context},
                "catalogue": history.catalogue,
                "users": [coding.names.users.keys, coding.names.users.kind],
                "items": [coding.names.items.keys, coding.names.items.kind],
                "contexts": {name: values.keys for name, values in coding.names.contexts.items()},
                "categories": {
                    name: values.keys for name, values in coding.names.categories.items()
                },
                "coding": {name: value for name, value in vars(coding).items() if name != "names"},
            },
        )

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Fitted":
        content = read_model_file(path)
        try:
            contexts = {name: Vocabulary(keys) for name, keys in content.pop("contexts").items()}
            names = Names(
                Vocabulary(*content.pop("users")), Vocabulary(*content.pop("items")), contexts
            )
            for name, keys in content.pop("categories", {}).items():
                names.categories[name] = Vocabulary(keys)
            coding = Coding(names, **content.pop("coding"))
            events, catalogue = content.pop("events"), content.pop("catalogue")
            log = Log.of(len(events["context"]), **events)
            require(
                catalogue.shape == (len(names.users), len(names.items)),
                catalogue.type_flags.shape == (TYPE_SLOTS,),
                all(len(part) in (0, len(names.items)) for part in catalogue[-3:]),
                catalogue.item_place.shape == (len(names.items), 2),
                log.context.shape[1] == len(contexts),
                all(len(column) == log.size for column in log),
                all(
                    getattr(log, name).max(initial=-1) < len(values)
                    for name, values in names.categories.items()
                ),
                ((log.user >= 0) & (log.user < len(names.users))).all(),
                ((log.item >= 0) & (log.item < len(names.items))).all(),
            )
            fitted = Fitted(coding=coding, **content)
            fitted.scorer.attach(History(log, catalogue))
        except MALFORMED as error:
            raise damaged(path) from error
        return fitted
