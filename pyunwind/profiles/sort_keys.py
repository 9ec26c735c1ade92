"""What `--sort` takes. The keys are those of `perf report`."""

THREAD_KEYS = ("comm", "pid", "tid")
FRAME_KEYS = ("dso", "sym", "srcline")
ORDERS = ("self", "total")
_PERF_SYNONYMS = {"symbol": "sym", "overhead": "self", "overhead_children": "total"}


def read_sort(sort: str) -> tuple[list[str], str]:
    """Return the keys that rows go by, and the share that they are ranked by."""
    words = [_PERF_SYNONYMS.get(word.strip(), word.strip()) for word in sort.split(",")]
    known = (*ORDERS, *THREAD_KEYS, *FRAME_KEYS)
    if wrong := [word for word in words if word not in known]:
        raise ValueError(f"cannot sort by {wrong[0]!r}; there is {', '.join(known)}")
    keys = [word for word in dict.fromkeys(words) if word not in ORDERS]
    return keys or ["dso", "sym"], next((word for word in words if word in ORDERS), "self")
