"""Turn perf samples into call stacks, for any architecture on any host."""
