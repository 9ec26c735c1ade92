"""Comparing two profiles, which may be of two builds."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pyunwind.binary.module import UNKNOWN_NAME, Kind
from pyunwind.columnar.ranking import Coded, rank_columns
from pyunwind.profiles.labels import is_offset_name
from pyunwind.profiles.shares import Breakdown
from pyunwind.profiles.sort_keys import ORDERS

if TYPE_CHECKING:
    from pyunwind.profiles.locations import ModuleName
    from pyunwind.profiles.weighted import WeightedStacks

_BUILD_MARKS = re.compile(
    r"(?:\.(?:isra|constprop|part|lto_priv|llvm|__uniq|cold)(?:\.\d+)?)+$"  # GCC's and LLVM's copies,
    r"| \[clone [^]]*\]| \(\.llvm\.\d+\)"  # and the same once demangled.
    r"|::h[0-9a-f]{16}\b|\[[0-9a-f]{12,16}\]"  # Rust's hashes, in its legacy and its v0 mangling.
)
"""What a compiler adds to a function's name, and may add otherwise in the next build."""


class Change(NamedTuple):
    """A function's shares of two profiles, from 0 to 1."""

    name: str
    module: str
    own_before: float
    own_after: float
    total_before: float
    total_after: float


def changes(before: WeightedStacks, after: WeightedStacks, sort: str) -> list[Change]:
    """List every function, those first whose "self" or "total" share has changed most."""
    if sort not in ORDERS:
        raise ValueError(f"sort is 'self' or 'total', not {sort!r}")
    figures: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * 4)
    for side, profile in enumerate(aligned(before, after)):
        for share in Breakdown(profile, "sym,dso").top(None):
            figures[share.keys["sym"], share.keys["dso"]][side::2] = share.own, share.total

    def rank(change: Change) -> tuple[float, float, Change]:
        own, total = abs(change.own_after - change.own_before), abs(change.total_after - change.total_before)
        return (-own, -total, change) if sort == "self" else (-total, -own, change)

    return sorted((Change(*key, *shares) for key, shares in figures.items()), key=rank)


def aligned(before: WeightedStacks, after: WeightedStacks) -> tuple[WeightedStacks, WeightedStacks]:
    """Return both profiles under names that mean the same in each. Those of `after` win."""
    before.check_alike(after, "compare")
    old, new = _functions(before), _functions(after)
    successors = _successors(_names_by_title(old), _names_by_title(new))
    builds: defaultdict[str, set[tuple[int, str]]] = defaultdict(set)
    paths: dict[str, str] = {}
    for side, functions in enumerate((old, new)):
        for _, module in functions.values:
            title = successors.get(module.title, module.title)
            builds[title].add((side, module.build_id if module.kind is Kind.USER else ""))
            paths[title] = module.path

    def common_name(name: str, module: ModuleName) -> str:
        title = successors.get(module.title, module.title)
        if not is_offset_name(name, module.path):
            return name
        # An offset means the same in both only if they ran the same file.
        sides, build_ids = map(set, zip(*builds[title], strict=True))
        is_one_file = len(sides) == 1 or (len(build_ids) == 1 and "" not in build_ids)
        return f"{title}+{name.rpartition('+')[2]}" if is_one_file else UNKNOWN_NAME

    def common_module(module: ModuleName) -> ModuleName:
        return module._replace(path=paths.get(successors.get(module.title, module.title), module.path))

    comms = [{thread.comm for thread in profile.row_threads.ranked().values} for profile in (before, after)]
    gone, come = comms[0] - comms[1], comms[1] - comms[0]
    renamed = {gone.pop(): come.pop()} if len(gone) == len(come) == 1 else {}

    def renaming(profile: WeightedStacks, functions: Coded[tuple[str, ModuleName]]) -> WeightedStacks:
        names, modules = (
            functions.map(lambda pair: common_name(*pair)),
            profile.locations.modules.map(common_module),
        )
        threads = [thread._replace(comm=renamed.get(thread.comm, thread.comm)) for thread in profile.threads]
        return profile.remade(
            profile.locations._replace(names=names, modules=modules), threads, profile.tallies
        )

    return renaming(before, old), renaming(after, new)


def _functions(profile: WeightedStacks) -> Coded[tuple[str, ModuleName]]:
    """Return each scope's name, without the marks of its build, and its module."""
    names, modules = profile.locations.names, profile.locations.scope_modules
    examples, ranks = rank_columns(names.codes, modules.codes)
    plain = [_BUILD_MARKS.sub("", name) or name for name in names.take(examples).items()]
    return Coded(list(zip(plain, modules.take(examples).items(), strict=True)), ranks)


def _names_by_title(functions: Coded[tuple[str, ModuleName]]) -> dict[str, set[str]]:
    names: defaultdict[str, set[str]] = defaultdict(set)
    for name, module in functions.values:
        names[module.title].add(name)
    return names


def _successors(old: dict[str, set[str]], new: dict[str, set[str]]) -> dict[str, str]:
    """Pair a file that is gone, as `app-1`, with the new one that has the most of its functions."""
    gone, come = sorted(old.keys() - new.keys()), sorted(new.keys() - old.keys())
    pairs = [(first, second) for first in gone for second in come]
    shared = np.array([len(old[first] & new[second]) for first, second in pairs], np.int64)
    successors: dict[str, str] = {}
    for index in (-shared).argsort(kind="stable")[: np.count_nonzero(shared)].tolist():
        first, second = pairs[index]
        if first not in successors and second not in successors.values():
            successors[first] = second
    return successors
