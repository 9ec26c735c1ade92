"""The print formats of tracepoints: a C format string and its arguments, as the kernel publishes them."""
