"""One table answers for many address spaces, each at its own moment."""

from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pyunwind.binary import mappings
from pyunwind.binary.mappings import NO_CODE, Mapping, Mappings
from pyunwind.binary.module import Module
from pyunwind.walk.arrival import ARRIVALS, Arrival
from pyunwind.walk.regions import OUTSIDE, Regions

MODULES = [Module("jit"), Module("a"), Module("b")]
changes = st.tuples(st.integers(0, 99), st.integers(0, 12), st.integers(1, 3), st.integers(0, 3))


# With the larger unit, mappings fill most of memory, and pages of the tree do meet in the table.
@patch.object(mappings, "PAGE_ENTRIES", 3)
@given(st.lists(changes, max_size=30), st.sampled_from([1 << 12, 1 << 60]))
def test_search_matches_a_model_of_pages(history, unit):
    states = [(Mappings(MODULES[0]), {})]
    regions = Regions(lambda module: MODULES.index(module) * ARRIVALS)
    for parent, first, count, kind in history:
        space, pages = states[-1 if parent > 30 else parent % len(states)]
        pages = {page: found for page, found in pages.items() if not first <= page < first + count}
        for page in range(first, first + count) if kind < 3 else ():
            pages[page] = (kind * ARRIVALS, 7 + (page - first) * unit if kind else page * unit)
        change = Mapping(first * unit, (first + count) * unit, 7, [None, *MODULES[1:], NO_CODE][kind])
        states.append((space.after([change]), pages))
        regions.enter([space])  # What it remembers of a state must not outlast a change.

    regions.enter([space for space, _ in states])
    addresses = np.array([page * unit for page in range(16)], np.uint64).view(np.int64)
    for index, (_, pages) in enumerate(states):
        tables, offsets = regions.search(np.full(16, index), addresses, np.full(16, Arrival.EXACT))
        offsets = offsets.view(np.uint64)
        assert {page: (tables[page], offsets[page]) for page in range(16) if tables[page] != OUTSIDE} == pages
