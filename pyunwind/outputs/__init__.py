"""What is made of named stacks: text, folded stacks, flame graphs, reports and pprof."""
