"""Rules that need what no sample of a batch has: the red zone, or the length of a scalable vector.

The stepper would find so anew for each sample, at 20 µs or more.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from pyunwind.columnar.arrays import groups
from pyunwind.columnar.ranking import in_use
from pyunwind.rule import STOPS, Method, Rule, Stop
from pyunwind.tables.expression import inputs, loads_below
from pyunwind.walk.node import back_of, rule_of, site_of, with_back, with_site
from pyunwind.walk.replay.rulebook import COMPUTED, WALK_AGAIN

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints
    from pyunwind.walk.replay.lockstep import Lockstep
    from pyunwind.walk.replay.rulebook import Rulebook
    from pyunwind.walk.stepper import Stepper

_NOT_FOR_THE_RED_ZONE = [STOPS.index(Stop.DUMP_EXHAUSTED), STOPS.index(Stop.DEPTH_LIMIT)]


class Lacking:
    """Does for one walk in lockstep what the stepper does once such a rule has failed."""

    def __init__(self, walk: Lockstep, rulebook: Rulebook, stepper: Stepper) -> None:
        self._walk, self._rulebook, self._stepper = walk, rulebook, stepper
        self._in_red_zone = np.zeros(len(walk.sp), np.bool_)

    def replace_leaves(self, nodes: Ints) -> None:
        """A dump starts at sp. So where the caller's sp is kept below it, only the instructions can help."""
        rulebook, rules = self._rulebook, rule_of(nodes)
        computed = rules[rulebook.columns().kind.take(rules) == COMPUTED]
        for number in in_use(computed, len(rulebook.ways)).tolist():
            if (rule := self._table_rule(number)) and loads_below(rule.cfa, self._walk.arch.sp):
                samples = (rules == number).nonzero()[0]
                self._in_red_zone[samples] = True
                for node, rows in groups(nodes.take(samples)):
                    bits = rulebook.bits(
                        self._second_say(node, rule, exact=True) or Stop.RED_ZONE, exact=True
                    )
                    nodes[samples.take(rows)] = with_back(with_site(bits, site_of(node)), back_of(node))

    def explain_red_zone(self) -> None:
        walk = self._walk
        if len(ended := (self._in_red_zone & (walk.depth == 1)).nonzero()[0]):
            is_other = np.isin(walk.stop.take(ended), _NOT_FOR_THE_RED_ZONE)
            walk.stop[ended[~is_other]] = STOPS.index(Stop.RED_ZONE)

    def explain_vector_length(self) -> None:
        walk, vector = self._walk, self._walk.arch.vector_length
        if not vector or vector.register in walk.snapshots.layout.slots:
            return
        stalled = (walk.stop == WALK_AGAIN).nonzero()[0]
        for node, rows in groups(walk.last_node.take(stalled)):
            rule = self._table_rule(rule_of(node))
            is_scaled = rule and inputs(rule.cfa) == {walk.arch.sp, vector.register}
            if rule and is_scaled and not self._second_say(node, rule, exact=not back_of(node)):
                walk.stop[stalled.take(rows)] = STOPS.index(Stop.VECTOR_LENGTH_UNKNOWN)

    def _table_rule(self, number: int) -> Rule | None:
        way = self._rulebook.ways[number]
        return way if isinstance(way, Rule) and way.method is Method.CFI else None

    def _second_say(self, node: int, rule: Rule, *, exact: bool) -> Rule | None:
        return self._stepper.second_say(rule.method, site_of(node), back_of(node), exact)
