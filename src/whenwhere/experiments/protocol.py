"""How a log is split and a model measured on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from whenwhere.data.event_types import GOAL, HAD, goal_types, has_flag, type_flags
from whenwhere.data.events import Events
from whenwhere.data.splits import TEST, TRAIN, VALID, assign, k_core
from whenwhere.experiments.evaluation import Evaluation, evaluate
from whenwhere.model import Model, Run
from whenwhere.recommender.changing import Recommender
from whenwhere.recommender.training import fit_with

_REPLAYED = 3000


@dataclass(frozen=True)
class Protocol:
    """None means "as suits the log". See `split` and `evaluate` for the meanings."""

    split: str | None = None
    valid: float = 0.1
    test: float = 0.1
    core: int = 0  # keep only the k-core of the log, for this k
    k: int = 20
    per: str | None = None
    repeats: bool | None = None
    place: bool = True
    requests: int | None = None
    split_seed: int = 0
    goal: str | Sequence[str] | None = None  # as in `fit`

    def of_type(self, events: Events, flag: int) -> Events:
        """The events whose type has a flag from `event_types`, under this protocol's goal."""
        flags = type_flags(events.names.categories["event"].keys, goal_types(self.goal))
        return events.take(has_flag(flags, events.log.event, flag))

    def prepare(self, events: Events) -> "Prepared":
        events = k_core(events, self.core) if self.core > 1 else events
        by = self.split or ("time" if events.log.has_time else "random")
        has_context = events.log.context.size > 0 or events.log.has_place
        per = self.per or {"time": "replay", "last": "moment"}.get(
            by, "context" if has_context else "user"
        )
        parts = assign(events.log, by, self.valid, self.test, self.split_seed)
        known = events.take(parts != TEST)
        protocol = replace(
            self,
            split=by,
            goal=",".join(goal_types(self.goal) or ()) or None,
            per=per,
            repeats=self.of_type(known, GOAL).repeats if self.repeats is None else self.repeats,
            requests=self.requests or (_REPLAYED if per == "replay" else None),
        )
        if by == "random":
            return Prepared(
                protocol,
                events.take(parts == TRAIN),
                events.take(parts == VALID),
                events.take(parts == TEST),
            )
        # Leaving out the events just before the test would handicap every model, so each holds out
        # its own.
        return Prepared(protocol, known, None, events.take(parts == TEST))


@dataclass(frozen=True)
class Prepared:
    protocol: Protocol
    train: Events
    valid: Events | None
    test: Events
    allow: Any = None  # the only items to rank

    def fit(self, model: Model, run: Run) -> Recommender:
        return fit_with(
            self.train,
            model,
            self.valid if self.valid is not None and len(self.valid) else None,
            replace(run, goal=goal_types(self.protocol.goal)),
        )

    def measure(self, recommender: Recommender, cutoffs: Sequence[int] = ()) -> Evaluation:
        protocol = self.protocol
        options: dict[str, Any] = {
            name: getattr(protocol, name) for name in ("per", "repeats", "place", "requests")
        }
        deny = None if protocol.repeats or self.valid is None else protocol.of_type(self.valid, HAD)
        return evaluate(
            recommender,
            self.test,
            protocol.k,
            allow=self.allow,
            deny=deny,
            cutoffs=cutoffs,
            seed=protocol.split_seed,
            **options,
        )
