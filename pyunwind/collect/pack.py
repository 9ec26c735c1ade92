"""Writing a pack, which `perfdata.packs` describes and opens."""

from __future__ import annotations

import gzip
import json
import os
import posixpath
import shutil
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from io import BytesIO
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from pyunwind import __version__
from pyunwind.binary.finding.archives import decompressed
from pyunwind.collect.board import Board, quoted
from pyunwind.collect.contents import Contents
from pyunwind.collect.fetching import Fetcher
from pyunwind.errors import Error
from pyunwind.perfdata import packs
from pyunwind.recording import Recording, passes_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

if TYPE_CHECKING:
    from pyunwind.columnar.arrays import Buffer

PIECE_BYTES = 1 << 20


class Packed(NamedTuple):
    missing: list[str]
    has_stack_bytes: bool


def pack(
    source: str,
    output: IO[bytes],
    name: str,
    *,
    host: str | None,
    keeps_stack_bytes: bool,
    say: Callable[[str], None],
    **options: Any,
) -> Packed:
    """Pack the recording `source`. How it is compressed follows from `name`. `options` are `Recording`'s."""
    with ExitStack() as resources:
        scratch = resources.enter_context(tempfile.TemporaryDirectory(prefix="pyunwind-"))
        board = resources.enter_context(closing(Board(host))) if host else None
        path, ended = os.path.join(scratch, packs.RECORDING), None
        if board and source != "-" and not os.path.exists(source):
            if not (status := board.fetch(quoted(source), path)):
                raise Error(f"{source}: no such file here, and none that can be read on {host}")
            ended = status.written
        elif source == "-":
            with open(path, "wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy, PIECE_BYTES)
        else:
            path = source
            if board:
                say(f"the recording is this machine's {source}; only its files come from {host}")
        inner, symfs, binaries = packs.opened(path, resources)
        assert isinstance(inner, str)
        path = inner
        options["symfs"] = [*symfs, *(options.get("symfs") or ())]
        options["binaries"] = [*binaries, *(options.get("binaries") or ())]
        if (named := options.get("kallsyms")) and not os.path.isfile(named):  # A pipe can be read only once.
            options["kallsyms"] = os.path.join(scratch, packs.KALLSYMS)
            with open(named, "rb") as pipe, open(options["kallsyms"], "wb") as copy:
                shutil.copyfileobj(pipe, copy)
        if board:
            os.mkdir(root := os.path.join(scratch, packs.ROOT))
            options["symfs"].append(root)
            with Recording(path, **options) as recording:
                trusts = bool(options.get("trust_changed"))
                fetcher = Fetcher(board, passes_of(recording).data, root, ended, trusts=trusts)
                fetcher.fetch(with_kallsyms=not options.get("kallsyms"))

        recording = resources.enter_context(Recording(path, **options))
        contents = Contents(passes_of(recording))
        has_stack_bytes = any(event.stack_request for event in passes_of(recording).header.events)
        if has_stack_bytes and not keeps_stack_bytes:
            recording.inject(path := os.path.join(scratch, "injected"))
        packed = Packed(contents.missing, has_stack_bytes and keeps_stack_bytes)
        with _compressed(output, name) as stream, tarfile.open(None, "w|", stream, PIECE_BYTES) as archive:
            manifest = {"version": packs.VERSION, "written_by": f"pyunwind {__version__}", **packed._asdict()}
            _add(archive, packs.MANIFEST, json.dumps(manifest, indent=1).encode() + b"\n")
            _add_recording(archive, path, os.path.join(scratch, "plain"))
            _add_contents(archive, contents)
        return packed


def _compressed(output: IO[bytes], name: str) -> Any:
    if name.endswith(".tar"):
        return nullcontext(output)
    if name.endswith((".gz", ".tgz")):
        return gzip.GzipFile("", "wb", 3, output)
    return zstd.ZstdFile(output, "w", options={zstd.CompressionParameter.checksum_flag: 1})


def _member(name: str, kind: bytes = tarfile.REGTYPE, link: str = "") -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.mtime = kind, link, int(time.time())
    member.mode = 0o700 if kind == tarfile.DIRTYPE else 0o600
    return member


def _add(archive: tarfile.TarFile, name: str, data: Buffer) -> None:
    member = _member(name)
    member.size = len(data)
    archive.addfile(member, BytesIO(data))


def _add_recording(archive: tarfile.TarFile, path: str, scratch: str) -> None:
    """perf reads no gzipped file, so one is stored plain."""
    parts = {packs.RECORDING: path}
    if os.path.isdir(path):
        names = [name for name in sorted(os.listdir(path)) if name.partition(".")[0] == "data"]
        parts = {f"{packs.RECORDING}/{name}": os.path.join(path, name) for name in names}
    for name, part in parts.items():
        with open(part, "rb") as file, open(scratch, "w+b") as plain:
            stream = decompressed(file) if part == path else file
            if stream is not file:
                shutil.copyfileobj(stream, plain, PIECE_BYTES)
                stream = plain
            member = _member(name)
            member.size, member.mtime = stream.seek(0, os.SEEK_END), int(os.stat(part).st_mtime) + 1
            stream.seek(0)
            archive.addfile(member, stream)


def _add_contents(archive: tarfile.TarFile, contents: Contents) -> None:
    archive.addfile(_member(packs.ROOT, tarfile.DIRTYPE))
    folders = {above for name in (*contents.files, *contents.links) for above in _folders_above(name)}
    first_names: dict[int, str] = {}
    for name, data in contents.files.items():
        if name in folders:
            continue  # One container's file can be another's folder. It is in the cache too.
        if (first := first_names.setdefault(id(data), name)) == name:
            _add(archive, name, data)
        else:
            archive.addfile(_member(name, tarfile.LNKTYPE, first))
    for name, target in contents.links.items():
        archive.addfile(_member(name, tarfile.SYMTYPE, target))


def _folders_above(name: str) -> list[str]:
    folders = []
    while name := posixpath.dirname(name):
        folders.append(name)
    return folders
