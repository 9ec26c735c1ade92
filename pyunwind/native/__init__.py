"""libunwind and libdw, through ctypes."""
