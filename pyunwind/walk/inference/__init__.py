"""Finding a frame by reading its function's instructions.

The code is run on symbols instead of values: either from the address on to a return, which needs no
symbol table, or from the function's entry up to the address, which needs no return.
"""
