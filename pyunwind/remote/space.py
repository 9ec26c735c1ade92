"""The code that a process has mapped."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cached_property
from operator import index
from typing import TYPE_CHECKING

from pyunwind.arch import named
from pyunwind.binary.finding.finder import FileFinder
from pyunwind.binary.finding.host import Origin
from pyunwind.binary.jit.process import JitModule
from pyunwind.binary.mappings import NO_CODE, Mapping, Mappings, is_anonymous
from pyunwind.errors import Error
from pyunwind.remote import procfs

if TYPE_CHECKING:
    from pyunwind.arch import Arch
    from pyunwind.binary.module import Module
    from pyunwind.columnar.arrays import Buffer
    from pyunwind.remote.stepping import Steppers

    StrPath = str | os.PathLike[str]

ANONYMOUS = "//anon"
VDSO = "[vdso]"


class MappedCode:
    """One executable mapping: from `start` up to `end` lies `path` from its byte `offset` on."""

    def __init__(self, mapping: Mapping) -> None:
        self.start, self.end, self.offset, self._module = mapping
        self.path = self._module.path if self._module else ANONYMOUS
        """As the process had it."""

    @property
    def image(self) -> memoryview | None:
        """The whole ELF file that ran, wherever it was found; None if it was not."""
        elf = self._module.elf if self._module else None
        return elf.data.toreadonly() if elf else None

    def __repr__(self) -> str:
        return f"<MappedCode {self.start:#x}-{self.end:#x} {self.offset:#x} {self.path!r}>"


class AddressSpace:
    """The code that a process has mapped.

    `symfs`, `buildid_dir` and `binaries` say where its files are, as for `open`. With `pid`, generated
    code is named from that process's perf-PID.map; if it is our own, "[vdso]" is this machine's.
    """

    def __init__(
        self,
        arch: str,
        *,
        symfs: StrPath | Iterable[StrPath] | None = None,
        buildid_dir: StrPath | None = None,
        binaries: Iterable[StrPath] = (),
        pid: int = -1,
    ) -> None:
        target, pid = named(arch), index(pid)
        files = FileFinder(symfs, buildid_dir, binaries)
        files.describe(Origin.here() if pid == os.getpid() else Origin(target.name))
        self._set_up(target, files, Mappings(files.jit(pid)), pid)

    def _set_up(self, arch: Arch, files: FileFinder, mappings: Mappings, pid: int = -1) -> None:
        self._arch, self._files, self._mappings, self._pid = arch, files, mappings, pid
        self.arch = arch.name
        self._loaded: dict[procfs.MapsLine, Mapping] = {}

    @classmethod
    def from_pid(
        cls, pid: int, *, buildid_dir: StrPath | None = None, binaries: Iterable[StrPath] = ()
    ) -> AddressSpace:
        """Return what a live process has mapped now. Its files are found in its container too."""
        tid, _ = procfs.read_maps(pid)
        space = cls(procfs.architecture_of(tid).name, buildid_dir=buildid_dir, binaries=binaries, pid=pid)
        space.reload()
        return space

    def reload(self) -> None:
        """Replace the mappings by those that the live process has now."""
        if self._pid < 0:
            raise Error("only an address space with the pid of a live process can be reloaded")
        tid, lines = procfs.read_maps(self._pid)
        self._files.describe(Origin.here())
        self._loaded = {
            line: self._loaded.get(line) or Mapping(line.start, line.end, line.offset, self._live(tid, line))
            for line in lines
            if line.is_code
        }
        if (items := list(self._loaded.values())) != self._mappings.items:
            self._mappings = Mappings(self._mappings.jit).after(items)

    def _live(self, tid: int, line: procfs.MapsLine) -> Module | None:
        start, end, _, offset, inode, path = line
        if is_anonymous(path):
            return None
        if path == VDSO and (image := procfs.read_image(tid, line)):
            return self._files.image(path, image)
        return self._files.module(path, start=start, end=end, offset=offset, inode=inode, pid=tid)

    def map(self, start: int, end: int, offset: int, path: StrPath, *, build_id: str = "") -> None:
        """Add an executable mapping of `path` from its byte `offset`, in place of what was there.

        With `build_id` (hexadecimal), a file that has another is not used. "//anon" is anonymous memory.
        """
        (start, end, offset), name, module = self._checked(start, end, offset), os.fspath(path), None
        if name != ANONYMOUS:
            module = self._files.module(name, start=start, end=end, offset=offset, build_id=build_id.lower())
        self._mappings = self._mappings.after([Mapping(start, end, offset, module)])

    def map_image(self, start: int, end: int, offset: int, image: Buffer, *, name: str = "[memory]") -> None:
        """Like `map`, for an ELF file that is given as bytes. Its frames have `name` as their module."""
        where = self._checked(start, end, offset)
        module = self._files.image(name, memoryview(image).tobytes())
        if module.elf and module.elf.arch is not self._arch:
            raise Error(f"{name} is not a file for {self.arch}")
        self._mappings = self._mappings.after([Mapping(*where, module)])

    def unmap(self, start: int, end: int) -> None:
        """Remove what is mapped from `start` up to `end`."""
        self._mappings = self._mappings.after([Mapping(*self._checked(start, end, 0), NO_CODE)])

    def _checked(self, start: int, end: int, offset: int) -> tuple[int, int, int]:
        start, end, offset = index(start), index(end), index(offset)
        if not 0 <= start < end <= self._arch.word_mask + 1:
            raise Error(f"{start:#x}-{end:#x} is not a range of {self.arch} addresses")
        if not 0 <= offset < 1 << 64:
            raise Error(f"{offset:#x} is not an offset in a file")
        return start, end, offset

    @property
    def mappings(self) -> list[MappedCode]:
        """The executable mappings, in the order of their addresses."""
        return [MappedCode(item) for item in self._mappings.items]

    def find(self, address: int) -> MappedCode | None:
        """Return the executable mapping that holds an address."""
        mapping = self._mappings.find(index(address))
        return MappedCode(mapping) if mapping else None

    def close(self) -> None:
        """Free the libraries' objects that finished cursors left for the next ones."""
        self._steppers.close()

    def __enter__(self) -> AddressSpace:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _steppers(self) -> Steppers:
        from pyunwind.remote.stepping import Steppers

        return Steppers(self._arch)

    def _current(self) -> Mappings:
        """Return the mappings, with all the code that the process has announced by now."""
        if self._pid >= 0 and isinstance(jit := self._mappings.jit, JitModule) and jit.refresh():
            self._mappings = Mappings(jit, self._mappings.root)  # The drivers remember by this object.
        return self._mappings


def recorded_space(arch: Arch, files: FileFinder, mappings: Mappings) -> AddressSpace:
    """Wrap a state that a recording's process was in."""
    space = AddressSpace.__new__(AddressSpace)
    space._set_up(arch, files, mappings)
    return space
