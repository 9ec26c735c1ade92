"""Samples as objects, with the registers of Intel's PEBS records where the raw data is one."""

import struct

EVTYPE_GENERIC, EVTYPE_PEBS, EVTYPE_PEBS_LL, EVTYPE_IBS = range(4)

_PEBS_SIZE = 144
_LOAD_LATENCY_SIZE = 176


class PerfEvent:
    """Any sample. `event_num` counts those made."""

    event_num = 0

    def __init__(
        self, name: str, comm: str, dso: str, symbol: str, raw_buf: bytes, ev_type: int = EVTYPE_GENERIC
    ) -> None:
        vars(self).update(name=name, comm=comm, dso=dso, symbol=symbol, raw_buf=raw_buf, ev_type=ev_type)
        PerfEvent.event_num += 1

    def show(self) -> None:
        """Print one line about the sample."""
        line = "PMU event: name={name:>12}, symbol={symbol:>24}, comm={comm:>8}, dso={dso:>12}"
        print(line.format_map(vars(self)))

    def _read_words(self, raw_buf: bytes, at: int, *names: str) -> None:
        vars(self).update(zip(names, struct.unpack_from(f"<{len(names)}Q", raw_buf, at), strict=True))


class PebsEvent(PerfEvent):
    """A PEBS record. `pebs_num` counts those made."""

    pebs_num = 0

    def __init__(
        self, name: str, comm: str, dso: str, symbol: str, raw_buf: bytes, ev_type: int = EVTYPE_PEBS
    ) -> None:
        super().__init__(name, comm, dso, symbol, raw_buf, ev_type)
        self._read_words(raw_buf, 0, "flags", "ip", "ax", "bx", "cx", "dx", "si", "di", "bp", "sp")
        PebsEvent.pebs_num += 1


class PebsNHM(PebsEvent):
    """A PEBS record with a load's address, source and latency. `pebs_nhm_num` counts those made."""

    pebs_nhm_num = 0

    def __init__(
        self, name: str, comm: str, dso: str, symbol: str, raw_buf: bytes, ev_type: int = EVTYPE_PEBS_LL
    ) -> None:
        super().__init__(name, comm, dso, symbol, raw_buf, ev_type)
        self._read_words(raw_buf, _PEBS_SIZE, "status", "dla", "dse", "lat")
        PebsNHM.pebs_nhm_num += 1


def create_event(name: str, comm: str, dso: str, symbol: str, raw_buf: bytes) -> PerfEvent:
    """Return an object of the class that the size of `raw_buf` suggests."""
    kind = {_PEBS_SIZE: PebsEvent, _LOAD_LATENCY_SIZE: PebsNHM}.get(len(raw_buf), PerfEvent)
    return kind(name, comm, dso, symbol, raw_buf)
