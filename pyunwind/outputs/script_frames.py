"""The lines that `perf script` prints for a frame."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.arrays import pick
from pyunwind.outputs.text import all_printable, printable
from pyunwind.walk.sites import HOWS, NOWHERE, UNKNOWN

if TYPE_CHECKING:
    from pyunwind.arrays import Ints
    from pyunwind.naming import Names


class FrameFormat(NamedTuple):
    names: Names
    fields: frozenset[str]
    stacked: bool
    """Whether frames get lines of their own, as in a call graph, or one follows its sample's fields."""
    full_paths: bool

    def texts(self, sites: Ints, addresses: Ints, hows: Ints | None = None) -> Iterable[str]:
        """Format frames column by column. One with inlined functions gets a line for each first."""
        names, fields, own = self.names, self.fields, sites.tolist()
        names.update()
        modules, offsets = names.sites.listed(sites)
        symbols, chains = (
            pick(names.symbols, names.symbol.take(sites)),
            pick(names.chains, names.chain.take(sites)),
        )
        starts = list(map(("\t%16x" if self.stacked else " %16x").__mod__, addresses.tolist()))
        functions = distances = places = [""] * len(own)
        if "sym" in fields:
            starts = [start + " " for start in starts]
            functions = all_printable([symbol.name if symbol else "[unknown]" for symbol in symbols])
            if "symoff" in fields:
                pairs = zip(symbols, offsets, strict=True)
                distances = ["+" + hex(offset - symbol.start) if symbol else "" for symbol, offset in pairs]
        if fields & {"dso", "dsoff"}:
            files = {module: f" ({printable(module.path)})" for module in set(modules)}
            places = list(map(files.__getitem__, modules))
        if "dsoff" in fields:
            rows = zip(places, modules, offsets, strict=True)
            places = [place if module is UNKNOWN else f"{place[:-1]}+{at:#x})" for place, module, at in rows]
        if hows is not None:
            notes = [f" [{', '.join(filter(None, how))}]" for how in HOWS]
            places = [place + notes[how] for place, how in zip(places, hows.tolist(), strict=True)]
        if "srcline" in fields:
            names.lines(names.first_scope.take(sites))
            levels = (len(chain) * self.stacked for chain in chains)
            places = list(map(str.__add__, places, map(self._source_line, own, levels)))
        ends = ["\n" * self.stacked] * len(own)
        texts = list(map("".join, zip(starts, functions, distances, places, ends, strict=True)))

        if self.stacked:
            counts = np.diff(names.first_scope).take(sites) - 1
            hosts = counts.nonzero()[0].tolist()
            inlined = all_printable([name for host in hosts for name in chains[host]])
            cuts = pairwise([0, *counts[hosts].cumsum().tolist()])
            for host, (first, end) in zip(hosts, cuts, strict=True):
                texts[host] = (
                    self._inlined(own[host], starts[host], inlined[first:end], distances[host]) + texts[host]
                )
        return texts

    def _inlined(self, site: int, start: str, functions: list[str], distance: str) -> str:
        if "sym" not in self.fields:
            functions = [""] * len(functions)
        if "srcline" in self.fields:
            functions = [f"{name}{distance}{self._source_line(site, i)}" for i, name in enumerate(functions)]
            distance = ""
        end = f"{distance} (inlined)\n"
        return start + (end + start).join(functions) + end

    def _source_line(self, site: int, level: int) -> str:
        if site == NOWHERE:
            return ""
        file, line = self.names.line(self.names.first_scope[site] + level)
        if file:
            text = f"{file if self.full_paths else file.rpartition('/')[2]}:{line or 0}"
        else:
            module, offset = self.names.sites[site]
            text = f"{module.path.rpartition('/')[2]}[{offset:x}]"
        return f"\n  {printable(text)}"
