"""From batches of samples to named stacks, in one process or several."""
