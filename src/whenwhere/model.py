"""What a model is: frozen settings, and a `fit` that yields scorers."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from whenwhere.data.log import Dataset as Dataset
from whenwhere.data.log import Log
from whenwhere.errors import WhenwhereError, unknown
from whenwhere.inference.scorer import Scorer
from whenwhere.util.arrays import Array


@dataclass(frozen=True)
class Run:
    """The circumstances of one fit."""

    seed: int = 0
    device: str = "auto"
    repeats: bool = False  # whether lists will hold items that their user has had
    report: Callable[[float], None] = lambda share: None  # takes the share of the work done
    # Takes each checkpoint's validation score, and may raise to end the fit.
    watch: Callable[[float], None] = lambda score: None
    goal: tuple[str, ...] | None = None  # the types of event that lists aim for
    warm: Array | None = None  # vectors to start from, users then items; zeros where there is none

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def check_device(name: str) -> None:
    if name not in (devices := ("auto", "cpu", "cuda")):
        raise unknown("device", name, devices)


def setting(
    default: Any, meaning: str, *, search: tuple[Any, ...] | list[Any] | None = None, **bounds: Any
) -> Any:
    """Declare a setting. `search` is a (low, high) range or a list of choices for tuning."""
    extra: dict[str, Any] = (
        {}
        if search is None
        else {"range" if isinstance(search, tuple) else "choices": list(search)}
    )
    return Field(default, description=meaning, json_schema_extra=extra, **bounds)


class Model(BaseModel, ABC):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    name: ClassVar[str]
    needs_time: ClassVar[bool] = False
    # Whether lists depend on the request's moment.
    uses_context: ClassVar[bool] = False
    reads_types: ClassVar[bool] = False  # if not, it never sees negative types of event
    is_random: ClassVar[bool] = True  # whether the seed matters
    # Named groups of defaults, chosen by the setting `preset`.
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def __init__(self, /, **settings: Any) -> None:
        try:
            super().__init__(
                **{**self.presets.get(str(settings.get("preset", "default")), {}), **settings}
            )
            # What a preset supplies is still a default: tuning may change it, and so may another
            # preset.
            self.model_fields_set.intersection_update(settings)
        except ValidationError as error:
            problem = error.errors()[0]
            key = problem["loc"][0] if problem["loc"] else None
            if problem["type"] == "extra_forbidden":
                raise unknown(f"{self.name} setting", key, type(self).model_fields) from None
            what = (
                f"The settings of {self.name} conflict"
                if key is None
                else f"{self.name}: {key}={problem['input']!r} is not allowed"
            )
            raise WhenwhereError(
                f"{what}. {problem['msg'].removeprefix('Value error, ')}."
            ) from None

    @classmethod
    def summary(cls) -> str:
        return (cls.__doc__ or "").partition("\n")[0] + " Needs times." * cls.needs_time

    @classmethod
    def described_settings(cls) -> list[tuple[str, str, str]]:
        """Name, default and meaning of each setting."""
        defaults = cls().model_dump(mode="json")
        shown = {
            name: json.dumps(value).strip('"').replace("null", "none")
            for name, value in defaults.items()
        }
        return [
            (name, shown[name], field.description or "") for name, field in cls.model_fields.items()
        ]

    def label(self) -> str:
        """The name, and the settings that differ from the defaults."""
        defaults = type(self)(**self.model_dump(include={"preset"})).model_dump() | {
            "preset": "default"
        }
        changes = [
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self
            if value != defaults[name]
        ]
        # A subclass that has no name of its own must not pass for its parent.
        name = self.name if "name" in vars(type(self)) else type(self).__name__
        return " ".join([name, *changes])

    def searchable(self) -> dict[str, Any]:
        """The declared search range of each setting that was not given."""
        fields = type(self).model_fields.items()
        return {
            name: field.json_schema_extra
            for name, field in fields
            if field.json_schema_extra and name not in self.model_fields_set
        }

    @property
    def predicts_counts(self) -> bool:
        """Whether scores estimate how much an item is used in a context. See `targets`."""
        return getattr(self, "loss", None) == "squared"

    @property
    def sees_context(self) -> bool:
        """Whether the fit is given positions, context columns and attributes, and its file
        keeps them.
        """
        return self.uses_context or self.predicts_counts

    def changed(self, **settings: Any) -> Self:
        return type(self)(**self.model_dump(exclude_unset=True) | settings)

    @abstractmethod
    def fit(self, data: Dataset, run: Run) -> Iterator[Scorer]:
        """Learn from the events, yielding a scorer at each checkpoint."""

    def suited(self, nodes: int, run: Run) -> Self:
        """With defaults that suit this many users and items together. Given settings stay."""
        return self

    def defaulted(self, **settings: Any) -> Self:
        """`changed`, for those of the settings that were not given."""
        return self.changed(**{k: v for k, v in settings.items() if k not in self.model_fields_set})

    def stops_after(self) -> int:
        """Checkpoints without a gain after which to stop; 0 if only the last one is of interest."""
        return 0

    def memory(self, events: int, users: int, items: int) -> int:
        """Roughly the bytes that a fit needs."""
        return 120 * events


class Ensemble(Model):
    """A model that fits others and holds events out by itself."""

    @abstractmethod
    def assemble(self, data: Dataset, valid: Log | None, run: Run) -> tuple[Scorer, dict[str, Any]]:
        """The scorer, and facts about the fit."""

    def fit(self, data: Dataset, run: Run) -> Iterator[Scorer]:
        yield self.assemble(data, None, run)[0]
