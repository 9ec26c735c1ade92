"""Unwind tables: finding, checking and decoding the entry for an address."""
