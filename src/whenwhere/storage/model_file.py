"""The saved model: one safetensors file, with everything but the arrays as JSON in its header.

Nothing in a file is run. It can only name the classes in `SAVED`, which hold arrays and numbers.
"""

import dataclasses
import json
import os
import zlib
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors

from whenwhere.errors import WhenwhereError
from whenwhere.inference.scorer import Scorer
from whenwhere.storage.header import Version, check_replaceable
from whenwhere.storage.saved_classes import SAVED
from whenwhere.util.arrays import Array
from whenwhere.util.files import replacing

FORMAT = 3

_SAVED_AS = {f"whenwhere.{home}": name for name, home in SAVED.items()}


def write_model_file(
    path: str | os.PathLike[str], content: dict[str, Any], follows: Version | None = None
) -> Version:
    """`follows` is the file that this one replaces, if only the journal's entries are new in it."""
    check_replaceable(path)
    arrays: dict[str, Array] = {}
    # The JSON is stored as an array too, because safetensors caps its header at 100 MB.
    text = json.dumps(_pack(content, "", arrays), separators=(",", ":")).encode()
    arrays["json"] = np.frombuffer(text, np.uint8)
    header = {"whenwhere": str(FORMAT), "crc32": str(_checksum(arrays)), "follows": follows or ""}
    with replacing(path) as file:
        _write_safetensors(file, arrays, header)
    return header["crc32"]


def _write_safetensors(file: BinaryIO, arrays: dict[str, Array], header: dict[str, str]) -> None:
    """The library first copies everything into one string, and keeps other threads waiting."""
    ordered = sorted(arrays.items(), key=lambda named: -named[1].itemsize)  # keeps them aligned
    index: dict[str, Any] = {"__metadata__": header}
    end = 0
    for name, array in ordered:
        kind = array.dtype.kind
        dtype = "BOOL" if kind == "b" else f"{kind.upper()}{8 * array.itemsize}"
        span = [end, end := end + array.nbytes]
        index[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": span}
    text = json.dumps(index, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, array in ordered:
        file.write(array.reshape(-1).view(np.uint8).data)


def read_model_file(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Version]:
    location = Path(path).expanduser()
    try:
        location.open("rb").close()  # safetensors reports every failure to open as "not found"
        with safetensors.safe_open(location, "numpy") as file:
            header = file.metadata() or {}
            if int(header["whenwhere"]) > FORMAT:
                raise WhenwhereError(
                    f"{path} is in model format {header['whenwhere']}, and this whenwhere reads up "
                    f"to format {FORMAT}. Upgrade whenwhere."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["crc32"] != str(_checksum(arrays)):
            raise ValueError("its checksum is wrong")
        return dict(_unpack(json.loads(arrays["json"].tobytes()), arrays)), header["crc32"]
    except OSError as error:
        raise WhenwhereError(f"Cannot read the model {path}: {error.strerror or error}.") from error
    except (safetensors.SafetensorError, *MALFORMED) as error:
        raise damaged(path) from error


# What building objects from arbitrary JSON and arrays can raise.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


def damaged(path: object) -> WhenwhereError:
    return WhenwhereError(
        f"{path} is damaged, or is not a whenwhere model. Restore it, or fit it again with --fresh."
    )


def _checksum(arrays: dict[str, Array]) -> int:
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return total


def _pack(value: Any, path: str, arrays: dict[str, Array]) -> Any:
    """JSON for `value`, with its arrays moved into `arrays`."""
    kind = _SAVED_AS.get(f"{type(value).__module__}:{type(value).__name__}")
    if isinstance(value, np.ndarray):
        arrays[path] = np.ascontiguousarray(value)
        return {"array": path}
    if kind is not None:
        names = getattr(value, "_fields", None) or [
            field.name for field in dataclasses.fields(value)
        ]
        return {"class": kind} | _pack({name: getattr(value, name) for name in names}, path, arrays)
    if isinstance(value, Scorer):
        raise WhenwhereError(
            f"A model whose scorer is a {type(value).__name__} cannot be saved, since loading runs "
            "no code from a file. Return one of whenwhere's own scorers, such as Vectors."
        )
    if isinstance(value, dict):
        return {"dict": {key: _pack(part, f"{path}/{key}", arrays) for key, part in value.items()}}
    if isinstance(value, list | tuple):
        if {*map(type, value)} <= {str, int, float, type(None)}:
            return value
        return {"list": [_pack(part, f"{path}/{n}", arrays) for n, part in enumerate(value)]}
    return value.item() if isinstance(value, np.generic) else value


def _unpack(value: Any, arrays: dict[str, Array]) -> Any:
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "list" in value:
        return [_unpack(part, arrays) for part in value["list"]]
    parts = {key: _unpack(part, arrays) for key, part in value["dict"].items()}
    if "class" not in value:
        return parts
    module, _, name = SAVED[value["class"]].partition(":")
    return getattr(import_module(f"whenwhere.{module}"), name)(**parts)
