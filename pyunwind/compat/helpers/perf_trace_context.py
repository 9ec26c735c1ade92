"""Questions about the sample being handled. Each takes the `context` that handlers are given."""

from __future__ import annotations

from pyunwind.compat import context as _context
from pyunwind.compat.addresses import source_code as _source_code
from pyunwind.errors import Error as _Error

perf_script_context = _context.Context()


def common_pc(context: _context.Context) -> int:
    """Return a tracepoint's preemption count, or -1."""
    return context.common_field("common_preempt_count")


def common_flags(context: _context.Context) -> int:
    """Return a tracepoint's interrupt flags, or -1."""
    return context.common_field("common_flags")


def common_lock_depth(context: _context.Context) -> int:
    """Return a tracepoint's lock depth, or -1: only old kernels have one."""
    return context.common_field("common_lock_depth")


def perf_sample_srcline(context: _context.Context) -> tuple[str | None, int]:
    """Return the source file and line of the sample's ip, or (None, 0)."""
    return context.line.file, context.line.line or 0


def perf_sample_srccode(context: _context.Context) -> tuple[str | None, int, str | None]:
    """Return the source file and line of the sample's ip, and the text there."""
    return _source_code(context.line)


def perf_config_get(name: str) -> None:
    """Answer that the variable is not set: perf's configuration is not read."""


def perf_sample_insn(context: _context.Context) -> bytes:
    """Refuse: it takes a disassembler to tell where an instruction ends."""
    raise _Error("the script calls perf_sample_insn, which pyunwind lacks")


def perf_set_itrace_options(context: _context.Context, itrace_options: str) -> int:
    """Refuse: instruction traces are not decoded."""
    raise _Error("the script calls perf_set_itrace_options, which pyunwind lacks")
