"""Frames of generated code and of Haskell, by each runtime's conventions."""
