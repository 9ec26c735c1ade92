"""A module per command, with `EXAMPLE`, `add_flags(parser)` and `run(session)`; its docstring is its help.

They import nothing heavy until `run`, so that a mistyped flag does not wait for NumPy.
"""

NAMES = ("record", "script", "fold", "flamegraph", "report", "diff", "pprof", "inject", "pack", "doctor")
