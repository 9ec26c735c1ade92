"""Finding and reading the files in which a runtime lists its code."""
