"""Builds the package's optional native libraries. Standard library only: setup.py imports it."""
