"""Generated code, as its runtime lists it in a perf-PID.map or a jitdump."""
