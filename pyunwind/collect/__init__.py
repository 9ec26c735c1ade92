"""Making recordings, and gathering the files that they need."""
