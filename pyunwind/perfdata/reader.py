"""Opening a recording in any of its forms, and reading it as batches of samples."""

from __future__ import annotations

import io
import mmap
import os
import stat
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any, BinaryIO, NamedTuple

from pyunwind.binary.finding.clock import Clock
from pyunwind.binary.finding.finder import FileFinder
from pyunwind.binary.finding.host import Origin
from pyunwind.binary.jit.lookup import Moments
from pyunwind.binary.jit.sightings import Sightings
from pyunwind.errors import Error, FormatError, RecordingWarning
from pyunwind.perfdata.batch import Batch
from pyunwind.perfdata.constants import PIPE_HEADER_SIZE, Feature, Flag
from pyunwind.perfdata.header import Header, byte_order_of
from pyunwind.perfdata.hopping import STEP_BYTES
from pyunwind.perfdata.layout import Words
from pyunwind.perfdata.order import in_time_order
from pyunwind.perfdata.records import EventIndex
from pyunwind.perfdata.rounds import Rounds
from pyunwind.perfdata.samples import SampleDecoder, sampled_places
from pyunwind.perfdata.scout import findings_on, read_in_huge_pages
from pyunwind.perfdata.sideband import Sideband
from pyunwind.perfdata.spool import COMPRESSED_MAGIC, decompress, spool
from pyunwind.perfdata.streams import CompressedStream, Stream, read_file, read_pipe
from pyunwind.perfdata.windows import FileWindow, StreamWindow, Window

if TYPE_CHECKING:
    from pyunwind.perfdata.losses import Reused
    from pyunwind.perfdata.records import Records
    from pyunwind.perfdata.simpleperf.dialect import Dialect
    from pyunwind.perfdata.streams import ReadInto, RecordSource


class _Pass(NamedTuple):
    window: Window
    words: Words
    events: EventIndex
    rounds: Rounds
    ordered: Iterator[tuple[Records, Records]]


class PerfData:
    """A perf.data file, a `--threads` directory, or a stream such as `perf record -o -` writes."""

    header: Header

    def __init__(self, source: str | os.PathLike[str] | BinaryIO, files: FileFinder) -> None:
        self.name = os.fspath(source) if isinstance(source, str | os.PathLike) else _name_of(source)
        self.size: int | None = None
        """Of the input in bytes, unless it is a pipe."""
        self.position = 0
        self.lost = 0
        """The number of samples that were lost while recording; known once the batches have been read."""
        self.inputs: list[os.stat_result] = []
        """The files that are read."""
        self.files = files
        self._resources = ExitStack()
        self._map: mmap.mmap | None = None
        self._pipe: ReadInto | None = None
        self._parts: list[tuple[str, int]] = []
        self._warned: set[str] = set()
        with self._plain_errors(), ExitStack() as self._resources:
            self._open(source)
            self.rereadable = self._map is not None
            """Whether `batches` can be called more than once, also in several forked processes at a time."""
            self.dialect = self._read_dialect() if self.header.by_simpleperf else None
            self._describe_origin()
            self._resources = self._resources.pop_all()

    def __enter__(self) -> PerfData:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the input. The map goes with the last batch that refers to it, so none can dangle."""
        self._map = self._pipe = None
        self._resources.close()

    def protect_from(self, output: str | os.PathLike[str] | IO[Any]) -> os.stat_result | None:
        """Refuse an output that is one of the files being read. Return its status, if it exists."""
        try:
            existing = os.stat(output if isinstance(output, str | os.PathLike) else output.fileno())
        except OSError:  # It does not exist yet, or is a file in memory.
            return None
        if stat.S_ISREG(existing.st_mode) and any(os.path.samestat(existing, one) for one in self.inputs):
            raise Error(f"{self.name}: the output would overwrite this input; name another file")
        return existing

    def batches(
        self,
        wanted: Callable[[int], bool] = lambda _: True,
        *,
        warns: bool = True,
        scale: float = 1,
    ) -> Iterator[Batch]:
        """Yield the samples in time order, in those batches whose number is `wanted`.

        Of several passes that share the batches, one `warns` of what all of them see.
        A `scale` under 1 makes batches smaller, which leaves more memory for what is made of them.
        """
        problems = [self.header.problem] if self.header.problem else []
        with self._plain_errors():
            window, words, index, rounds, ordered = self._start_pass(problems.append, scale=scale)
            survey = (lambda: self._reused) if self.rereadable else None
            sideband = Sideband(self.header, self.files, words, self.dialect, rounds.losses, survey)
            decoder = SampleDecoder(index, words)
            moments = Moments((lambda: self._sightings) if self.rereadable else None)
            for number, (records, held) in enumerate(ordered):
                self.position = window.position
                if wanted(number):
                    columns = decoder.decode(records)
                    decoder.add_chains(columns, held)
                    fields = sideband.follow(records, columns.pop("row"), columns["pid"], columns["tid"])
                    batch = Batch(data=window.data, records=records, **fields, **columns)
                    batch.spaces, batch.space = moments.split(
                        batch.spaces, batch.space, batch.pid, batch.time, batch.ip
                    )
                    yield batch
                    continue
                if decoder.reads_counters:
                    decoder.decode(records)
                sideband.skip(records)
        self.position, self.lost = self.size or window.position, sideband.lost
        if problems and warns:
            self._warn(f"{self.name} is {problems[0]}; using the whole samples that could be read")
        elif decoder.damaged and not problems:
            self._warn(f"{self.name} is damaged: some of its records could not be read")
        if self.lost and warns:
            advice = "lower perf record's -F, or raise its -m"
            self._warn(f"{self.name}: {self.lost} samples were lost while recording; {advice}")

    def _start_pass(self, report: Callable[[str], None], *, scale: float = 0.5) -> _Pass:
        # simpleperf has merged the CPUs' records since it began to write meta info, and gives no time to
        # the mappings that it adds where they are first needed.
        index, rounds = EventIndex(self.header.events, in_order=bool(self.header.meta_info)), Rounds()
        window = self._window(index, report)
        words = Words(window.data, self.header.byte_order)
        ordered = in_time_order(window, index, rounds, report, scale=scale)
        return _Pass(window, words, index, rounds, ordered)

    @cached_property
    def _reused(self) -> Reused:
        ahead = self._start_pass(lambda _: None)
        sideband = Sideband(self.header, self.files, ahead.words, self.dialect, [], None)
        for records, _ in ahead.ordered:
            sideband.look_over(records)
        return sideband.survey.reused

    @cached_property
    def _sightings(self) -> Sightings:
        ahead, sightings = self._start_pass(lambda _: None), Sightings()
        for records, _ in ahead.ordered:
            for columns in sampled_places(records, self.header.events, ahead.words):
                sightings.add(*columns)
        return sightings

    def _describe_origin(self) -> None:
        header = self.header
        ended = max((one.st_mtime for one in self.inputs if stat.S_ISREG(one.st_mode)), default=None)
        origin = Origin(header.machine, header.hostname, header.os_release)
        self.files.describe(origin, ended, _clock_of(header), self.name if ended else "")
        if header.legend:
            from pyunwind.perfdata.stored import Legend

            if legend := Legend.of(header):
                self.files.use_saved(legend.saved)

    def _read_dialect(self) -> Dialect:
        from pyunwind.perfdata.simpleperf.dialect import Dialect
        from pyunwind.perfdata.simpleperf.file_table import listed_files
        from pyunwind.perfdata.simpleperf.own_records import OwnRecords, name_events

        name_events(self.header)
        own = OwnRecords(self.header)
        if self._map is not None:
            ahead = self._start_pass(lambda _: None)
            for records, _ in ahead.ordered:
                own.read(ahead.window.data, records)
        listed, whole = listed_files(self.header)
        if not whole:
            self.header.problem = self.header.problem or "damaged in its symbol tables"
        return Dialect(self.header, listed, own.kallsyms)

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            warnings.warn(text, RecordingWarning, stacklevel=3)

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(f"{error.filename or self.name}: {error.strerror or error}") from error
        except FormatError as error:
            raise FormatError(f"{self.name}: {error}") from None

    def _open(self, source: str | os.PathLike[str] | BinaryIO) -> None:
        if not isinstance(source, str | os.PathLike):
            self._read_header(source)
            return
        path = os.path.join(source, "data") if os.path.isdir(source) else os.fspath(source)
        if os.path.isdir(source) and not os.path.exists(path):
            raise FormatError("a directory, but not one that perf record wrote")
        self._read_header(self._resources.enter_context(open(path, "rb")))  # noqa: SIM115
        if Feature.DIR_FORMAT in self.header.announced and self.size:
            with os.scandir(os.path.dirname(path) or ".") as entries:
                names = [
                    e.path for e in entries if e.name[:5] == "data." and e.name[5:].isdigit() and e.is_file()
                ]
            for part in sorted(names):
                self.inputs.append(os.stat(part))
                self._parts.append((part, self.inputs[-1].st_size))
                self.size += self.inputs[-1].st_size

    def _read_header(self, file: BinaryIO) -> None:
        regular = False
        if isinstance(getattr(file, "raw", file), io.FileIO):
            self.inputs.append(os.fstat(file.fileno()))
            regular = stat.S_ISREG(self.inputs[0].st_mode) and file.tell() == 0
            if file.isatty():
                raise FormatError("a terminal; name a file, or pipe `perf record -o -` in")
            _enlarge_pipe(file)
        self._read_from(file, regular=regular)

    def _read_from(self, file: BinaryIO, *, regular: bool, may_be_compressed: bool = True) -> None:
        fill = read_pipe(file)

        def read(size: int) -> bytes:
            buffer = bytearray(size)
            return bytes(buffer[: fill(memoryview(buffer))])

        start = read(PIPE_HEADER_SIZE)
        if may_be_compressed and start.startswith(COMPRESSED_MAGIC):
            packed = file if regular else self._resources.enter_context(spool(start, file))
            plain, problem = decompress(packed)
            self._read_from(self._resources.enter_context(plain), regular=True, may_be_compressed=False)
            self.header.problem = problem or self.header.problem
            return
        self.header = header = Header(byte_order_of(start))
        piped = int.from_bytes(start[8:], header.byte_order) == PIPE_HEADER_SIZE
        if piped:
            self._pipe = read_pipe(file, header.read_pipe(read))
            if not regular:
                return
        elif not regular:  # A file's features come after its samples.
            file = self._resources.enter_context(spool(start, file))
        self._file = file
        self._map, self._pipe = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), None
        self.size = len(self._map)
        read_in_huge_pages(self._map)
        if piped:
            header.data_start, header.data_end = PIPE_HEADER_SIZE, self.size
        else:
            header.read_file(self._map)

    def _window(self, index: EventIndex, report: Callable[[str], None]) -> Window:
        header = self.header
        compressed = header.is_compressed
        if self._map is not None:
            if not (compressed or self._parts):
                return FileWindow(self._map, header, index, findings_on(os.fstat(self._file.fileno())))
            inputs = [read_file(self._file, header.data_start, header.data_end)]
            inputs += [read_file(path, 0, size) for path, size in self._parts]
        elif self._pipe:
            inputs, self._pipe = [self._pipe], None
        else:
            raise Error(f"{self.name} is closed" if self.rereadable else f"{self.name} can be read only once")
        streams: list[RecordSource] = [
            (CompressedStream if compressed else Stream)(read, header.order) for read in inputs
        ]
        return StreamWindow(streams, index, report, live=not self.rereadable)


def _clock_of(header: Header) -> Clock:
    first = header.events[0]
    clockid = first.field("clockid") if first.has(Flag.USE_CLOCKID) else None
    return Clock(clockid, header.sample_times[1], header.to_wall_clock)


def _name_of(file: BinaryIO) -> str:
    name = getattr(file, "name", None)
    return name if isinstance(name, str) else "the input"


def _enlarge_pipe(file: BinaryIO) -> None:
    """With the default 64 KiB, writer and reader spend their time waking each other."""
    import fcntl

    with suppress(OSError):
        fcntl.fcntl(file.fileno(), fcntl.F_SETPIPE_SZ, STEP_BYTES)
