"""Recommendations for a user at a time and a place, from an event log."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from whenwhere.errors import WhenwhereError

if TYPE_CHECKING:
    from whenwhere.data.events import Events as Events
    from whenwhere.data.read import read as read
    from whenwhere.data.splits import Split as Split
    from whenwhere.data.splits import k_core as k_core
    from whenwhere.data.splits import split as split
    from whenwhere.data.synthetic import generate as generate
    from whenwhere.experiment.comparison import compare as compare
    from whenwhere.experiment.evaluation import Evaluation as Evaluation
    from whenwhere.experiment.evaluation import evaluate as evaluate
    from whenwhere.experiment.fitting import fit as fit
    from whenwhere.experiment.papers import reproduce as reproduce
    from whenwhere.experiment.regression import count_errors as count_errors
    from whenwhere.experiment.results import Comparison as Comparison
    from whenwhere.experiment.tuning import tune as tune
    from whenwhere.models import configure as configure
    from whenwhere.recommender import Recommender as Recommender
    from whenwhere.recommender import load as load
    from whenwhere.reporting import report as report

__version__ = "0.2.0"

# Imported on first use, so that a command pays only for what it runs.
_HOMES = {
    "Evaluation": "experiment.evaluation",
    "Events": "data.events",
    "Recommender": "recommender",
    "Split": "data.splits",
    "compare": "experiment.comparison",
    "reproduce": "experiment.papers",
    "tune": "experiment.tuning",
    "report": "reporting",
    "count_errors": "experiment.regression",
    "Comparison": "experiment.results",
    "configure": "models",
    "evaluate": "experiment.evaluation",
    "fit": "experiment.fitting",
    "generate": "data.synthetic",
    "k_core": "data.splits",
    "load": "recommender",
    "read": "data.read",
    "split": "data.splits",
}
__all__ = ["WhenwhereError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
