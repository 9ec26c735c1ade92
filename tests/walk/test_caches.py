"""The caches before the rules may be too small, but never give one address another's node."""

import random

import numpy as np

from pyunwind.binary.mappings import Mapping, Mappings
from pyunwind.binary.module import Module
from pyunwind.walk.arrival import ARRIVALS
from pyunwind.walk.node import NOWHERE
from pyunwind.walk.replay import locator

BASE, SIZE = 0x10000, 0x400


class Telling:
    """A node spells out what was asked."""

    def __init__(self, modules):
        self.modules, self.asked = modules, []

    def spell(self, module, offset, arrival):
        return (self.modules.index(module) + 1) << 32 | offset << 8 | arrival

    def node(self, *question):
        self.asked.append(question)
        return self.spell(*question)

    def nodes(self, module, offsets, arrival):
        return np.array([self.node(module, offset, arrival) for offset in offsets.tolist()])


def test_crowded_caches_keep_processes_modules_and_arrivals_apart(monkeypatch):
    monkeypatch.setattr(locator, "CACHE_SLOTS", 64)
    chance, modules, nothing = random.Random(1), [Module(name) for name in "abc"], Mappings(Module("jit"))
    resolver = Telling(modules)
    finder = locator.Locator(resolver)
    # All processes have their code at the same addresses.
    processes = [(chance.choice(modules), 16 * chance.randrange(4)) for _ in range(200)]
    spaces = [nothing.after([Mapping(BASE, BASE + SIZE, offset, module)]) for module, offset in processes]
    for _ in range(60):
        present = chance.sample(range(len(spaces)), chance.choice([1, 2, 3, 7, 40]))
        contexts = finder.enter([spaces[index] for index in present])
        for count in (3, 300):
            who, steps, arrivals = (
                np.array(chance.choices(values, k=count))
                for values in (range(len(present)), range(-4, chance.choice([8, SIZE])), range(ARRIVALS))
            )
            expected = [
                resolver.spell(module, offset + step, arrival) if step >= 0 else NOWHERE
                for (module, offset), step, arrival in zip(
                    (processes[present[each]] for each in who), steps.tolist(), arrivals.tolist(), strict=True
                )
            ]
            assert finder.lookup(contexts[who] + arrivals, BASE + steps).tolist() == expected
    assert len(resolver.asked) == len(set(resolver.asked))
