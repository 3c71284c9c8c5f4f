"""Someone's checkpoint on disk: what its files say, and the recipes that read it."""
