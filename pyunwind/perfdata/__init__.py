"""Reading and writing perf.data, and following processes through it."""
