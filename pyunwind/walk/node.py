"""A frame as one integer, so that one cache lookup tells all about it. Only this module knows the bits.

A node has four fields. From the highest bits down:

    site   the instruction, as an index into `Sites`
    rule   how the frame is left, as an index into a `Rulebook`
    how    the method and backend that leave it, which is how its caller is found, as an index into `HOWS`
    back   how far before the found address the instruction is

Each function takes a node or an array of them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from pyunwind.backends import NAMES
from pyunwind.errors import BackendError
from pyunwind.rule import Method

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Ints

Packed = TypeVar("Packed", int, "Ints")

_BACK_BITS, _HOW_BITS, _RULE_BITS = 2, 10, 20
_HOW_SHIFT = _BACK_BITS
_RULE_SHIFT = _HOW_SHIFT + _HOW_BITS
_SITE_SHIFT = _RULE_SHIFT + _RULE_BITS
_BACK_MASK, _HOW_MASK = (1 << _BACK_BITS) - 1, (1 << _HOW_BITS) - 1
LAST_RULE = (1 << _RULE_BITS) - 1

NOWHERE = 0
"""The site, and the node, of every address outside executable memory."""

HOWS: list[tuple[Method, str | None]] = []
"""How a frame was found, and by which backend. It grows when a user's backend is met."""
_FIRST_HOW: dict[str | None, int] = {}
_METHOD_NUMBERS = {method: number for number, method in enumerate(Method)}


def admit_backend(name: str | None) -> None:
    """Give a backend its entries in `HOWS`. Workers agree on those that were made before they started."""
    if name not in _FIRST_HOW:
        if len(HOWS) + len(Method) > _HOW_MASK:
            raise BackendError(f"one process can use {len(_FIRST_HOW) - 1} backend names, and no more")
        _FIRST_HOW[name] = len(HOWS)
        HOWS.extend((method, name) for method in Method)


for _name in (None, *NAMES):
    admit_backend(_name)


def how_number(method: Method, backend: str | None = None) -> int:
    """Return the index into `HOWS`. Without a backend, it is the method's position in `Method`."""
    if backend not in _FIRST_HOW:
        admit_backend(backend)
    return _FIRST_HOW[backend] + _METHOD_NUMBERS[method]


def make_node(site: Any = NOWHERE, rule: Any = 0, how: Any = 0, back: Any = 0) -> Any:
    """Any field may be an array."""
    return (site << _SITE_SHIFT) | ((rule << _RULE_SHIFT) | (how << _HOW_SHIFT) | back)


def site_of(node: Packed) -> Packed:
    return node >> _SITE_SHIFT


def rule_of(node: Packed) -> Packed:
    return (node >> _RULE_SHIFT) & LAST_RULE


def how_of(node: Packed) -> Packed:
    return (node >> _HOW_SHIFT) & _HOW_MASK


def back_of(node: Packed) -> Packed:
    return node & _BACK_MASK


def with_site(node: Packed, site: Packed) -> Packed:
    return (node & ((1 << _SITE_SHIFT) - 1)) | (site << _SITE_SHIFT)


def with_how(node: Packed, how: Packed | int) -> Packed:
    return (node & ~(_HOW_MASK << _HOW_SHIFT)) | (how << _HOW_SHIFT)


def with_back(node: Packed, back: Packed | int) -> Packed:
    return (node & ~_BACK_MASK) | back
