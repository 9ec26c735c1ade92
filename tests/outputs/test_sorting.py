"""The NumPy sorts, against Python's own."""

from itertools import chain, pairwise, takewhile
from operator import eq

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pyunwind.columnar.portions import portions
from pyunwind.columnar.ranking import Coded, narrowed, rank_columns, rank_paths, rank_repeats

EDGES = [0, 1, 2, 254, 255, 256, 65534, 65535, 65536, (1 << 31) - 1]


def assert_ranks(ranking, items):
    expected = sorted(set(items))
    assert [items[index] for index in ranking.examples] == expected
    assert [expected[rank] for rank in ranking.ranks] == items


@st.composite
def headed_paths(draw):
    """Most begin as an earlier one does, so ties last for many rounds."""
    steps = st.lists(st.sampled_from(draw(st.lists(st.sampled_from(EDGES), min_size=1))), max_size=70)
    paths = [()]
    for _ in range(draw(st.integers(0, 12))):
        paths.append(draw(st.sampled_from(paths))[: draw(st.integers(0, 140))] + tuple(draw(steps)))
    return [(draw(st.sampled_from([0, 300])), path) for path in draw(st.lists(st.sampled_from(paths)))]


@given(headed_paths())
def test_paths_rank_as_tuples_do(items):
    heads = np.array([head for head, _ in items], int)
    lengths = np.array([len(path) for _, path in items], int)
    steps = narrowed(np.fromiter(chain.from_iterable(path[::-1] for _, path in items), int))
    ranking, shared = rank_paths(heads, steps, lengths.cumsum() - lengths, lengths)
    assert_ranks(ranking, items)
    assert shared.tolist() == [
        sum(takewhile(bool, map(eq, before, path))) * (head_before == head)
        for (head_before, before), (head, path) in pairwise([(None, ()), *sorted(set(items))])
    ]


@given(st.lists(st.tuples(*[st.sampled_from([*EDGES, 1 << 62, 1 << 63, (1 << 64) - 1])] * 4)))
def test_wide_columns_do_not_overflow(items):
    assert_ranks(rank_columns(*np.array(items, np.uint64).reshape(-1, 4).T), items)


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 7, 1 << 40, (1 << 64) - 1])] * 2)))
def test_repeated_rows_rank_alike_though_hashes_collide(items):
    assert_ranks(rank_repeats(*np.array(items, np.uint64).reshape(-1, 2).T), items)


def test_ranking_drops_unused_and_repeated_values():
    ranked = Coded(["b", "unused", "a", "b"], np.array([3, 2, 0])).ranked()
    assert (ranked.values, ranked.codes.tolist()) == (["a", "b"], [1, 0, 1])


@given(st.lists(st.integers(0, 9)), st.integers(1, 12))
def test_portions_hold_every_row_once(lengths, size):
    found = list(portions(np.array(lengths, int), size))
    assert [length for rows, _ in found for length in lengths[rows]] == lengths
    for rows, items in found:
        assert (items.start, items.stop) == (sum(lengths[: rows.start]), sum(lengths[: rows.stop]))
