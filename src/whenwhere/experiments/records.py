"""A folder of results: plain files that say what was run, on which data, with what outcome."""

import hashlib
import json
import os
import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from whenwhere.data.events import Events
from whenwhere.data.io.export import write_table
from whenwhere.errors import WhenwhereError
from whenwhere.experiments.protocol import Protocol
from whenwhere.util.files import replacing

FORMAT = 1
# Other columns count only where a log has them, so that adding one leaves saved studies valid.
_ALWAYS_HASHED = ("user", "item", "weight", "time", "offset", "lat", "lon", "context")


def fingerprint(events: Events) -> str:
    """The same for the same events and attributes, whatever file they came from
    and in any order.
    """
    digest = hashlib.sha256(
        json.dumps(
            [events.names.users.keys, events.names.items.keys, [*events.names.contexts]]
        ).encode()
    )
    log = events.log.take(np.lexsort((events.log.item, events.log.user, events.log.time)))
    known = log.known_columns()
    for name, column in log._asdict().items():
        if name in known or name in _ALWAYS_HASHED:
            digest.update(np.nan_to_num(column, nan=999).tobytes())
    for table in filter(None, (events.user_attributes, events.item_attributes)):
        digest.update(
            repr(
                (table.ids.keys, table.place.tolist(), table.frame.to_dict(as_series=False))
            ).encode()
        )
    return digest.hexdigest()[:16]


def versions() -> dict[str, str]:
    libraries = ("whenwhere", "numpy", "polars", "numba", "torch", "lightgbm")
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        problem = error.strerror if isinstance(error, OSError) else "it is not valid JSON"
        raise WhenwhereError(f"Cannot read {path}: {problem}.") from error


class Records:
    """`study.json`, and in `runs/` a JSON file for each finished run, perhaps with a table beside
    it.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self._study = self.folder / "study.json"

    def begin(self, kind: str, events: Events, protocol: Protocol, **details: Any) -> None:
        """Start a study, or go on with the same one."""
        identity: dict[str, Any] = {
            "kind": kind,
            "fingerprint": fingerprint(events),
            "protocol": asdict(protocol),
        }
        if protocol.goal is None:  # as in every study of a log without types
            del identity["protocol"]["goal"]
        if self._study.exists() and any(
            self.study().get(key) != value for key, value in identity.items()
        ):
            raise WhenwhereError(
                f"{self.folder} holds results for other data or another protocol. Choose "
                "another folder."
            )
        try:
            (self.folder / "runs").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WhenwhereError(
                f"Cannot make the folder {self.folder}: {error.strerror}."
            ) from error
        write_json(self._study, {"format": FORMAT} | identity | details)

    def study(self) -> dict[str, Any]:
        study = read_json(self._study)
        if not isinstance(study, dict) or not isinstance(study.get("format"), int):
            raise WhenwhereError(f"{self._study} is not whenwhere's.")
        if study["format"] > FORMAT:
            raise WhenwhereError(
                f"{self.folder} was written by a newer whenwhere. Upgrade whenwhere."
            )
        return study

    def _path(self, key: dict[str, Any], suffix: str) -> Path:
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:10]
        return self.folder / "runs" / f"{key['model']}-{digest}{suffix}"

    def find(self, key: dict[str, Any]) -> dict[str, Any] | None:
        path = self._path(key, ".json")
        return read_json(path) if path.exists() else None

    def table(self, key: dict[str, Any]) -> pl.DataFrame:
        path = self._path(key, ".parquet")
        try:
            return pl.read_parquet(path, glob=False)
        except (OSError, pl.exceptions.PolarsError) as error:
            raise WhenwhereError(
                f"{path} is missing or damaged. Delete the JSON file beside it and run again."
            ) from error

    def keep(
        self, key: dict[str, Any], result: dict[str, Any], table: pl.DataFrame | None = None
    ) -> None:
        if table is not None:
            write_table(table, self._path(key, ".parquet"))
        write_json(
            self._path(key, ".json"), key | result
        )  # last, since it marks the run as finished
