"""Why stacks are unfinished, and what would help."""
