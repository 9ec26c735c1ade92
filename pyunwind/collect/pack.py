"""Making a pack, which `perfdata.packs` describes and opens."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import IO, Any, NamedTuple

from pyunwind import __version__
from pyunwind.collect.archive import PIECE_BYTES, Archive, open_archive
from pyunwind.collect.board import Board, quoted
from pyunwind.collect.contents import Contents
from pyunwind.collect.fetching import Fetcher
from pyunwind.errors import Error
from pyunwind.perfdata import packs
from pyunwind.perfdata.spool import COMPRESSED_MAGIC, decompress
from pyunwind.recording import Recording, passes_of


class PackSummary(NamedTuple):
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
) -> PackSummary:
    """Pack the recording `source`. How it is compressed follows from `name`. `options` are `Recording`'s."""
    with ExitStack() as resources:
        scratch = resources.enter_context(tempfile.TemporaryDirectory(prefix="pyunwind-"))
        board = resources.enter_context(closing(Board(host))) if host else None
        path = os.path.join(scratch, packs.RECORDING)
        if source == "-" or _is_pipe(source):
            _drain(sys.stdin.fileno() if source == "-" else source, path)
        elif board and not os.path.exists(source):
            if not board.fetch(quoted(source), path):
                raise Error(f"{source}: no such file here, and none that can be read on {host}")
        else:
            path = source
            if board:
                say(f"the recording is this machine's {source}; only its files come from {host}")
        inner, symfs, binaries = packs.opened(path, resources)
        assert isinstance(inner, str)
        path = inner
        options["symfs"] = [*symfs, *(options.get("symfs") or ())]
        options["binaries"] = [*binaries, *(options.get("binaries") or ())]
        if (kallsyms := options.get("kallsyms")) and _is_pipe(kallsyms):
            kallsyms = options["kallsyms"] = _drain(kallsyms, os.path.join(scratch, packs.KALLSYMS))
        if board:
            os.mkdir(root := os.path.join(scratch, packs.ROOT))
            options["symfs"].append(root)
            with Recording(path, **options) as recording:
                trusts = bool(options.get("trust_changed"))
                fetcher = Fetcher(
                    board, passes_of(recording).data, root, os.path.getmtime(path), trusts=trusts
                )
                fetcher.fetch(with_kallsyms=not (kallsyms or options.get("vmlinux")))

        recording = resources.enter_context(Recording(path, **options))
        passes = passes_of(recording)
        passes.data.protect_from(output)
        contents = Contents(passes, (kallsyms, options.get("vmlinux")))
        has_stack_bytes = any(event.stack_request for event in passes.header.events)
        if has_stack_bytes and not keeps_stack_bytes:
            recording.inject(path := os.path.join(scratch, "injected"))
        packed = PackSummary(contents.missing, has_stack_bytes and keeps_stack_bytes)
        manifest = {"version": packs.VERSION, "written_by": f"pyunwind {__version__}", **packed._asdict()}
        with open_archive(output, name) as archive:
            archive.add_bytes(packs.MANIFEST, json.dumps(manifest, indent=1).encode() + b"\n")
            _add_recording(archive, path)
            archive.add_folder(packs.ROOT)
            archive.add_tree(contents.files, contents.links)
        return packed


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


def _drain(pipe: str | int, path: str) -> str:
    """Copy what can be read only once."""
    with open(pipe, "rb") as source, open(path, "wb") as copy:
        if source.isatty():
            raise Error("the input is a terminal; name a file")
        shutil.copyfileobj(source, copy, PIECE_BYTES)
    return path


def _add_recording(archive: Archive, path: str) -> None:
    if os.path.isdir(path):
        for name in sorted(name for name in os.listdir(path) if name.partition(".")[0] == "data"):
            with open(part := os.path.join(path, name), "rb") as file:
                archive.add_file(f"{packs.RECORDING}/{name}", file, os.path.getmtime(part))
        return
    with open(path, "rb") as file:  # perf reads no gzipped file, so one is stored plain.
        is_compressed = file.peek(4).startswith(COMPRESSED_MAGIC)
        with decompress(file)[0] if is_compressed else file as plain:
            archive.add_file(packs.RECORDING, plain, os.path.getmtime(path))
