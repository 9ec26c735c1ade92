"""Debug information that several processes read gives each site its own answer."""

import os

import numpy as np
import pytest

from pyunwind.binary.module import Line, Module
from pyunwind.engine import debug_lookups
from pyunwind.engine.naming import Names
from pyunwind.walk.sites import Sites
from support.modules import functions_of, mapped, offset_of


@pytest.mark.parametrize(("bytes_per_job", "forks"), [(1, 4), (1 << 20, 0)])
def test_pieces_are_put_back_in_order(bytes_per_job, forks, program, monkeypatch):
    monkeypatch.setattr(debug_lookups, "BYTES_PER_JOB", bytes_per_job)
    monkeypatch.setattr(debug_lookups, "SITES_PER_PIECE", 2)
    calls, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: calls.append(1) or fork())
    offsets = offset_of(program, "hidden") + np.arange(functions_of(program)["hidden"][1])
    np.random.default_rng(1).shuffle(offsets)
    names = Names(Sites(), inline=True)
    names.jobs = 3
    sites = names.sites.add_many(mapped(program), offsets)
    files, lines = names.lines(names.scopes_of(sites).scopes)

    alone = mapped(program)
    assert [names.chains[chain] for chain in names.chain[sites]] == alone.inlined(offsets.tolist())
    assert [(names.files[file], line) for file, line in zip(files, lines, strict=True)] == [
        line for own in alone.lines(offsets.tolist()) for line in own
    ]
    assert len(calls) == forks


def lines_by_site(*answers):
    """Name a site per answer, with nothing inlined, and then let the module give those lines."""
    members = {"debug_size": 1, "lines": lambda _, offsets: [answers[offset] for offset in offsets]}
    names = Names(Sites(), inline=True)
    sites = names.sites.add_many(type("Told", (Module,), members)("app"), np.arange(len(answers)))
    return [names.line(scope) for scope in names.scopes_of(sites).scopes]


def test_inlined_calls_that_only_a_later_reading_finds_take_no_other_site_s_line():
    own, call = Line("a.h", 1), Line("a.c", 2)
    assert lines_by_site((own, call), (), (own, call)) == [own, Line(None, None), own]


@pytest.mark.parametrize("number", [-5, 2**64 - 1])
def test_an_impossible_line_is_unknown(number):
    assert lines_by_site((Line("a.c", number),)) == [Line("a.c", None)]
