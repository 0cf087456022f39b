"""The registry of models. Each is imported when asked for, since many need PyTorch."""

from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING, Any

from whenwhere.errors import WhenwhereError, unknown

if TYPE_CHECKING:
    from whenwhere.model import Model

DEFAULT = "auto"
REGISTRY = {
    "auto": "auto.model:Auto",
    "ta-gccf": "ta_gccf:TaGccf",
    "imgc-gnn": "imgc_gnn.model:ImgcGnn",
    "popular": "counting:Popular",
    "most-used": "counting:MostUsed",
    "ease": "graph_filters:Ease",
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
