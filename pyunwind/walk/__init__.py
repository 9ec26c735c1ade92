"""Walking stacks: one sample frame by frame, or many at once by replaying rules."""
