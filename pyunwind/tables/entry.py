"""An unwind table's description of one function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Protocol

from pyunwind.rule import Method, Rule


class Entry(ABC):
    """Covers the file's addresses from `start` up to `end`."""

    __slots__ = ("end", "start")
    start: int
    end: int
    method: Method

    @abstractmethod
    def rule(self, address: int) -> Rule:
        """Decode the rule at `address`. Raises FormatError if the entry is damaged."""


class Table(Protocol):
    def find(self, address: int) -> Entry | None:
        """Return the entry that describes `address`. Raises FormatError if the table is damaged there."""
