"""Recommendations for a user at a time and a place, from an event log."""

from importlib import import_module
from typing import Any

from whenwhere.errors import WhenwhereError

__version__ = "0.3.0"

# Imported on first use, so that a command pays only for what it runs.
_HOMES = {
    "Evaluation": "experiments.evaluation",
    "Events": "data.events",
    "Recommender": "recommender.changing",
    "Split": "data.splits",
    "compare": "experiments.comparison",
    "reproduce": "experiments.papers",
    "tune": "experiments.tuning",
    "report": "reporting",
    "count_errors": "experiments.count_errors",
    "Comparison": "experiments.results",
    "configure": "models",
    "register_model": "models",
    "evaluate": "experiments.evaluation",
    "fit": "recommender.fitting",
    "generate_shop": "data.synthetic_shop",
    "Query": "inference.query",
    "generate": "data.synthetic",
    "k_core": "data.splits",
    "load": "recommender.changing",
    "read": "storage.reading",
    "split": "data.splits",
}
__all__ = ["WhenwhereError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
