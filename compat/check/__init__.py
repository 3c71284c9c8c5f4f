"""Someone else's checkpoint: what it is, and which stacks load it."""
