"""A profile as its users see it: the stacks of `profiles/`, with a method for each writer here."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from pyunwind.outputs.files import Destination, open_output, write_text
from pyunwind.profiles.weighted import WeightedStacks

if TYPE_CHECKING:
    from pyunwind.frames import Sample
    from pyunwind.outputs.folded import Weight
    from pyunwind.profiles.comparison import Change
    from pyunwind.profiles.shares import Share


class Profile(WeightedStacks):
    """The stacks of one event, aggregated. `unit` is that of their periods: "nanoseconds" or "count"."""

    @classmethod
    def from_samples(cls, samples: Iterable[Sample], *, lines: bool = True) -> Profile:
        """Aggregate samples of one event, from any recordings. Each weighs its `period`."""
        from pyunwind.profiles.from_samples import stacks_of_samples

        return cls.of(stacks_of_samples(samples, lines=lines))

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
