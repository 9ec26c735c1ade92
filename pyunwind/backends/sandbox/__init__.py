"""Vetting and staging table entries, so that no native library reads a user's table."""
