"""Generated code, as its runtime lists it in a perf-PID.map or a jitdump."""

from pyunwind.binary.jit.process import JitModule

__all__ = ["JitModule"]
