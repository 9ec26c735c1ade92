"""Where a file may be, and whether it is the one that ran."""
