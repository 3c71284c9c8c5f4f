"""Recipes for reading someone else's checkpoint. Each `read_*` yields its leaves by name, as lazily as it can."""
