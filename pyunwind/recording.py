"""A perf recording as its users see it."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from typing import IO, TYPE_CHECKING, Any, BinaryIO, TypeVar

from pyunwind import backends
from pyunwind.binary.finding.finder import FileFinder
from pyunwind.engine.naming import Names
from pyunwind.engine.passes import Passes
from pyunwind.engine.pipeline import Pipeline
from pyunwind.errors import Error
from pyunwind.perfdata import packs
from pyunwind.perfdata.reader import PerfData
from pyunwind.perfdata.selection import Selection, events_named, time_spans
from pyunwind.rule import STOPS, Stop
from pyunwind.walk.walker import depth_limit

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from pyunwind.doctor.findings import Findings
    from pyunwind.engine.columns import Columns
    from pyunwind.frames import Sample
    from pyunwind.outputs.profile import Profile
    from pyunwind.perfdata.batch import Batch
    from pyunwind.remote.raw import RawSample
    from pyunwind.walk.stacks import Stacks

    StrPath = str | os.PathLike[str]

T = TypeVar("T")


class Recording:
    """An open recording; iterating gives its samples in time order. A file can be read any number of times.

    - `source`: a perf.data, a pack, a `--threads` directory, or a binary stream such as `sys.stdin.buffer`.
    - `symfs`: folders or tars that stand for the recorded `/`. `buildid_dir`: perf's build-id cache.
      `binaries`: folders to search by build id. `kallsyms`: the recorded kernel's symbols.
      `vmlinux`: its ELF file. `trust_changed`: whether to use files that may have changed since they ran.
    - `backend`: "auto", "libdw", "libunwind", "python", or a `pyunwind.backends.Backend`. With `replay`
      it confirms each distinct rule once; without, it steps every frame.
    - `inline`: whether inlined functions get frames. `max_stack`: the most machine frames to unwind.
    - `join_stacks`: whether to finish a stack that outran its dump from other samples of its thread.
    - `vector_length`: the bits in a scalable vector, where the recording does not say.
    - `event`, `pids`, `tids`, `comms`, `cpus`, `time`: keep only these samples. `time` is a (first, last)
      pair of nanoseconds, either of which may be None, or text as for perf's `--time`.
    - `jobs`: how many processes aggregate a large file. More than one means `os.fork`.
    """

    def __init__(
        self,
        source: StrPath | BinaryIO = "perf.data",
        *,
        symfs: StrPath | Iterable[StrPath] | None = None,
        buildid_dir: StrPath | None = None,
        binaries: Iterable[StrPath] = (),
        kallsyms: StrPath | None = None,
        vmlinux: StrPath | None = None,
        trust_changed: bool = False,
        backend: backends.Choice = "auto",
        replay: bool = True,
        inline: bool = True,
        max_stack: int | None = None,
        join_stacks: bool = False,
        vector_length: int | None = None,
        event: str | None = None,
        pids: Iterable[int] | None = None,
        tids: Iterable[int] | None = None,
        comms: Iterable[str] | None = None,
        cpus: Iterable[int] | None = None,
        time: str | tuple[int | None, int | None] | None = None,
        jobs: int = 1,
    ) -> None:
        backends.name_of(backend)
        if jobs < 1:
            raise Error(f"jobs must be at least 1, not {jobs}")
        if vector_length not in (None, *(1 << power for power in range(5, 17))):
            raise Error(f"a vector length is a power of two from 32 to 65536 bits, not {vector_length}")
        max_depth = depth_limit(max_stack)
        with ExitStack() as resources:
            unpacked, roots, folders = packs.opened(source, resources)
            files = self._files = FileFinder(
                [*roots, *_paths(symfs)],
                buildid_dir,
                [*folders, *_paths(binaries)],
                kallsyms,
                trust_changed,
                vmlinux,
            )
            resources.callback(files.close)
            self._data = resources.enter_context(closing(PerfData(unpacked, files)))
            if unpacked is not source and isinstance(source, str | os.PathLike):
                self._data.name = os.fspath(source)
            header = self._data.header
            selection = Selection(
                None if event is None else events_named(header, event),
                _as_set(pids),
                _as_set(tids),
                _as_set(comms),
                _as_set(cpus),
                None if time is None else time_spans(header, time),
            )
            selection.check(header)
            self._resources = resources.pop_all()
        pipeline = self._pipeline = Pipeline(
            header,
            backend=backend,
            replay=replay,
            max_depth=max_depth,
            vector_length=vector_length,
            join_stacks=join_stacks,
        )
        self._names = Names(pipeline.sites, inline=inline)
        self._passes = Passes(self._data, selection, pipeline, self._names, jobs)
        self._has_given_frames = False

    @property
    def progress(self) -> Callable[[int, int | None], object] | None:
        """If set, it is called now and then with the bytes read so far and, if known, their total."""
        return self._passes.progress

    @progress.setter
    def progress(self, callback: Callable[[int, int | None], object] | None) -> None:
        self._passes.progress = callback

    @property
    def events(self) -> list[str]:
        """The names of the recorded events."""
        return [event.name for event in self._data.header.events]

    @property
    def machine(self) -> str:
        """What `uname -m` printed on the recording machine; empty if the file does not say."""
        return self._data.header.machine

    @property
    def lost(self) -> int:
        """How many samples were lost while recording. Known once the samples have been read."""
        return self._data.lost

    @property
    def stops(self) -> dict[Stop, int]:
        """How many stacks ended for each reason, in the latest pass over the samples."""
        return {
            stop: count for stop, count in zip(STOPS, self._passes.stop_counts.tolist(), strict=True) if count
        }

    def __iter__(self) -> Iterator[Sample]:
        return chain.from_iterable(samples for _, samples in self._batches())

    def raw_samples(self) -> Iterator[RawSample]:
        """Yield each sample with the registers, stack bytes and address space that it was unwound from."""
        from pyunwind.remote.raw import raw_samples

        return raw_samples(self._batches(), self._pipeline.by_registers, self._files)

    def profile(
        self,
        *,
        lines: bool = True,
        threads: bool = True,
        weight: str | None = None,
        advice: bool = True,
        read_code: bool = True,
    ) -> Profile:
        """Aggregate the stacks of one event: the first that has samples, unless `event` chose another.

        `weight` takes the place of the periods: "samples", "off-cpu", or a field of the tracepoint.
        Without `lines` it has functions but no addresses or source lines, which pprof shows. Without
        `threads`, those of one name count as one, with pid and tid -1. Without `advice`, its flame graph
        lacks `diagnose`'s account. Without `read_code`, code that has neither symbols nor unwind tables goes
        by address, not by function. Leaving any out is faster.
        """
        from pyunwind.outputs.profile import Profile
        from pyunwind.profiles.aggregate import Detail
        from pyunwind.profiles.gathering import Adviser, gather

        adviser = Adviser(self._examine, self._explain) if advice else None
        return Profile.of(gather(self._passes, Detail(lines, threads, read_code), weight, adviser))

    def columns(self, *, lines: bool = False) -> Columns:
        """Return `(samples, frames)`: two dicts of NumPy arrays, each ready for pandas or Polars."""
        from pyunwind.engine.columns import gather

        return gather(self._passes.unwound(), self._names, self._data.header.events, lines=lines)

    def diagnose(self) -> dict[str, Any]:
        """Account for the stacks that are unfinished, as `pyunwind doctor --json` does."""
        from pyunwind.doctor.account import account

        return account(self._passes.shared(lambda one: self._examine(self._passes.unwound(one))), self._data)

    def _examine(self, unwound: Iterator[tuple[Batch, Stacks]]) -> Findings:
        from pyunwind.doctor.findings import examine

        return examine(unwound, self._names, self._data.header)

    def _explain(self, findings: list[Findings]) -> str:
        from pyunwind.doctor.account import account
        from pyunwind.doctor.text import account_text

        return account_text(account(findings, self._data))

    def inject(self, destination: StrPath | IO[bytes]) -> None:
        """Write a perf.data that has callchains in place of registers and stack dumps.

        A path is replaced atomically, with mode 0600. An open file gets perf's pipe format.
        """
        from pyunwind.outputs.perfdata import inject

        if self._passes.selection != Selection():
            raise Error("inject keeps every sample, so open the recording without choosing any")
        inject(self._passes, destination)

    def close(self) -> None:
        """Close the input and free the backends. Samples and profiles stay usable."""
        self._passes.close()
        if self._has_given_frames:  # They read their lines on demand, perhaps from files that were unpacked.
            weakref.finalize(self._names, self._resources.pop_all().close)
        self._resources.close()

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _batches(self) -> Iterator[tuple[Batch, Iterator[Sample]]]:
        from pyunwind.frames import SampleMaker

        self._has_given_frames = True
        maker = SampleMaker(self._names, self._data.header.events)
        return ((batch, maker.samples(batch, stacks)) for batch, stacks in self._passes.unwound())


open = Recording


def profile(
    paths: Iterable[str | os.PathLike[str]],
    *,
    executor: Executor | None = None,
    lines: bool = True,
    weight: str | None = None,
    **options: Any,
) -> Profile:
    """Profile each recording and merge the results. `options` are those of `open`.

    With an executor, each recording is one task, and its worker must be able to read the paths.
    """
    from pyunwind.outputs.profile import Profile

    options = {name: list(value) if isinstance(value, Iterator) else value for name, value in options.items()}
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    task = partial(_profile_one, lines=lines, weight=weight, options=options)
    return Profile.merge(executor.map(task, paths) if executor else map(task, paths))


def _profile_one(
    path: str | os.PathLike[str], lines: bool, weight: str | None, options: dict[str, Any]
) -> Profile:
    with Recording(path, **options) as recording:
        return recording.profile(lines=lines, weight=weight)


def passes_of(recording: Recording) -> Passes:
    """For the layers above this one; not for users."""
    return recording._passes


def _paths(given: StrPath | Iterable[StrPath] | None) -> list[StrPath]:
    return [given] if isinstance(given, str | os.PathLike) else list(given or ())


def _as_set(items: Iterable[T] | None) -> frozenset[Any] | None:
    return None if items is None else frozenset([items] if isinstance(items, str | int) else items)
