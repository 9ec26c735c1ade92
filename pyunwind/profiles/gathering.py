"""Making a recording's profile in one pass, as a pipe allows no second."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from pyunwind.errors import RecordingWarning
from pyunwind.profiles.aggregate import Aggregator, Detail
from pyunwind.profiles.tallies import totals
from pyunwind.profiles.weighted import Provenance, WeightedStacks
from pyunwind.profiles.weights import Scale, scale_for
from pyunwind.rule import STOPS, UNFINISHED

if TYPE_CHECKING:
    from pyunwind.engine.passes import Passes
    from pyunwind.engine.workers import Worker
    from pyunwind.perfdata.batch import Batch
    from pyunwind.walk.stacks import Stacks

    Unwound = Iterator[tuple[Batch, Stacks]]


class Adviser(NamedTuple):
    """Looks on during the pass, to say afterwards why stacks are unfinished."""

    examine: Callable[[Unwound], Any]
    """Goes through one worker's batches."""
    explain: Callable[[list[Any]], str]
    """Takes what `examine` returned in each worker."""


def gather(passes: Passes, detail: Detail, weight: str | None, adviser: Adviser | None) -> WeightedStacks:
    """The arguments are those of `Recording.profile`."""
    scale = scale_for(weight, passes.header, passes.selection.events)

    def aggregate(worker: Worker) -> tuple[dict[int, WeightedStacks], Scale, Any]:
        aggregator = Aggregator(passes.names, passes.header.events, detail)

        def added() -> Unwound:
            for batch, stacks in passes.unwound(worker):
                aggregator.add(scale.weigh(batch, aggregator.rows_of(batch, stacks)))
                yield batch, stacks
                del batch, stacks

        findings = adviser.examine(added()) if adviser else deque(added(), maxlen=0)
        scale.finish(aggregator)
        return aggregator.profiles(), scale, findings

    by_event, scales, findings = zip(*passes.shared(aggregate), strict=True)
    parts = [item for own in by_event for item in own.items()]
    parts += scales[0].settle(list(scales), lost=passes.data.lost)
    fallback = passes.header.events[min(set(scale.weighed) & set(passes.selection.events or scale.weighed))]
    profile = _of_first_event(parts) if parts else WeightedStacks.empty(fallback.family, fallback.unit)
    profile.unit, profile.weight = scale.unit or profile.unit, weight
    passes.stop_counts = totals(profile.row_stops, profile.tallies.samples, len(STOPS))
    unfinished = sum(passes.stop_counts.item(STOPS.index(stop)) for stop in UNFINISHED)
    accounts = ((unfinished, adviser.explain(list(findings))),) if adviser and unfinished else ()
    profile.provenance = Provenance(1, (passes.data.name,), accounts)
    return profile


def _of_first_event(parts: list[tuple[int, WeightedStacks]]) -> WeightedStacks:
    """Each part comes with the number of its event."""
    ordered = [part for _, part in sorted(parts, key=lambda item: item[0])]
    first, *others = dict.fromkeys(part.event for part in ordered)
    if others:
        text = f"this profile is of {first}; to see {', '.join(others)} instead, name it with -e (or event=)"
        warnings.warn(text, RecordingWarning, stacklevel=4)
    return WeightedStacks.merge(part for part in ordered if part.event == first)
