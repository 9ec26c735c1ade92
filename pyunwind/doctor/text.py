"""The text of `pyunwind doctor`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from pyunwind import backends
from pyunwind.outputs.text import printable
from pyunwind.rule import NOT_FOUND, Stop

FILES_SHOWN = 6
"""Per reason. The JSON has them all, and for each all the places where it was looked for."""
_LOOKED_FOR = NOT_FOUND | {Stop.JITDUMP_UNREAD}


def account_text(account: dict[str, Any]) -> str:
    machine = f" from {account['machine']}" * bool(account["machine"])
    lost = f", and {account['lost']} lost while recording" * bool(account["lost"])
    lines = [f"{account['recording']}: {account['samples']} samples{machine}{lost}", ""]
    lines += [f"{stop['share']:7.1%} {stop['stacks']:9}  {stop['reason']}" for stop in account["stops"]]
    lines += _section(account["without_tables"], "unwound from the instructions")
    for stop in account["stops"]:
        if stop["advice"] or stop["files"]:
            lines += ["", f"{stop['reason']}:", *(f"  {advice}" for advice in stop["advice"])]
            lines += _files(stop["files"], "stacks", every_place=stop["reason"] in _LOOKED_FOR)
    return _text(lines + _section(account["unnamed"], "frames without a name"))


def _section(files: list[dict[str, Any]], title: str) -> list[str]:
    return ["", f"{title}:", *_files(files, "frames", every_place=False)] if files else []


def _files(files: list[dict[str, Any]], counted: str, *, every_place: bool) -> Iterator[str]:
    for file in files[:FILES_SHOWN]:
        yield f"  {file['path']}: {file[counted]} {counted.removesuffix('s' * (file[counted] == 1))}"
        if file.get("functions"):
            yield f"      ending mostly at {', '.join(file['functions'])}"
        if every_place:
            yield from (f"      {attempt['path']}: {attempt['outcome']}" for attempt in file["looked_for"])
        if file["advice"]:
            yield f"    > {file['advice']}"
    if len(files) > FILES_SHOWN:
        yield f"  and {len(files) - FILES_SHOWN} more files, which --json lists"


def backend_matrix_text(matrix: dict[str, Any], /) -> str:
    return _text(
        f"{arch * (name == backends.NAMES[0]):9} {name:10} "
        + (f"yes  {cell['library'] or 'built in'}" if cell["available"] else f"no   {cell['reason']}")
        for arch, row in matrix.items()
        for name, cell in row.items()
    )


def _text(lines: Iterable[str]) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)
