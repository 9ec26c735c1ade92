"""The dialect of perf.data that Android's simpleperf writes (system/extras/simpleperf in AOSP)."""
