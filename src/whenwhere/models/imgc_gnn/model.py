"""IMGC-GNN: users, contexts and items learnt from their attributes and from their interactions."""

from collections.abc import Iterator
from typing import Self

import numpy as np
import torch
from torch import Tensor

from whenwhere.data.history import History
from whenwhere.inference.scorer import Scorer
from whenwhere.inference.scorers.vectors import Vectors
from whenwhere.model import Dataset, Run
from whenwhere.models.imgc_gnn import counts as c
from whenwhere.models.imgc_gnn.batches import Batch, Sampler
from whenwhere.models.imgc_gnn.graphs import KINDS, Graphs, build_graphs
from whenwhere.models.imgc_gnn.network import Network, NodeTower, Prediction
from whenwhere.models.imgc_gnn.scorer import ImgcGnnScorer
from whenwhere.models.imgc_gnn.settings import ImgcGnnSettings
from whenwhere.nn.loop import choose_device, optimise, seeded
from whenwhere.nn.losses import sampled_softmax, squared
from whenwhere.nn.operators import as_array, take
from whenwhere.training.targets import ZEROS, Usage, count_target
from whenwhere.util.arrays import Array


class ImgcGnn(ImgcGnnSettings):
    """Attribute and interaction graphs over users, contexts and items, with an MLP on top."""

    name = "imgc-gnn"
    uses_context = True

    def suited(self, nodes: int, run: Run) -> Self:
        # A step costs as much as the graph is large, so a large one takes fewer and larger steps.
        fewer = min(nodes // 250_000 + 1, 4)
        if fewer == 1 or self.batches is None or choose_device(run.device).type != "cpu":
            return self
        return self.defaulted(
            batches=-(-self.batches // fewer),
            batch=self.batch * fewer,
            check_every=self.check_every * fewer,
        )

    def memory(self, events: int, users: int, items: int) -> int:
        return 500 * events + 4 * self.dim * (users + items) * 30

    def fit(self, data: Dataset, run: Run) -> Iterator[Scorer]:
        device, rng = choose_device(run.device), run.rng()
        history = History(*data)
        data = data._replace(log=history.everything())
        graphs = build_graphs(self, data, rng)
        with seeded(run.seed):
            towers = [
                NodeTower(side, self.dim, self.layers, self.interactions) for side in graphs.sides
            ]
            network = Network(
                towers,
                graphs.pooling,
                Prediction(self.dim, self.hidden, self.shortcuts, self.counts),
            ).to(device)
        with torch.no_grad():
            network.eval()(0)  # so that every node has a neighbourhood to remember
        sampler = Sampler(history, graphs, rng)
        item_users = np.diff(data.log.counts(*data.catalogue.shape).tocsc().indptr).astype(
            np.float32
        )
        totals = torch.from_numpy(
            c.squash_totals(np.column_stack([history.popularity, item_users]))
        ).to(device)
        largest = float(graphs.interactions.uses.max())
        targets = count_target(graphs.interactions.uses, largest)[graphs.interaction_of]

        usage = (
            Usage.of(data.log, history.n_items, self.cell, self.periods)
            if self.predicts_counts
            else None
        )

        def epoch() -> Iterator[Tensor]:
            # Counts are fitted once per (user, context, item), and rankings once per event.
            events = np.arange(data.log.size) if usage is None else usage.events
            size = len(events)
            order = (
                rng.permutation(size)
                if self.batches is None
                else rng.integers(size, size=min(self.batch, size) * self.batches)
            )
            for rows in np.array_split(order, self.batches or -(-size // self.batch)):
                zeros = None if usage is None else usage.draw_unused(rows, ZEROS, rng)
                batch = sampler.batch(events[rows], zeros)
                yield self._loss(network, batch, totals, targets[events[rows]], rng)

        for _ in optimise(self, network, epoch, run):
            yield _scorer(network, graphs, data, item_users, largest)

    def _loss(
        self,
        network: Network,
        batch: Batch,
        totals: Tensor,
        targets: Array,
        rng: np.random.Generator,
    ) -> Tensor:
        (users, contexts, items), _, cold = network(self.cold_share)
        cold_users, cold_items = as_array(cold[0])[batch.user], as_array(cold[2])
        # Some cold users keep their counts: they stand for new users, who have events but no
        # vector.
        blank = cold_users & (rng.random(len(cold_users)) < 0.6)
        batch.counts[blank, :, : c.OTHERS_CELL] = batch.activity[blank] = 0
        batch.counts[cold_items[batch.items], : c.NEAR] = 0
        arrays = (
            batch.user,
            batch.context,
            c.squash_totals(batch.activity),
            batch.items,
            c.squash(batch.counts),
            batch.correction,
            targets,
        )
        user, context, activity, chosen, counts, correction, target = (
            torch.from_numpy(a).to(totals.device) for a in arrays
        )
        asking = torch.cat([take(users, user), take(contexts, context), activity[:, None]], dim=1)
        scores = network.head(asking, items, totals * ~cold[2][:, None], chosen, counts)
        loss = (
            squared(scores, target)
            if self.predicts_counts
            else sampled_softmax(scores + correction, target)
        )
        return (
            loss + self.l2 * sum(p.square().sum() for p in network.parameters())
            if self.l2
            else loss
        )


def _scorer(
    network: Network, graphs: Graphs, data: Dataset, item_users: Array, largest: float
) -> ImgcGnnScorer:
    with torch.no_grad():
        finals, states, _ = network(0)
        towers = {
            kind: tower.frozen(own)
            for kind, tower, own in zip(KINDS, network.towers, states, strict=True)
        }
        head = network.head.frozen()
    users, contexts, items = map(as_array, finals)
    warm = Vectors.trained_on(data.log, users, items)
    return ImgcGnnScorer(
        warm,
        contexts,
        towers,
        graphs.grid,
        head,
        item_users,
        graphs.in_context,
        largest,
        graphs.implicit_share,
    )
