"""Following cached rules, with no Python run per table entry."""
