"""The mapping.txt of ProGuard and R8. https://r8.googlesource.com/r8/+/refs/heads/main/doc/retrace.md

com.example.Cart -> a.b:
    1:4:void com.example.Price.add(int):20:23 -> c
    1:4:int total():57 -> c

Methods that share a range and a name were inlined into the last of them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

_CLASS = re.compile(r"(\S+) -> (\S+):")
_METHOD = re.compile(r"\s+(\d+:\d+:)?\S+ ([^\s(]+)\(\S* -> (\S+)")
_SYNTHESIZED = re.compile(r"""\s*#.*com\.android\.tools\.r8\.synthesized""")


class Original(NamedTuple):
    name: str
    is_synthesized: bool


@dataclass
class _Member:
    """A class or a method, by its name in the source."""

    name: str
    is_synthesized: bool = False
    methods: dict[str, list[_Member]] = field(default_factory=dict)


class Renamings:
    """Is false until a file with a class has been added."""

    def __init__(self) -> None:
        self._classes: dict[str, _Member] = {}

    def __bool__(self) -> bool:
        return bool(self._classes)

    def add(self, lines: Iterable[str]) -> None:
        owner = latest = _Member("")
        latest_place = None
        for line in lines:
            if _SYNTHESIZED.match(line):
                latest.is_synthesized = True
            elif found := _CLASS.match(line):
                owner = latest = self._classes[found[2]] = _Member(found[1])
                latest_place = None
            elif found := _METHOD.match(line):
                span, name, short_name = found.groups()
                methods = owner.methods.setdefault(short_name, [])
                if span and (span, short_name) == latest_place:
                    methods.pop()
                methods.append(latest := _Member(name if "." in name else f"{owner.name}.{name}"))
                latest_place = span, short_name
            elif not line.lstrip().startswith("#"):  # A field, which may be synthesized too.
                latest = _Member("")

    def original(self, method: str) -> Original | None:
        """Overloads can share a short name. A frame does not tell them apart, so it gets all of theirs."""
        short_class, _, short_name = method.rpartition(".")
        if not (owner := self._classes.get(short_class)):
            return None
        if not (methods := owner.methods.get(short_name)):
            return Original(f"{owner.name}.{short_name}", owner.is_synthesized)
        made_up = {each.name for each in methods if each.is_synthesized}
        written = dict.fromkeys(each.name for each in methods if each.name not in made_up)
        return Original("|".join(written) or methods[0].name, not written)
