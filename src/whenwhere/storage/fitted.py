"""Everything that a fitted model consists of, and its form in a model file."""

import os
from dataclasses import dataclass, field
from typing import Any

from whenwhere.data.coding import Coding
from whenwhere.data.events import Names
from whenwhere.data.history import History
from whenwhere.data.log import TYPE_SLOTS, Log
from whenwhere.data.vocabulary import Vocabulary
from whenwhere.inference.scorer import Scorer, require
from whenwhere.storage.header import Version
from whenwhere.storage.model_file import MALFORMED, damaged, read_model_file, write_model_file
from whenwhere.storage.record import Record
from whenwhere.storage.released import released_record
from whenwhere.storage.rows import as_log


@dataclass
class Fitted:
    model: str
    settings: dict[str, Any]
    coding: Coding
    scorer: Scorer
    repeats: bool
    facts: dict[str, Any] = field(default_factory=dict)  # about the fit, for people
    record: Record = field(init=False)  # what has happened since

    def __post_init__(self) -> None:
        self.record = Record.empty(self.coding.names)

    @property
    def retired(self) -> list[str]:
        return self.record.retired

    def save(self, path: str | os.PathLike[str], follows: Version | None = None) -> Version:
        """Write over whatever is there. `saving.save` is the way that loses nothing."""
        coding, history = self.coding, self.scorer.history
        log = history.everything()
        own = {name: value for name, value in vars(self).items() if name != "coding"}
        return write_model_file(
            path,
            own
            | {
                "record": self.record.saved(),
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
            follows,
        )

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Fitted":
        content, version = read_model_file(path)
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
            )
            _require_known_codes(log, names)
            if "record" in content:
                record = Record.restored(content.pop("record"), names)
                _require_known_codes(as_log(record.ledger.rows), names)
            else:
                coding.layout = coding.layout.with_times_of(log)
                record = released_record(content, log, names)
            fitted = Fitted(coding=coding, **content)
            fitted.record, record.versions = record, {version}
            fitted.scorer.attach(History(log, catalogue))
        except MALFORMED as error:
            raise damaged(path) from error
        return fitted


def _require_known_codes(log: Log, names: Names) -> None:
    require(
        log.context.shape[1] == len(names.contexts),
        all(len(column) == log.size for column in log),
        all(getattr(log, name).max(initial=-1) < len(v) for name, v in names.categories.items()),
        ((log.user >= 0) & (log.user < len(names.users))).all(),
        ((log.item >= 0) & (log.item < len(names.items))).all(),
    )
