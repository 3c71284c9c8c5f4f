"""Examine someone's checkpoint on disk, with no framework. `formats/` has all that is special to one format."""
