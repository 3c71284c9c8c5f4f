"""From what the user asked for to a plan: configuration, stacks, subjects and shards."""
