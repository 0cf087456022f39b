"""The settings of `sequence`, and its fit from the start or from an earlier one."""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import model_validator

from whenwhere.data.log import Log
from whenwhere.model import Dataset, Model, Run, setting
from whenwhere.models.sequence.batches import Examples, shuffled
from whenwhere.models.sequence.inputs import Inputs, summed
from whenwhere.models.sequence.network import LAG_BINS, weight_shapes
from whenwhere.models.sequence.scorer import LONGEST, SequenceScorer
from whenwhere.util.arrays import Array

_MOST_POSITIONS = 12_000_000  # that training predicts, at an effort of 1
_LARGE = 400_000  # events, from which a second layer pays
_DENSE = 100  # events per item, from which less dropout is needed
_FEWEST_STEPS = 600  # batches shrink to allow this many, down to `_SMALLEST_PART`
_SMALLEST_PART = 256
_SOME_REPEATS = 0.03  # of events; from here on the network can point at a user's own items
_PRIOR = 0.5  # an item's prior is its number of events to this power


class Sequence(Model):
    """A small causal transformer over a user's latest events and the request's time and place."""

    name = "sequence"
    uses_context = True
    reads_types = True

    effort: float = setting(1.0, "Multiplies the work of training.", gt=0, le=1000)
    epochs: float | None = setting(
        None, "Passes over the events. By default they follow the log's size and effort.", gt=0
    )
    dim: int = setting(128, "Width of the embeddings.", search=[64, 128, 192], ge=2, le=1024)
    layers: int | None = setting(
        None, "Transformer layers. By default 1, or 2 for a large log.", search=(1, 4), ge=1, le=32
    )
    heads: int = setting(2, "Attention heads in a layer.", ge=1)
    length: int = setting(64, "How many of the latest events are read.", ge=1, le=LONGEST)
    negatives: int = setting(1024, "Items sampled to stand for the catalogue in the loss.", ge=1)
    batch: int = setting(4096, "The most events in a step.", ge=1)
    threads: int = setting(
        2, "Parts of a batch, each run on a core of its own if there is one.", ge=1, le=256
    )
    lr: float = setting(0.004, "Learning rate of embeddings.", search=(0.001, 0.02), gt=0)
    weight_lr: float = setting(0.008, "Learning rate of other weights.", search=(0.001, 0.03), gt=0)
    decay: float = setting(0.3, "Weight decay of embeddings per pass.", search=(0.0, 1.0), ge=0)
    weight_decay: float = setting(
        0.05, "Decoupled decay of other weights.", search=(0.0, 0.5), ge=0
    )
    dropout: float | None = setting(
        None,
        "Share of activations dropped. By default 0.25, or 0.1 where items have many events.",
        search=(0.0, 0.5),
        ge=0,
        lt=1,
    )

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.dim % self.heads:
            raise ValueError("dim must be a multiple of heads")
        return self

    def memory(self, events: int, users: int, items: int) -> int:
        per_position = 12 * self.negatives + (self.layers or 2) * (
            160 * self.dim + 16 * self.heads * self.length
        )
        return 200 * events + 20 * self.dim * items + self.batch * per_position

    def positions(self, log: Log) -> float:
        """How many predictions training learns from. Its time is in proportion to this."""
        if self.epochs is not None:
            return self.epochs * log.size
        # With few events for each item, further passes would only learn them by heart.
        # Repeats teach less than first uses.
        passes = 1.7 * (_events_per_item(log) * (1 - log.repeat_share())) ** 0.5
        return self.effort * min(np.clip(passes, 3, 16) * log.size, _MOST_POSITIONS)

    def for_log(self, log: Log) -> Self:
        """With the depth and the dropout that suit this log, unless they were given."""
        usual = 0.1 if _events_per_item(log) >= _DENSE else 0.25
        dropout = usual if self.dropout is None else self.dropout
        return self.changed(layers=self.layers or 1 + (log.size >= _LARGE), dropout=dropout)

    def fit(self, data: Dataset, run: Run) -> Iterator[SequenceScorer]:
        log, rng = data.log.take(data.log.order(data.log.user)), run.rng()
        inputs = Inputs.of(log, data.catalogue)
        examples = Examples(log, data.catalogue, inputs, self.negatives)
        table = np.zeros((inputs.first_item + len(examples.counts), self.dim), np.float32)
        table[inputs.first_item :] = 0.02 * rng.standard_normal(
            (len(examples.counts), self.dim), np.float32
        )
        repeats = run.repeats or log.repeat_share() >= _SOME_REPEATS
        weights = self.for_log(log)._first_weights(repeats, rng)
        yield self._trained(examples, examples.runs(), table, weights, self.positions(log), 1, run)

    def resume(
        self, earlier: SequenceScorer, data: Dataset, unseen: Array, run: Run, share: float = 0.1
    ) -> SequenceScorer:
        """Go on from a scorer that was fitted to part of the events, so that it covers them all.

        Args:
            earlier: What this model's `fit` gave, with the same codes. It is left as it is.
            data: All the events.
            unseen: Marks the rows of `data.log` that `earlier` was not fitted to.
            run: As for `fit`.
            share: The work to do, as a share of a whole fit's.

        Returns:
            A new scorer, not yet attached to a history.
        """
        order = data.log.order(data.log.user)
        log, n_items = data.log.take(order), data.catalogue.shape[1]
        table = np.pad(earlier.table, ((0, n_items), (0, 0)))
        inputs = earlier.inputs.extended(log, table)
        examples = Examples(log, data.catalogue, inputs, self.negatives)
        known = np.flatnonzero(earlier.trained)
        attributes = summed(earlier.table, examples.item_rows[known, 1:])
        table[inputs.first_item + known] = earlier.items[known, :-1] - attributes
        weights = {name: array.copy() for name, array in earlier.weights.items()}
        positions = share * self.positions(log)
        runs = examples.runs_with(unseen[order], self.length // 2, positions, run.rng())
        return self._trained(examples, runs, table, weights, positions, min(0.2 + share, 1), run)

    def _first_weights(self, repeats: bool, rng: np.random.Generator) -> dict[str, Array]:
        shapes = weight_shapes(self.dim, self.layers or 1, self.heads, repeats)
        weights = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        for name in ("attention", "feed", "pointer")[: 2 + repeats]:
            weights[name] += rng.normal(0, 0.5 * self.dim**-0.5, shapes[name])
        # Each layer starts by adding nothing, and attention by preferring recent events.
        weights["attention"][:, -1] = weights["feed"][:, -1] = 0
        weights["lags"] -= np.outer(np.linspace(0.5, 0.1, self.heads), np.arange(LAG_BINS))
        weights["gain"] += 1
        if repeats:
            weights["pointer_lags"] -= 3 + 0.2 * np.arange(LAG_BINS)
        return weights

    def _trained(
        self,
        examples: Examples,
        runs: tuple[Array, Array],
        table: Array,
        weights: dict[str, Array],
        positions: float,
        pace: float,
        run: Run,
    ) -> SequenceScorer:
        """The scorer after training on these runs at `pace` times the learning rates."""
        batch = min(self.positions(examples.log) / _FEWEST_STEPS, self.batch)
        part = max(batch / self.threads, min(_SMALLEST_PART, self.batch))
        shape = (self.threads, math.ceil(part / self.length), self.length)
        shares = (examples.counts + 1.0) ** _PRIOR
        total = shares.sum() + 1
        priors = np.log(shares / total).astype(np.float32)
        if runs[1].any():
            from whenwhere.models.sequence.training import Recipe, Trainer  # imports PyTorch

            steps_per_pass = max(examples.log.size / math.prod(shape), 30)
            recipe = Recipe(
                steps=math.ceil(positions / math.prod(shape)),
                lr=pace * self.lr,
                weight_lr=pace * self.weight_lr,
                decay=self.decay / self.lr / steps_per_pass,
                weight_decay=self.weight_decay,
                dropout=self.for_log(examples.log).dropout or 0,
                repeats=run.repeats,
                seed=run.seed,
            )
            trainer = Trainer(examples, table, weights, priors, recipe)
            trainer.train(shuffled(*runs, shape, run.rng()), run.report)
        inputs, trained = examples.inputs, examples.counts > 0
        items = np.column_stack([summed(table, examples.item_rows), priors])
        items[~trained] = 0
        others = table[: inputs.first_item].copy()
        return SequenceScorer(
            inputs, others, weights, items, trained, -math.log(total), self.length
        )


def _events_per_item(log: Log) -> float:
    return log.size / int(np.count_nonzero(np.bincount(log.item)))
