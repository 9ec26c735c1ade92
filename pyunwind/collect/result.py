"""The file that `record` writes."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING

import numpy as np

from pyunwind.collect.postponed import Postponed, Unsettled, merged
from pyunwind.columnar.arrays import WordArray
from pyunwind.errors import Error, RecordingWarning
from pyunwind.outputs.files import open_output
from pyunwind.perfdata.constants import Misc, Record
from pyunwind.perfdata.inject import Converter
from pyunwind.perfdata.writer import Writer
from pyunwind.rule import STOPS, Stop

if TYPE_CHECKING:
    from pyunwind.collect.saving import Saver
    from pyunwind.collect.unwinding import Unwinding
    from pyunwind.columnar.arrays import Flags
    from pyunwind.perfdata.batch import Batch
    from pyunwind.walk.stacks import Stacks

MISC_AT, PID_AT = 4, 8
"""Within the records of a process's name and mappings."""


def check_output(path: str) -> None:
    """Refuse early what `Result` could not write."""
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path) and not _is_perf_folder(path)):
        raise Error(f"record writes a regular file, which {path} is not")
    folder = os.path.dirname(os.path.realpath(path))
    if not os.access(folder, os.W_OK):
        raise Error(f"{path}: cannot write in {folder}")


def _is_perf_folder(path: str) -> bool:
    return os.path.isfile(os.path.join(path, "data"))


class Result:
    """A valid recording from its start on. `command` is the pid of a process that has yet to call exec."""

    def __init__(
        self, path: str, unwinding: Unwinding, saver: Saver, saved: str, command: int | None
    ) -> None:
        self._path, self._saver, self._command = os.path.realpath(path), saver, command
        self._header, self._sites = unwinding.header, unwinding.sites
        self._converter = Converter(self._header, saved)
        self._writer = Writer(self._header, self._converter.legend)
        self._modules_saved = 0
        self._unsettled = Unsettled(self._sites)
        self.postponed = Postponed(self._header, os.path.dirname(self._path))
        self._stops, self._postponed_stops = np.zeros((2, len(STOPS)), np.int64)
        self._times: list[int] = []
        if os.path.exists(self._path) and os.path.getsize(self._path):
            os.replace(self._path, f"{self._path}.old")
        elif os.path.exists(self._path):
            os.unlink(self._path)
        self._file = open(os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "r+b")  # noqa: SIM115
        self._writer.begin(self._file)
        self._first_record = self._writer.data_end
        self._writer.append(self._file, b"")

    @property
    def stops(self) -> Counter[Stop]:
        """How many stacks ended for each reason."""
        return +Counter(dict(zip(STOPS, self._stops.tolist(), strict=True)))

    def add(self, batch: Batch, stacks: Stacks, runtime_pids: list[int]) -> None:
        kept = self._drop_prelude(batch)
        data, places = self._converter.convert(batch, stacks)
        self._save_modules()
        unsettled = self._unsettled.among(batch, stacks, runtime_pids) & kept
        self.postponed.add(batch, unsettled, stacks.sp, self._writer.data_end + places)
        self._stops += np.bincount(stacks.stop[kept], minlength=len(STOPS))
        if not self.postponed.is_full:
            self._postponed_stops += np.bincount(stacks.stop[unsettled], minlength=len(STOPS))
        if len(times := batch.time[kept & (batch.time > 0)]):
            self._times = [min([*self._times, int(times.min())]), max([*self._times, int(times.max())])]
            self._writer.set_sample_times(*self._times)
        self._writer.append(self._file, data)

    def revise(self, again: Iterable[tuple[Batch, Stacks]]) -> None:
        """Replace the postponed samples with what a pass over them gives."""

        def unwound() -> Iterator[tuple[Batch, Stacks]]:
            for batch, stacks in again:
                self._save_modules()
                self._stops += np.bincount(stacks.stop, minlength=len(STOPS))
                yield batch, stacks

        span = range(self._first_record, self._writer.data_end)
        revision: IO[bytes]
        with (
            open_output(self._path, replaceable=lambda _: True) as revision,
            self._writer.file_mode(revision),
        ):
            revision.writelines(merged(self._file, span, unwound(), self._converter))
        self._stops -= self._postponed_stops
        if self.postponed.is_full:
            text = "there was no room to keep all samples until the runtime's map was written; record less"
            warnings.warn(text, RecordingWarning, stacklevel=2)

    def close(self) -> None:
        self.postponed.close()
        self._file.close()

    def _save_modules(self) -> None:
        """Save those that stacks have newly reached."""
        if fresh := self._sites.modules[self._modules_saved :]:
            self._modules_saved += len(fresh)
            for module in fresh:
                self._saver.add(module)
            self._writer.set_build_ids(self._saver.build_ids())

    def _drop_prelude(self, batch: Batch) -> Flags:
        """Until its exec, the command is a copy of us. Drop those records, and tell which samples stay."""
        records = batch.records
        # perf 6 gives up at this record of perf 7's.
        dropped = records.kind == Record.BPF_METADATA
        kept = np.ones(len(batch), np.bool_)
        if self._command is not None:
            order = self._header.byte_order
            misc = WordArray(batch.data, "u2", order)[records.at + MISC_AT]
            is_own = WordArray(batch.data, "i4", order)[records.at + PID_AT] == self._command
            execs = records.time[is_own & (records.kind == Record.COMM) & (misc & Misc.COMM_EXEC != 0)]
            began = execs.min(initial=np.iinfo(np.int64).max)
            kept = (batch.pid != self._command) | (batch.time >= began)
            dropped |= is_own & (records.kind == Record.MMAP2) & (records.time < began)
            dropped |= np.isin(records.at, batch.record_at[~kept])
            self._command = None if len(execs) else self._command
        if dropped.any():
            batch.records = records.take(~dropped)
        return kept
