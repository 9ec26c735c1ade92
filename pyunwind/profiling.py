"""A profile as its users see it: read from a recording, and written in any of our formats."""

from __future__ import annotations

import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from pyunwind.errors import RecordingWarning
from pyunwind.outputs.files import Destination, open_output, write_text
from pyunwind.profiles.aggregate import Aggregator
from pyunwind.profiles.tallies import totals
from pyunwind.profiles.weighted import Provenance, WeightedStacks
from pyunwind.profiles.weights import Scale, scale_for
from pyunwind.rule import STOPS, UNFINISHED

if TYPE_CHECKING:
    from pyunwind.engine.passes import Passes
    from pyunwind.engine.workers import Worker
    from pyunwind.frames import Sample
    from pyunwind.outputs.folded import Weight
    from pyunwind.perfdata.batch import Batch
    from pyunwind.profiles.comparison import Change
    from pyunwind.profiles.shares import Share
    from pyunwind.walk.stacks import Stacks


class Profile(WeightedStacks):
    """The stacks of one event, aggregated. `unit` is that of their periods: "nanoseconds" or "count"."""

    @classmethod
    def from_samples(cls, samples: Iterable[Sample], *, lines: bool = True) -> Profile:
        """Aggregate samples of one event, from any recordings. Each weighs its `period`."""
        from pyunwind.profiles.from_samples import stacks_of_samples

        return cls.merge([stacks_of_samples(samples, lines=lines)])

    def shares(
        self, sort: str = "self", *, callers: str | None = None, callees: str | None = None
    ) -> list[Share]:
        """Return the rows of `write_report`."""
        from pyunwind.profiles.shares import Breakdown

        return Breakdown(self, sort, callers=callers, callees=callees).top(None)

    def changes(self, base: Profile, sort: str = "self") -> list[Change]:
        """Return the rows of `write_diff`."""
        from pyunwind.profiles.comparison import changes

        return changes(base, self, sort)

    def folded(self, weight: Weight | None = None) -> dict[str, int]:
        """Return the number of samples, or with "period" their periods' sum, by `comm;root;...;leaf`.

        A profile that was made with a weight goes by that, unless told otherwise.
        """
        from pyunwind.outputs.folded import folded_stacks

        return folded_stacks(self, weight)

    def write_folded(self, file: Destination, weight: Weight | None = None) -> None:
        """Write `folded` as lines for flamegraph.pl or speedscope, to a path or an open file."""
        from pyunwind.outputs.folded import folded_chunks

        write_text(file, folded_chunks(self, weight))

    def write_flamegraph(
        self, file: Destination, title: str | None = None, *, base: Profile | None = None
    ) -> None:
        """Write an interactive flame graph, as one HTML page. With `base`, it shows the change from that."""
        from pyunwind.outputs.flamegraph import flamegraph_page

        write_text(file, [flamegraph_page(self, title, base).encode()])

    def write_report(
        self,
        file: Destination,
        limit: int | None = 30,
        sort: str = "self",
        width: int | None = None,
        *,
        callers: str | None = None,
        callees: str | None = None,
    ) -> None:
        """Write the top `limit` rows, in lines of at most `width`. `sort` is as for `report --sort`.

        With `callers` or `callees`, the rows are the neighbours of the function so named.
        """
        from pyunwind.outputs.report import report_text
        from pyunwind.profiles.shares import Breakdown

        breakdown = Breakdown(self, sort, callers=callers, callees=callees)
        write_text(file, [report_text(self, breakdown, limit, width).encode()])

    def write_diff(
        self,
        file: Destination,
        base: Profile,
        limit: int | None = 30,
        sort: str = "self",
        width: int | None = None,
    ) -> None:
        """Write the functions whose "self" or "total" share has changed most since `base`."""
        from pyunwind.outputs.report import diff_text

        write_text(file, [diff_text(base, self, self.changes(base, sort), limit, width).encode()])

    def write_pprof(self, file: Destination) -> None:
        """Write a gzipped pprof profile. It has addresses and source lines if this profile has."""
        from pyunwind.outputs.pprof.encoder import pprof_bytes

        with open_output(file) as stream:
            stream.write(pprof_bytes(self))

    def _repr_html_(self) -> str:
        from pyunwind.outputs.flamegraph import flamegraph_iframe

        return flamegraph_iframe(self)


def profile_of(passes: Passes, *, lines: bool, threads: bool, weight: str | None, advice: bool) -> Profile:
    """Make the profile in one pass, as a pipe allows no second. That is `Recording.profile`."""
    events = passes.header.events
    scale = scale_for(weight, passes.header, passes.selection.events)

    def aggregate(worker: Worker) -> tuple[dict[int, WeightedStacks], Scale, Any]:
        aggregator = Aggregator(passes.names, events, lines=lines, threads=threads)

        def added() -> Iterator[tuple[Batch, Stacks]]:
            for batch, stacks in passes.unwound(worker):
                aggregator.add(scale.weigh(batch, aggregator.rows_of(batch, stacks)))
                yield batch, stacks

        findings = _examined(added(), passes) if advice else deque(added(), maxlen=0)
        scale.finish(aggregator)
        return aggregator.profiles(), scale, findings

    by_event, scales, findings = zip(*passes.shared(aggregate), strict=True)
    parts = [item for own in by_event for item in own.items()]
    parts += scales[0].settle(list(scales), lost=passes.data.lost)
    parts.sort(key=lambda item: item[0])
    fallback = events[min(set(scale.weighed) & set(passes.selection.events or scale.weighed))]
    first, *others = dict.fromkeys([part.event for _, part in parts] or [fallback.family])
    if others:
        text = f"this profile is of {first}; to see {', '.join(others)} instead, name it with -e (or event=)"
        warnings.warn(text, RecordingWarning, stacklevel=3)
    profile = Profile.merge([Profile.empty(first, fallback.unit), *(p for _, p in parts if p.event == first)])
    profile.unit, profile.weight = scale.unit or profile.unit, weight
    passes.stop_counts = totals(profile.row_stops, profile.tallies.samples, len(STOPS))
    unfinished = sum(passes.stop_counts.item(STOPS.index(stop)) for stop in UNFINISHED)
    accounts = ((unfinished, _account(list(findings), passes)),) if advice and unfinished else ()
    profile.provenance = Provenance(1, (passes.data.name,), accounts)
    return profile


def _examined(unwound: Iterator[tuple[Batch, Stacks]], passes: Passes) -> Any:
    from pyunwind.doctor.findings import examine

    return examine(unwound, passes.names, passes.header)


def _account(findings: list[Any], passes: Passes) -> str:
    from pyunwind.doctor.account import account
    from pyunwind.doctor.text import account_text

    return account_text(account(findings, passes.data))
