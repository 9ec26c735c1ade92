"""The interfaces that existing perf scripts expect."""
