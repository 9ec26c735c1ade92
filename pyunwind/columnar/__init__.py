"""Helpers for arrays and bytes, which know nothing of unwinding."""
