"""What perf's scripts pass around as an opaque `context`."""

from __future__ import annotations

from typing import Any

from pyunwind.binary.module import NO_LINE


class Context:
    """Describes the sample that is being handled."""

    def __init__(self) -> None:
        self.line = NO_LINE
        self.trace_fields: dict[str, Any] = {}

    def common_field(self, name: str) -> int:
        return int(self.trace_fields.get(name, -1))
