"""The registry of models. Each is imported when asked for, since many need PyTorch."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from whenwhere.errors import WhenwhereError, unknown

if TYPE_CHECKING:
    from whenwhere.model import Model

DEFAULT = "auto"
REGISTRY = {
    "auto": "auto:Auto",
    "ta-gccf": "ta_gccf:TaGccf",
    "imgc-gnn": "imgc_gnn:ImgcGnn",
    "popular": "counting:Popular",
    "most-used": "counting:MostUsed",
    "ease": "filters:Ease",
    "gf-cf": "filters:GfCf",
    "chebycf": "filters:ChebyCf",
    "mf": "mf:Mf",
    "svdpp": "svdpp:SvdPlusPlus",
    "neumf": "neumf:NeuMf",
    "ngcf": "ngcf:Ngcf",
    "mmcf": "mmcf:Mmcf",
    "mb-gmn": "mb_gmn:MbGmn",
    "ggrm": "ggrm:Ggrm",
    "gc-mc": "gc_mc:GcMc",
    "dgcf": "dgcf:Dgcf",
    "lightgcn": "lightgcn:LightGcn",
    "sgl": "sgl:Sgl",
    "svd-gcn": "svd_gcn:SvdGcn",
}


def model_class(name: str) -> "type[Model]":
    if name not in REGISTRY:
        raise unknown("model", name, REGISTRY)
    module, _, attribute = REGISTRY[name].partition(":")
    found: type[Model] = getattr(import_module(f"{__name__}.{module}"), attribute)
    return found


def configure(model: "str | Model", settings: Mapping[str, Any] | None = None) -> "Model":
    """A model from its name or a settings object, with these settings changed."""
    if not isinstance(settings, Mapping | None):
        raise WhenwhereError(f"Settings are a dict such as {{'layers': 2}}, not {settings!r}.")
    if hasattr(model, "changed") and not isinstance(model, str | type):
        return model.changed(**settings or {})
    return model_class(str(model))(**settings or {})
