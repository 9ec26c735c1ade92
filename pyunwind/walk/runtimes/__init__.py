"""Frames of generated code, by each runtime's conventions."""
