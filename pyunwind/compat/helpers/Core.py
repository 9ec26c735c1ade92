"""Nested dictionaries, and the names of the values in tracepoint fields."""

from collections import defaultdict
from typing import Any


def autodict() -> defaultdict[Any, Any]:
    """Return a dictionary in which a missing key holds another such dictionary."""
    return defaultdict(autodict)


flag_fields = autodict()
symbolic_fields = autodict()
trace_flags = {0: "NONE", 1: "IRQS_OFF", 2: "IRQS_NOSUPPORT", 4: "NEED_RESCHED", 8: "HARDIRQ", 16: "SOFTIRQ"}


def define_flag_field(event_name: str, field_name: str, delim: str) -> None:
    """Declare a field to be a set of bits, whose names `flag_str` joins by `delim`."""
    flag_fields[event_name][field_name].update(delim=delim)


def define_flag_value(event_name: str, field_name: str, value: int, field_str: str) -> None:
    """Name one or more bits of a field."""
    flag_fields[event_name][field_name]["values"].update({value: field_str})


def define_symbolic_field(event_name: str, field_name: str) -> None:
    """Declare a field to be an enumeration."""
    symbolic_fields[event_name].setdefault(field_name, autodict())


def define_symbolic_value(event_name: str, field_name: str, value: int, field_str: str) -> None:
    """Name one value of a field."""
    symbolic_fields[event_name][field_name]["values"].update({value: field_str})


def flag_str(event_name: str, field_name: str, value: int) -> str:
    """Return the names of the bits that are set in a field's value."""
    field = flag_fields[event_name][field_name]
    return _bit_names(field["values"], value, f" {field['delim']} " if field["delim"] else "")


def symbol_str(event_name: str, field_name: str, value: int) -> str:
    """Return the name of a field's value, or "" if it has none."""
    return str(symbolic_fields[event_name][field_name]["values"].get(value, ""))


def trace_flag_str(value: int) -> str:
    """Return the names of the bits in `common_flags`."""
    return _bit_names(trace_flags, value, " | ")


def _bit_names(names: dict[int, str], value: int, separator: str) -> str:
    if not value:
        return names.get(0, "")
    found = []
    for bits in sorted(filter(None, names)):
        if value & bits == bits:
            found.append(names[bits])
            value ^= bits
    return separator.join(found)


def taskState(state: int) -> str:
    """Return the letter for `sched_switch`'s `prev_state`."""
    return {0: "R", 1: "S", 2: "D", 64: "DEAD"}.get(state, "Unknown")


class EventHeaders:
    """The arguments that all tracepoint handlers have in common."""

    def __init__(
        self,
        common_cpu: int,
        common_secs: int,
        common_nsecs: int,
        common_pid: int,
        common_comm: str,
        common_callchain: list[dict[str, Any]],
    ) -> None:
        self.cpu, self.secs, self.nsecs = common_cpu, common_secs, common_nsecs
        self.pid, self.comm, self.callchain = common_pid, common_comm, common_callchain

    def ts(self) -> int:
        """Return the time in nanoseconds."""
        return self.secs * 1_000_000_000 + self.nsecs

    def ts_format(self) -> str:
        """Return seconds, a dot and microseconds, which perf does not pad with zeros."""
        return f"{self.secs}.{self.nsecs // 1000}"
