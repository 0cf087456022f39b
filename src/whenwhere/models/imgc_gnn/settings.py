"""The settings of IMGC-GNN, which its graphs and its training both read."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from whenwhere.data.contexts import CELL_DEGREES, PERIOD_STARTS
from whenwhere.model import setting
from whenwhere.nn.loop import Trainable

_DEFAULT = {
    "dim": 32,
    "lr": 0.002,
    "weight_lr": 0.006,
    "decay": 0.5,
    "averaging": 0.5,
    "epochs": 20,
    "check_every": 2,
    "patience": 2,
}
_PAPER = {
    "dim": 64,
    "loss": "squared",
    "counts": False,
    "shortcuts": False,
    "log_counts": False,
    "hidden": 64,
    "batches": None,
}
_PAPER |= {
    "lr": 0.001,
    "weight_lr": 0.001,
    "decay": 0,
    "l2": 1e-6,
    "averaging": 0,
    "epochs": 30,
    "check_every": 1,
    "batch": 1024,
}


class ImgcGnnSettings(Trainable):
    presets = {"default": _DEFAULT, "paper": _PAPER}

    preset: Literal["default", "paper"] = setting("default", "'paper' sets the published recipe.")
    cell: float = setting(CELL_DEGREES, "Side of a grid cell, in degrees.", ge=1e-4, le=90)
    periods: tuple[Annotated[int, Field(ge=0, le=23)], ...] = setting(
        PERIOD_STARTS, "Local hours at which periods start.", min_length=1
    )
    relations: Literal["both", "explicit", "implicit"] = setting(
        "both", "'explicit' is the ablation -Imp, 'implicit' is -Dom."
    )
    log_counts: bool = setting(True, "Use log(1 + count) in eq. 1.")
    hops: int = setting(
        5, "l: the longest path of an implicit relation.", search=(2, 7), ge=1, le=20
    )
    penalty: float = setting(0.5, "xi: how fast relations weaken with each hop.", ge=0, le=4)
    balance: float = setting(
        0.75, "delta_0: the weight of relations against attribute similarity.", ge=0, le=1
    )
    neighbours: int = setting(
        8, "n: neighbours that a node attends to.", search=(4, 16), ge=1, le=128
    )
    layers: int = setting(
        2, "Aggregation layers of the attribute tower.", search=(1, 3), ge=1, le=8
    )
    interactions: bool = setting(True, "False is the ablation -Int: no interaction tower.")
    interaction_neighbours: int = setting(
        4, "Nearest interactions that each is linked to.", ge=1, le=24
    )
    threshold: float = setting(
        0.3, "eta: links between interactions weaker than this are dropped.", ge=0, le=1
    )
    k_max: int = setting(3, "Rings compared for structural similarity.", search=(1, 5), ge=0, le=8)
    walk_length: int = setting(8, "Steps of the walk from each interaction.", ge=1, le=64)
    hidden: int = setting(
        32, "Width of the head's first hidden layer; the second has half.", ge=1, le=1024
    )
    counts: bool = setting(True, "Give the head the counts behind interaction nodes.")
    shortcuts: bool = setting(True, "Add a dot product and a linear term to the MLP's output.")
    loss: Literal["softmax", "squared"] = setting(
        "softmax", "Rank by sampled softmax, or fit counts as in eq. 24."
    )
    l2: float = setting(0.0, "lambda: weight of the squared parameters.", ge=0)
    cold_share: float = setting(
        0.15, "Nodes that each step treats as having no events.", search=(0.0, 0.5), ge=0, le=0.5
    )
    batch: int = setting(2048, "Events per step.", ge=1)
    batches: int | None = setting(
        8, "Steps per epoch, on a fresh sample of events; none is one full pass.", ge=1
    )

    @field_validator("periods")
    @classmethod
    def _in_order(cls, hours: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted({*hours}))
