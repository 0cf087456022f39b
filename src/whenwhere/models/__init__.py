"""The registry of models. Each is imported when asked for, since many need PyTorch."""

import re
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from whenwhere.errors import WhenwhereError, unknown

if TYPE_CHECKING:
    from whenwhere.model import Model

DEFAULT = "auto"
REGISTRY = {
    "auto": "auto.model:Auto",
    "ta-gccf": "ta_gccf:TaGccf",
    "imgc-gnn": "imgc_gnn.model:ImgcGnn",
    "sequence": "sequence.model:Sequence",
    "popular": "counting:Popular",
    "most-used": "counting:MostUsed",
    "ease": "graph_filters:Ease",
    "next-item": "next_item:NextItem",
    "gf-cf": "graph_filters:GfCf",
    "chebycf": "graph_filters:ChebyCf",
    "mf": "mf:Mf",
    "svdpp": "baselines.svdpp:SvdPlusPlus",
    "neumf": "baselines.neumf:NeuMf",
    "ngcf": "baselines.ngcf:Ngcf",
    "mmcf": "baselines.mmcf:Mmcf",
    "mb-gmn": "baselines.mb_gmn:MbGmn",
    "ggrm": "baselines.ggrm:Ggrm",
    "gc-mc": "baselines.gc_mc:GcMc",
    "dgcf": "baselines.dgcf:Dgcf",
    "lightgcn": "lightgcn:LightGcn",
    "sgl": "baselines.sgl:Sgl",
    "svd-gcn": "baselines.svd_gcn:SvdGcn",
}


ADDED: "dict[str, type[Model]]" = {}  # by `register_model`
Registered = TypeVar("Registered", bound="type[Model]")


def register_model(model: Registered) -> Registered:
    """Make your own model known by its `name`, wherever a built-in model's name works.

    Args:
        model: A subclass of `whenwhere.model.Model`. Registering a name again replaces the class.

    Returns:
        The class, so that this works as a decorator.

    Raises:
        WhenwhereError: If it is no such subclass, or its name is malformed or a built-in model's.
    """
    from whenwhere.model import Model

    if not (isinstance(model, type) and issubclass(model, Model)):
        raise WhenwhereError(f"register_model takes a subclass of Model, not {model!r}.")
    name = getattr(model, "name", "")
    if name in REGISTRY or not re.fullmatch(r"\w[\w-]*", name):
        raise WhenwhereError(
            f"Give {model.__name__} a name of its own, of letters, digits and dashes, such as "
            f'name = "{model.__name__.lower()}".'
        )
    ADDED[name] = model
    return model


def model_names() -> list[str]:
    return [*REGISTRY, *ADDED]


def model_class(name: str) -> "type[Model]":
    if name in ADDED:
        return ADDED[name]
    if name not in REGISTRY:
        raise unknown("model", name, model_names())
    module, _, attribute = REGISTRY[name].partition(":")
    found: type[Model] = getattr(import_module(f"{__name__}.{module}"), attribute)
    return found


def is_built_in(model: "Model") -> bool:
    """False for a user's model, even a subclass that has kept a built-in model's name."""
    return model.name in REGISTRY and type(model) is model_class(model.name)


def configure(model: "str | Model", settings: Mapping[str, Any] | None = None) -> "Model":
    """A model from its name or a settings object, with these settings changed."""
    if not isinstance(settings, Mapping | None):
        raise WhenwhereError(f"Settings are a dict such as {{'layers': 2}}, not {settings!r}.")
    if hasattr(model, "changed") and not isinstance(model, str | type):
        return model.changed(**settings or {})
    return model_class(str(model))(**settings or {})
