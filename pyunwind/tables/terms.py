"""Values that come from a register by adding and loading, and how a rule says them."""

from __future__ import annotations

from pyunwind.rule import CFA, Expression, Place, Value
from pyunwind.tables.expression import BREGX, CONSTANT, DEREF, PLUS

Term = tuple[int, ...]
"""(r, a) is r + a; (r, a, b) is *(r + a) + b; and so on."""


def shifted(term: Term, offset: int) -> Term:
    return (term[0], term[1] + offset) if len(term) == 2 else (*term[:-1], term[-1] + offset)


def loaded(address: Term) -> Term:
    return (*address, 0)


def distance(term: Term | None, origin: Term | None) -> int | None:
    """Return term - origin, if that is a constant."""
    return term[-1] - origin[-1] if term and origin and term[:-1] == origin[:-1] else None


def as_value(term: Term, cfa: Term | None = None) -> Value:
    """Say a term as a rule does. A slot at a fixed distance from `cfa` is counted from there."""
    if len(term) == 2:
        return Place(term[0], term[1])
    if term[-1] == 0 and (offset := distance(term[:-1], cfa)) is not None:
        return Place(CFA, offset, load=True)
    if term[2:] == (0,):
        return Place(term[0], term[1], load=True)
    operations = [(BREGX, term[0], term[1])]
    for offset in term[2:]:
        operations += [(DEREF, 0, 0), (CONSTANT, offset, 0), (PLUS, 0, 0)]
    return Expression(tuple(operations))
