"""libunwind and libdw, through ctypes. `libunwind` and `libdw` have the cursors; the rest is not public."""
