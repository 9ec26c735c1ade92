"""The quick way to a frame, which serves nearly all of code that keeps a frame pointer.

It decodes only the few instructions that move a frame, and never assumes that a call returns. Where it
finds no proof it gives no answer, and the general reader takes over.
"""
