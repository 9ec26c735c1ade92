"""Distinct stacks with their weights: aggregating, weighing, filtering and comparing them."""
