"""A thread as a user describes it, for remote unwinding: its registers, memory and address space."""
