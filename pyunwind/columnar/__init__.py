"""NumPy helpers that know nothing of unwinding."""
